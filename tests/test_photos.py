"""Photos that are framed, repeated, dark, grey, trimmed or faint give what tidy ones do."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import cosal_torch as ct
from benchmarks.quality.corruptions import FRAMES, burst, darkened, greyed, on_backdrop
from benchmarks.quality.labelled import Example
from cosal_torch.functional.image.frames import frame_depths
from cosal_torch.io.images import read_image
from cosal_torch.io.originals import read_shrunk
from cosal_torch.reference.views import View
from support import WEIGHT_FREE, gap, hwc, iou


@pytest.fixture(scope="module")
def cups(photos, truths):
    return [Example(read_image(photo), truth.clone()) for photo, truth in zip(photos[:3], truths)]


def ious(examples, method="appearance"):
    masks = ct.cosaliency([one.image for one in examples], method).masks()
    return [iou(mask, one.mask) for mask, one in zip(masks, examples)]


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_costs_nothing_and_is_never_object(cups, kind):
    framed = [FRAMES[kind](one) for one in cups]
    assert np.mean(ious(framed)) > 0.95 * np.mean(ious(cups))
    inside = FRAMES[kind](Example(cups[1].image, torch.ones_like(cups[1].mask))).mask
    for method in WEIGHT_FREE:
        assert ct.cosaliency([one.image for one in framed], method).masks()[1].cpu()[~inside].float().mean() < 0.02


def drawn(draw, size=(400, 400), backdrop="white"):
    """`draw(pen, paint)` paints the image, and again with every colour as white for its mask."""
    image, mask = Image.new("RGB", size, backdrop), Image.new("1", size)
    draw(ImageDraw.Draw(image), lambda colour: colour)
    draw(ImageDraw.Draw(mask), lambda colour: int(colour != "hole"))
    return Example(read_image(image), torch.from_numpy(np.array(mask).astype(np.uint8)).bool())


@pytest.mark.parametrize("box", [(40, 40, 360, 360), (100, 30, 300, 370), (150, 150, 250, 250)])
def test_a_box_on_a_plain_backdrop_is_no_framed_picture(box):
    examples = [
        drawn(lambda pen, paint: pen.rectangle(box, paint("firebrick")), backdrop=one) for one in ("white", "silver")
    ]
    assert not frame_depths(torch.stack([read_shrunk(one.image, 128)[0] for one in examples])).any()
    assert min(ious(examples)) > 0.95


def test_views_agree_with_the_reference(cups):
    corrupted = [frame(cups[0]) for frame in FRAMES.values()]
    corrupted += [
        darkened(cups[1]),
        on_backdrop(cups[2], (0, 0)),
        on_backdrop(Example(cups[2].image // 16 + 235, cups[2].mask), (0.2, 0.2)),
    ]
    for one in corrupted:
        image = read_shrunk(one.image, 128)[0][None]
        views, view = ct.functional.choose_views(image)[0], View(hwc(image[0]))
        assert gap(hwc(ct.functional.view_images(image, views)[0]), view.shown) < 0.01
        assert gap(ct.functional.out_of_view(image[:, 0] / 255, views)[0], view.undo(image[0, 0].numpy() / 255)) < 1e-6


@pytest.mark.parametrize("count", [4, 40])
def test_a_burst_shares_one_vote(cups, count):
    group = [*cups, *burst(cups[1], count)]
    assert min(ious(group)[:3]) > 0.95 * min(ious(cups))
    with_burst, without = (ct.cosaliency([one.image for one in examples]).presence for examples in (group, cups))
    assert with_burst.min() > without.min() - 0.02


def test_copies_do_not_vouch_for_each_other_unless_there_is_nothing_else(cups, photos, truths):
    stranger = Example(read_image(photos[3][..., ::-1]), truths[3].clone())
    presence = ct.cosaliency([one.image for one in [*cups, stranger, *burst(stranger, 2)]]).presence
    assert presence[3:].max() < 0.5 < presence[:3].min()
    assert min(ious(list(burst(stranger, 3)))) > 0.9


@pytest.mark.parametrize("corrupt", [darkened, greyed])
def test_one_dark_or_grey_photo_keeps_its_mask(cups, corrupt):
    assert ious([*cups[:2], corrupt(cups[2])])[2] > 0.85 * ious(cups)[2]


@pytest.mark.parametrize("margins", [(0, 0), (0, 2)], ids=["trimmed", "strip"])
def test_an_object_that_reaches_the_border_stays_whole(cups, margins):
    tight, roomy = ([on_backdrop(one, room) for one in cups] for room in (margins, (0.25, 0.25)))
    assert np.mean(ious(tight)) > 0.95 * np.mean(ious(roomy))


def test_a_varied_class_keeps_its_masks_with_presence_just_over_a_half():
    examples = [
        drawn(lambda pen, paint, at=at, colour=colour: pen.ellipse((at, 90, at + 170, 290), paint(colour)))
        for at, colour in zip(range(30, 200, 35), ["red", "blue", "green", "gold", "black"])
    ]
    presence = ct.cosaliency([one.image for one in examples], "appearance").presence
    assert 0.5 < presence.min() <= presence.max() < 0.6
    assert min(ious(examples)) > 0.95


def mug(shift, colour):
    def draw(pen, paint):
        pen.ellipse((190 + shift, 140, 320 + shift, 270), outline=paint(colour), width=22)
        pen.rounded_rectangle((70 + shift, 90, 230 + shift, 320), 14, paint(colour))

    return drawn(draw)


def figure(shift):
    def draw(pen, paint):
        for box, colour in (
            ((150, 30, 230, 110), "peachpuff"),
            ((120, 110, 260, 260), "white"),
            ((140, 260, 240, 370), "navy"),
        ):
            pen.rounded_rectangle(np.add(box, [shift, 0, shift, 0]).tolist(), 10, paint(colour), paint("black"), 3)

    return drawn(draw)


def clock(shift):
    def draw(pen, paint):
        pen.ellipse((60 + shift, 70, 320 + shift, 330), paint("white"), paint("firebrick"), 28)
        pen.line([(190 + shift, 125), (190 + shift, 200), (245 + shift, 225)], paint("black"), 8)

    return drawn(draw)


def bag(shift):
    def draw(pen, paint):
        pen.arc((110 + shift, 40, 250 + shift, 400), 180, 360, paint("sienna"), 4)
        pen.rounded_rectangle((80 + shift, 220, 280 + shift, 360), 14, paint("sienna"))

    return drawn(draw)


@pytest.mark.parametrize(
    "make",
    [lambda shift: mug(shift, (243, 243, 243)), lambda shift: mug(shift, "teal"), figure, clock, bag],
    ids=["white mug", "mug", "outlined", "clock", "strap"],
)
def test_products_are_whole_and_their_real_holes_stay(make):
    examples = [make(shift) for shift in (0, 25, 50)]
    assert min(ious(examples)) > 0.96


def test_a_thin_strap_is_kept():
    examples = [bag(shift) for shift in (0, 25, 50)]
    for mask, one in zip(ct.cosaliency([one.image for one in examples]).masks(), examples):
        assert mask.cpu()[:215][one.mask[:215]].float().mean() > 0.8


@pytest.mark.parametrize("aspect", [1, 16 / 9])
def test_a_crop_keeps_the_head_of_someone_too_tall_for_it(aspect):
    def draw(pen, paint):
        pen.ellipse((125, 60, 175, 120), paint("sienna"))
        pen.rectangle((100, 120, 200, 560), paint("navy"))

    person = drawn(draw, (300, 600), "beige")
    maps = ct.saliency(person.image[None])
    top = ct.functional.best_crops(maps, aspect).boxes[0, 1].item()
    assert 20 < top <= 60
    assert ct.reference.crops.best_crop(maps[0].double().numpy(), aspect)[0][1] == pytest.approx(top, abs=0.1)
