"""Looking at the overlapping parts of images."""

import pytest
import torch

import cosal_torch as ct
from cosal_torch import registry
from cosal_torch.finishing.working import Working
from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.methods.appearance import Appearance
from cosal_torch.methods.tiling import merge_scales
from support import RED, discs, index_rows, iou, pixels, saved_as_pngs

QUICK = {"method": "appearance", "size": 64}


@pytest.fixture(scope="module")
def specks():
    """Discs of under three working pixels across, and the object that is fitted on the first."""
    scenes = [discs(seed, (RED, *at, 10), size=(400, 480)) for seed, at in enumerate([(90, 80), (380, 300)])]
    images, masks = [image for image, _ in scenes], [own[0] for _, own in scenes]
    return images, masks, ct.fit(images[:1], prompts={0: ct.Prompt(mask=masks[0])}, tiles=3, **QUICK)


@pytest.mark.parametrize("size", [(400, 3200), (5000, 30), (300, 400)])
def test_tiles_overlap_and_cover_their_canvas(size):
    tiling = Tiling(336, 3)
    covers = torch.zeros(tiling.canvas_shape(size))
    for window in tiling.windows(covers.shape):
        assert covers[window].shape == (336, 336)
        covers[window] += 1
    assert (covers.min(), covers.max()) == (1, 4)
    assert len(tiling.windows(covers.shape)) <= 3 * 32


def test_a_marked_speck_is_learnt_from_its_tile_and_found_in_another(specks, monkeypatch):
    images, masks, thing = specks
    assert thing.learnt_on(torch.device("cpu")).support_set.prompted.sum() == 2
    described, describe = [], Appearance.describe
    monkeypatch.setattr(Appearance, "describe", lambda *given: described.append(len(given[1])) or describe(*given))
    result = thing.find(images[1:], tiles=3)
    assert sum(described) == 1 + 3 * 3
    assert result.working.maps.shape == (1, 160, 160)
    assert result.presence[0] > 0.5
    assert iou(result.masks()[0], masks[1]) > 0.6


def test_tiles_through_every_door(door, specks, tmp_path):
    images, masks, thing = specks
    thing.save(tmp_path / "speck.safetensors")
    door(
        saved_as_pngs(tmp_path / "in", images), tmp_path / "out", tmp_path / "speck.safetensors", tiles=3, save="masks"
    )
    assert iou(torch.from_numpy(pixels(tmp_path / "out/masks/1.png") > 0), masks[1]) > 0.6
    assert float(index_rows(tmp_path / "out")["1.png"]["presence"]) > 0.5


def test_a_strip_is_tiled_unasked_and_leaves_other_groups_alone(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.METHODS, "appearance", registry.METHODS["appearance"]._replace(tiles_strips=True))
    plain = [discs(seed, (RED, 30 + 12 * seed, 36, 15))[0] for seed in range(3)]
    strip, (mask,) = discs(5, (RED, 500, 36, 12), size=(72, 720))
    saved_as_pngs(tmp_path / "in/plain", plain)
    saved_as_pngs(tmp_path / "in/wide", [*plain, strip])
    ct.jobs.run(tmp_path / "in", tmp_path / "out", save="masks", **QUICK)
    result = ct.cosaliency([*plain, strip], **QUICK)
    assert iou(result.masks()[3], mask) > 0.6
    assert (pixels(tmp_path / "out/masks/wide/3.png") == 255 * result.masks()[3].numpy()).all()
    assert (pixels(tmp_path / "out/masks/plain/0.png") == 255 * ct.cosaliency(plain, **QUICK).masks()[0].numpy()).all()


def test_each_scale_has_the_last_word_on_things_of_its_size():
    coarse, fine, expected = torch.zeros(3, 100, 100)
    coarse[:40, :40] = 1  # a blur, which the tiles resolve into a crowd
    fine[:40:2, :40:2] = expected[:40:2, :40:2] = 1
    coarse[60:, :40] = expected[60:, :40] = fine[60:80, :40] = 1  # a large object, of which they see a part
    fine[:40, 60:] = 1  # scenery, which only a tile takes for the object
    fine[80:84, 80:84] = expected[80:84, 80:84] = 1
    assert torch.equal(merge_scales(coarse, fine), expected)


def test_an_absent_image_has_no_mask_even_with_thin_marks_on_a_plain_backdrop():
    images = torch.full((1, 3, 128, 128), 255, dtype=torch.uint8)
    images[:, :, 40:90:8, 40:90] = 0
    working = Working(images, torch.full((1, 128, 128), 0.1), "semantic")
    assert not working.masks(torch.device("cpu")).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"tiles": 0}, "from 1 to 6"), ({"tiles": 2.5}, "whole number"), ({"tiles": 2, "method": "paper"}, "no tiles")],
)
def test_bad_tiles_are_refused(specks, options, cause):
    with pytest.raises(ValueError, match=cause):
        ct.cosaliency(specks[0], **QUICK | options)
