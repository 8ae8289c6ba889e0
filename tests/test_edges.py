"""The edge networks: on maps that are made here, so that only they are judged."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch._subclasses import FakeTensorMode

import cosal_torch as ct
from benchmarks.quality.scoring import boundary_f
from cosal_torch.batch_result import BatchResult
from cosal_torch.finishing.edges import mattes
from cosal_torch.finishing.layers import Stencils, draw_each_size
from cosal_torch.finishing.working import Working
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.io.images import Pixels, read_image
from cosal_torch.io.originals import Original
from cosal_torch.models.edge_refiner import EdgeRefiner
from cosal_torch.runtime.networks import load_network
from cosal_torch.runtime.trees import moved_to, rows_of
from support import gap, iou
from training import edges as training

SIDE = 256
GREEN, BEIGE, WHITE, BROWN = (0, 190, 60), (200, 150, 140), (255, 255, 255), (95, 50, 25)


def decoded(alpha, cells=40):
    """A map like a decoder's."""
    coarse = F.adaptive_avg_pool2d(alpha[None, None].float(), cells)
    return resize(10 * (coarse - 0.5), (SIDE, SIDE))[0, 0].sigmoid()


def result_of(photos, maps, device="cpu"):
    images = torch.cat([resize_images(photo[None], SIDE) for photo in photos])
    working, presence = Working(images, torch.stack(maps), "semantic"), torch.ones(len(photos), device=device)
    return ct.Result(working, presence, [Original.of(Pixels(photo)) for photo in photos])


def drawn(draw, side=400):
    """The alpha of what `draw` paints on a canvas of 1,600 pixels."""
    canvas = Image.new("L", (1600, 1600))
    draw(ImageDraw.Draw(canvas))
    return torch.from_numpy(np.array(canvas.resize((side, side), Image.Resampling.BOX))) / 255


def ball(pen):
    pen.ellipse((400, 400, 1200, 1200), 255)


def shot(alpha, colour, backdrop):
    colour, backdrop = (torch.tensor(one).float()[:, None, None] for one in (colour, backdrop))
    return backdrop.lerp(colour, alpha).round().to(torch.uint8)


def as_jpeg(photo):
    Image.fromarray(photo.permute(1, 2, 0).numpy()).save(file := io.BytesIO(), "JPEG", quality=90)
    return read_image(file.getvalue())


@pytest.fixture(scope="module")
def examples(photos, truths):
    return [read_image(photo) for photo in photos], [decoded(truth, cells=20) for truth in truths]


def test_rough_outlines_move_to_the_true_ones(examples, truths, device):
    maps = [one.roll((2, -2), (0, 1)) for one in examples[1]]
    rough = [resize(one[None, None], truth.shape)[0, 0] > 0.5 for one, truth in zip(maps, truths)]
    found = [mask.cpu() for mask in result_of(examples[0], maps, device).masks()]
    before, after = (np.mean(list(map(boundary_f, masks, truths))) for masks in (rough, found))
    assert after > max(0.85, before + 0.1)


@pytest.mark.parametrize("side", [100, 400, 3200], ids=["shrunk", "one level", "three levels"])
def test_a_cutout_has_the_true_edge_and_no_green_at_any_size(side):
    alpha = drawn(ball, side)
    result = result_of([shot(alpha, BEIGE, GREEN)], [decoded(alpha)])
    cutout = result.cutouts()[0].int()
    assert boundary_f(result.masks()[0], alpha > 0.5) > 0.99
    assert (cutout[3] / 255 - alpha).abs().sum() < 0.5 * np.pi * side / 2, "half a pixel along the outline"
    red, green, blue = cutout[:3, cutout[3] > 25]
    assert (green - red.maximum(blue)).max() <= 0
    assert not cutout[:3, cutout[3] == 0].any()


@pytest.fixture(scope="module")
def fur():
    """A furry ball's true alpha, where that is soft, and its cut-out."""

    def furry(pen):
        ball(pen)
        for angle, turn, length in np.random.default_rng(0).uniform((0, -0.15, 450), (2 * np.pi, 0.15, 540), (500, 3)):
            ends = [390 * np.exp(1j * angle), length * np.exp(1j * (angle + turn))]
            pen.line([(800 + end.real, 800 + end.imag) for end in ends], 255, 4)

    alpha = drawn(furry, 512)
    cutout = result_of([as_jpeg(shot(alpha, BROWN, (200, 220, 245)))], [decoded(alpha)]).cutouts()[0].float()
    return alpha, (alpha > 0.05) & (alpha < 0.95), cutout


def test_fur_has_its_alpha(fur):
    alpha, is_soft, cutout = fur
    assert gap(cutout[3, is_soft] / 255, alpha[is_soft]) < 0.2


def test_fur_has_no_halo(fur):
    _, is_soft, cutout = fur
    assert (cutout[3] / 255 * (cutout[:3] - torch.tensor(BROWN)[:, None, None]).abs())[:, is_soft].mean() < 10


def test_white_on_white_keeps_its_handle_and_the_hole_in_it():
    def mug(pen):
        pen.ellipse((760, 560, 1280, 1080), outline=255, width=88)
        pen.rounded_rectangle((280, 360, 920, 1280), 56, 255)

    alpha = drawn(mug)
    assert iou(result_of([shot(alpha, (243,) * 3, WHITE)], [decoded(alpha, cells=24)]).masks()[0], alpha > 0.5) > 0.98


def test_white_within_a_drawn_outline_is_no_hole():
    body = drawn(ball)
    ink = drawn(lambda pen: pen.ellipse((400, 400, 1200, 1200), outline=255, width=24))
    hesitant = torch.maximum(0.7 * decoded(body), decoded(ink, cells=SIDE))
    assert iou(result_of([shot(ink, (0, 0, 0), WHITE)], [hesitant]).masks()[0], body > 0.5) > 0.98


def test_in_a_scene_the_inside_is_opaque_and_the_outside_clear(examples, truths):
    for cutout, truth in zip(result_of(*examples).cutouts(), truths):
        reach = max(truth.shape) // 30
        assert (cutout[3, erode(truth, reach)] == 255).all()
        assert not cutout[3, ~dilate(truth, reach)].any()


def test_a_hole_is_filled_unless_the_map_is_sure_of_it():
    ring = drawn(lambda pen: pen.ellipse((400, 400, 1200, 1200), outline=255, width=250))
    maps = [decoded(ring).maximum(level * decoded(drawn(ball))) for level in (0.3, 0)]
    masks = result_of([shot(ring, BROWN, BEIGE)] * 2, maps).masks()
    assert [bool(mask[200, 200]) for mask in masks] == [True, False]


def test_a_strap_that_the_map_lost_comes_back():
    body = drawn(lambda pen: pen.rounded_rectangle((320, 880, 1120, 1440), 56, 255))
    strap = drawn(lambda pen: pen.arc((440, 160, 1000, 1600), 180, 360, 255, 16))
    mask = result_of([shot(body.maximum(strap), BROWN, WHITE)], [decoded(body)]).masks()[0]
    assert mask[strap > 0.5].float().mean() > 0.8
    assert iou(mask, body.maximum(strap) > 0.5) > 0.97


def test_exact_zeros_and_ones_stand_and_no_object_appears():
    alpha = drawn(ball, 2 * SIDE)
    framed, prompted = decoded(alpha), torch.zeros(SIDE, SIDE)
    framed[:, :100], prompted[40:120, 40:120] = 0, 1
    masks = result_of([shot(alpha, BROWN, WHITE)] * 3, [framed, prompted, 0.45 * decoded(alpha)]).masks()
    assert not masks[0][:, :199].any()
    assert iou(masks[0][:, 202:], alpha[:, 202:] > 0.5) > 0.98
    assert iou(masks[1], prompted.repeat_interleave(2, 0).repeat_interleave(2, 1) > 0) > 0.97
    assert not masks[2].any()


def test_tiny_objects_stay():
    def dots(pen):
        for x, y in np.ndindex(6, 6):
            pen.ellipse((150 + 250 * x, 150 + 250 * y, 180 + 250 * x, 180 + 250 * y), 255)

    alpha = drawn(dots)
    assert len(result_of([shot(alpha, BROWN, BEIGE)], [decoded(alpha, cells=SIDE)]).instances()[0]["scores"]) == 36


def test_work_grows_with_the_outline_and_not_with_the_area(monkeypatch):
    counts, matted = [], mattes._matted
    monkeypatch.setattr(mattes, "_matted", lambda tiles, *rest: counts.append(len(tiles)) or matted(tiles, *rest))

    def tiles_for(side):
        alpha = drawn(ball, side)
        counts.clear()
        result_of([shot(alpha, BROWN, WHITE)], [decoded(alpha)]).masks()[0]
        return sum(counts)

    assert 0 < tiles_for(1600) < 8 * tiles_for(400)  # four times the outline, at two levels; 16 times the area


def test_sizes_that_are_drawn_together_come_out_as_they_do_alone(examples, device):
    photos = [
        resize(photo[None], size)[0] for photo, size in zip(examples[0], [(1, 1), (7, 900), (950, 333), (90, 70)])
    ]
    result = result_of(photos, examples[1][:4], device)
    stencils = Stencils.of(moved_to(result.sketches(), device), ["cutouts"], [None] * 4)
    stacks = [
        (rows_of(stencils, slice(row, row + 1)), one.shape[1:], Pixels(one[None].to(device)))
        for row, one in enumerate(photos)
    ]
    for together, photo, saliency in zip(draw_each_size(["cutouts"], stacks), photos, examples[1]):
        assert gap(together["cutouts"][0], result_of([photo], [saliency], device).cutouts()[0]) < 0.1


def test_a_batch_result_gives_the_same_pictures(examples):
    photos = torch.cat([resize(photo[None], (150, 200)) for photo in examples[0][:2]])
    result = result_of(photos, examples[1][:2])
    batch = BatchResult.enlarged(photos, result.working, result.presence)
    assert iou(batch.masks(), torch.stack(list(result.masks()))) > 0.999
    assert gap(batch.cutouts(), torch.stack(list(result.cutouts()))) < 0.1


def test_an_image_keeps_its_own_transparency():
    alpha = drawn(ball)
    own = (alpha * 200).round().to(torch.uint8)
    found = result_of([shot(alpha, BROWN, (128,) * 3)], [decoded(alpha)])
    rgba = torch.cat([shot(torch.ones_like(alpha), BROWN, WHITE), own[None]])
    cutout = ct.Result(found.working, found.presence, [Original.of(Pixels(rgba))]).cutouts()[0]
    assert torch.equal(cutout[:, alpha == 1], rgba[:, alpha == 1])
    assert (cutout[3] <= own).all()


def test_the_training_command_writes_weights_that_load(photos, truths, tmp_path):
    for kind, suffix, planes in ("images", "jpg", photos[0]), ("masks", "png", truths[0].numpy()):
        (tmp_path / "duts" / kind / "cup").mkdir(parents=True)
        Image.fromarray(planes).save(tmp_path / "duts" / kind / f"cup/0.{suffix}")
    training.main([str(tmp_path), "--steps=2", "--batch=4", f"--out={tmp_path / 'out.safetensors'}"])
    network = load_network(EdgeRefiner, tmp_path / "out.safetensors")
    assert all(one.isfinite().all() for one in network.parameters())
    assert network.outline.unet.head.weight.any()
    assert network.matting.unet.head.weight.any()


def test_finishing_runs_on_fake_cuda_tensors():
    with FakeTensorMode():
        images = torch.empty(2, 3, 40, 40, dtype=torch.uint8, device="cuda")
        maps = images[:, 0] / 255
        batch = BatchResult.enlarged(images[..., :30], Working(images, maps, "semantic"), maps[:, 0, 0])
        outputs = batch.masks(), batch.cutouts()
    assert [(one.shape, one.is_cuda) for one in outputs] == [((2, 40, 30), True), ((2, 4, 40, 30), True)]
