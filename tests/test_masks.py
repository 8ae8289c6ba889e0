"""Clean masks, soft cut-outs, instances, and what a result keeps, saves and shows."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torchvision.ops import masks_to_boxes

import cosal_torch as ct
from benchmarks.quality.scoring import is_speckled
from cosal_torch import functional
from cosal_torch.functional.masks.matting import cut_out
from cosal_torch.functional.masks.morphology import erode
from support import WEIGHT_FREE, contents, cosal, hwc, index_rows, iou, pixels


def disc(y, x, radius, side=128):
    return torch.hypot(torch.arange(side)[:, None] - float(y), torch.arange(side) - float(x)) < radius


def test_crumbs_and_pinholes_go_but_small_instances_and_real_holes_stay(device):
    body, hole, small = disc(60, 50, 36), disc(60, 40, 10), disc(110, 110, 7)
    weak, crumb, pinhole, label = disc(15, 110, 8), disc(120, 10, 1.2), disc(40, 60, 1.2), disc(70, 68, 7)
    masks = (body & ~hole & ~pinhole & ~label) | small | weak | crumb
    images = torch.randint(90, 120, (3, 128, 128), dtype=torch.uint8).masked_fill(label, 250).masked_fill(masks, 20)
    maps = (masks * 0.99).masked_fill(weak, 0.3) + 0.001
    cleaned = functional.clean_masks(*(one[None].to(device) for one in (masks, maps, images)))
    assert torch.equal(cleaned[0].cpu(), (body & ~hole) | small)


@pytest.mark.parametrize("method", WEIGHT_FREE)
def test_masks_of_large_noisy_photos_have_no_specks(photos, method):
    large = [np.array(Image.fromarray(photo).resize((1200, 900))) for photo in photos[3:]]
    noisy = [(one + np.random.default_rng(0).normal(0, 25, one.shape)).clip(0, 255).astype(np.uint8) for one in large]
    for mask in ct.cosaliency(noisy, method).masks():
        assert mask.any()
        assert not is_speckled(mask.cpu())


@pytest.mark.parametrize("side", [400, 1600])
def test_a_cutout_has_the_true_soft_edge_and_no_green_in_it(side):
    def shot(shift):
        distance = torch.hypot(torch.arange(side)[:, None] - 0.5 * side, torch.arange(side) - (0.45 + shift) * side)
        alpha = ((0.3 * side - distance) / (side / 400 + 1) + 0.5).clamp(0, 1)
        green, beige = (torch.tensor(colour)[:, None, None] for colour in ((0.0, 190, 60), (200.0, 150, 140)))
        return green.lerp(beige, alpha).round().to(torch.uint8), alpha

    images, alphas = zip(shot(0), shot(0.1))
    result = ct.cosaliency(images, "appearance", device="cpu")
    cutout, on_rim = result.cutouts()[0].int(), (alphas[0] > 0) & (alphas[0] < 1)
    assert (cutout[3] / 255 - alphas[0])[on_rim].abs().mean() < 0.1
    assert torch.equal(cutout[3] > 127, result.masks()[0])
    assert (cutout[:3, cutout[3] > 25].T - torch.tensor([200, 150, 140])).abs().max() < 20
    assert not cutout[:3, cutout[3] == 0].any()


def test_a_dark_edge_takes_no_hue_from_the_background():
    green, beige = (
        torch.tensor(colour, dtype=torch.uint8)[:, None, None] for colour in ((0, 190, 60), (170, 150, 120))
    )
    mask = disc(64, 64, 40)
    cutout = cut_out(beige.where(disc(64, 64, 37), 30).where(mask, green)[None], mask[None])[0].int()
    red, green, blue = cutout[:3, mask]
    assert (green - blue).min() >= 0
    assert (red - green).max() <= 20


def test_cutouts_from_a_green_screen_have_no_green_rim(labelled_data):
    for cutout in ct.cosaliency(
        sorted((labelled_data / "awkward/images/green-screen").iterdir()), "appearance"
    ).cutouts():
        is_kept = cutout[3] > 127
        red, green, blue = cutout[:3, is_kept & ~erode(is_kept, 2)].int()
        assert (green - red.maximum(blue) > 40).float().mean() < 0.05


def test_the_readme_example_has_no_crumbs_in_its_boxes(photos, truths):
    boxes = torch.stack([ct.functional.mask_boxes(truth) for truth in truths[:3]])
    torch.testing.assert_close(ct.cosaliency(photos[:3], "appearance", device="cpu").boxes(), boxes, atol=2, rtol=0)


def test_instances_partition_the_mask(device):
    images = [
        torch.where(disc(40 + shift, 35, 22) | disc(90, 95 - shift, 13), 30, 230).to(torch.uint8) for shift in (0, 9)
    ]
    result = ct.cosaliency([*images, torch.full((9, 7), 0.5)], "appearance", device=device)
    found, _, none = result.instances()
    assert found["masks"].shape == (2, 1, 128, 128)
    assert torch.equal(found["masks"].sum(0)[0], result.masks()[0].long())
    assert iou(found["masks"][1, 0], disc(90, 95, 13)) > 0.9
    assert torch.equal(found["boxes"], masks_to_boxes(found["masks"][:, 0]))
    assert 1 >= found["scores"][0] > found["scores"][1] > 0
    assert (none["masks"].shape, none["boxes"].shape, none["scores"].shape) == ((0, 1, 9, 7), (0, 4), (0,))


def test_confidence_is_high_for_a_right_mask_and_low_for_a_guess(photos):
    right = ct.cosaliency(photos[:3], "appearance").confidence
    guessed = ct.cosaliency([photos[1][:80], photos[4][:60], np.zeros((9, 9, 3), np.uint8)], "appearance").confidence
    assert right.min() > 0.7
    assert guessed.max() < 0.6
    assert guessed[2] == 0


def test_a_batch_result_has_the_same_members(working, device):
    batch, group = (
        ct.CoSaliency("appearance").to(device)(working[None, :3]),
        ct.cosaliency(working[:3], "appearance", device=device),
    )
    assert torch.equal(batch.cutouts()[0], torch.stack(list(group.cutouts())))
    assert torch.equal(batch.overlays()[0], torch.stack(list(group.overlays())))
    torch.testing.assert_close(batch.confidence[0], group.confidence)
    assert torch.equal(batch.instances()[1]["boxes"], group.instances()[1]["boxes"])
    with pytest.raises(TypeError):
        len(batch)


def test_saving_writes_what_the_command_does(tree, tmp_path):
    paths = sorted((tree / "cup").iterdir())
    ct.cosaliency(paths, "appearance").save(tmp_path / "saved")
    assert cosal("run", *paths, "-o", tmp_path / "run", "--save", "maps,masks,cutouts,overlays") == 0
    assert index_rows(tmp_path / "saved") == index_rows(tmp_path / "run")
    assert contents(tmp_path / "saved").keys() == contents(tmp_path / "run").keys()
    for path in (tmp_path / "saved").rglob("*.png"):
        assert np.array_equal(pixels(path), pixels(tmp_path / "run" / path.relative_to(tmp_path / "saved")))


def test_saving_arrays_replaces_no_other_result_unless_asked(photos, tmp_path):
    cups, kittens = ct.cosaliency(photos[:2], "appearance"), ct.cosaliency(photos[3:], "appearance")
    for _ in range(2):
        cups.save(tmp_path, ["masks"])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        kittens.save(tmp_path, ["masks"])
    assert np.array_equal(pixels(tmp_path / "masks/1.png") > 0, cups.masks()[1].cpu())
    kittens.save(tmp_path, ["masks"], overwrite=True)
    assert np.array_equal(pixels(tmp_path / "masks/1.png") > 0, kittens.masks()[1].cpu())


def test_a_result_shows_itself(photos):
    result = ct.cosaliency([*photos[:3], photos[3][..., ::-1]], "appearance")
    assert "in 3 of 4 images" in repr(result)
    sheet = np.array(Image.open(io.BytesIO(result._repr_png_())))
    outlines = ndimage.label((sheet == (255, 40, 120)).all(2), np.ones((3, 3)))[1]
    assert outlines == 3


def test_lazy_sequences_can_be_saved_and_pickled(photos, tmp_path):
    result = ct.cosaliency(photos[:2], "appearance")
    torch.save(result.masks(), tmp_path / "masks.pt")
    assert all(map(torch.equal, torch.load(tmp_path / "masks.pt"), result.masks()))
    assert all(map(torch.equal, pickle.loads(pickle.dumps(result.maps)), result.maps))
    assert torch.equal(pickle.loads(pickle.dumps(result)).boxes(), result.boxes())
    assert torch.equal(result.masks()[::-1][0], result.masks()[1])


def test_a_reused_buffer_does_not_change_the_masks(working):
    buffer = np.empty((128, 128, 3), np.uint8)

    def frames():
        for image in working[:3]:
            buffer[:] = hwc(image)
            yield buffer

    result, batch = ct.cosaliency(frames(), "appearance"), working[None, :3].clone()
    stacked = ct.CoSaliency("appearance")(batch)
    buffer[:], batch[:] = 0, 0
    expected = torch.stack(list(ct.cosaliency(working[:3], "appearance").masks())).cpu()
    assert torch.equal(torch.stack(list(result.masks())).cpu(), expected)
    assert iou(stacked.masks()[0], expected) > 0.999


def test_a_rewritten_file_is_an_error(tree, monkeypatch):
    monkeypatch.chdir(tree / "cup")
    masks = ct.cosaliency(["lawn.jpg", "wall.jpg"], "appearance").masks()
    Image.open("wall.jpg").rotate(180).save("wall.jpg")
    monkeypatch.chdir(tree)
    assert masks[0].any()
    with pytest.raises(ValueError, match=r"wall\.jpg has changed"):
        masks[1]
