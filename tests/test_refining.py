"""Masks redrawn by SAM 2, with the real small model."""

import sys

import numpy as np
import pytest
import torch
from PIL import Image

import cosal_torch as ct
from benchmarks.quality.labelled import load_named_groups, prompt_from
from benchmarks.quality.scoring import boundary_f, mean
from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.functional import mask_boxes, resize
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.registry import REFINERS
from support import iou

pytest.importorskip("transformers")


def test_a_good_mask_stays_good(photos, truths, device):
    plain, refined = (ct.cosaliency(photos[3:], "paper", device, refine=refine) for refine in (None, "sam"))
    assert min(map(iou, refined.masks(), truths[3:])) > 0.98
    assert torch.equal(refined.maps[0], plain.maps[0])


@pytest.fixture(scope="module")
def gains(labelled_data):
    """In IoU and in boundary F, by refining `lite` on video frames."""
    images, truths = zip(*load_named_groups(labelled_data, "davis", ["horsejump-high"])["horsejump-high"][:3])
    horse = ct.fit(images, device="cpu", prompts={0: prompt_from(truths[0], "box")})  # a plant recurs too
    plain, refined = (horse.find(images, refine=refine).masks() for refine in (None, "sam"))
    return [mean(map(score, refined, truths)) - mean(map(score, plain, truths)) for score in (iou, boundary_f)]


def test_outlines_in_real_photos_are_mended(gains):
    assert min(gains) > 0


@pytest.mark.xfail(reason="the edge networks leave SAM 2 a little less than this to gain")
def test_outlines_in_real_photos_gain_much(gains):
    assert gains[1] > 0.05


def test_a_stranger_stays_empty_in_a_batch(working, device):
    cup = ct.fit(working[:3], "appearance", device=device)
    masks = cup.find(working[2:4], refine="sam").masks()
    assert masks[0].any()
    assert not masks[1].any()
    batch = ct.CoSaliency("appearance", refine="sam").to(device)(
        torch.stack([working[3:], torch.zeros_like(working[3:])])
    )
    assert batch.masks().flatten(2).any(2).tolist() == [[True, True], [False, False]]


def test_objects_that_touch_come_apart(photos, truths):
    kitten = Image.fromarray(np.dstack([photos[4], truths[4].numpy().astype(np.uint8) * 255]))
    kitten = kitten.crop(kitten.getbbox())
    scene, both = Image.new("RGB", (2 * kitten.width + 80, kitten.height + 120), "teal"), []
    for place in (50, 40), (30 + kitten.width, 70):
        scene.paste(kitten, place, kitten)
        both.append(Image.new("L", scene.size))
        both[-1].paste(kitten.getchannel("A"), place)
    first, second = (torch.from_numpy(np.array(mask)) > 0 for mask in both)
    prompts = {0: ct.Prompt(mask=first | second)}
    assert len(ct.cosaliency([scene], "appearance", prompts=prompts).instances()[0]["masks"]) == 1

    result = ct.cosaliency([scene], "appearance", prompts=prompts, refine="sam")
    found = result.instances()[0]["masks"][:, 0].cpu()
    assert torch.equal(found.sum(0), result.masks()[0].long().cpu())
    for truth in first & ~second, second:
        assert max(iou(mask, truth) for mask in found) > 0.85


def test_a_box_becomes_the_mask_of_the_thing_in_it(photos, truths):
    left, top, right, bottom = mask_boxes(truths[4]).tolist()
    prompt = ct.Prompt(box=(left - 8, top - 8, right + 8, bottom + 8), negatives=[(left, top)])
    working = ct.cosaliency(photos[3:], "appearance", device="cpu", prompts={1: prompt}, refine="sam").working
    truth = resize(truths[4][None, None].float(), (128, 128))[0, 0] > 0.5
    assert iou(working.maps[1] == 1, truth) > 0.9  # only a mask makes a map certain


def test_a_strap_is_kept(labelled_data):
    images, masks = (sorted((labelled_data / "awkward" / kind / "strap").iterdir())[:2] for kind in ("images", "masks"))
    for mask, path in zip(ct.cosaliency(images, "semantic", refine="sam").masks(), masks):
        truth = torch.from_numpy(np.array(Image.open(path).convert("L"))) > 127
        strap = truth & ~dilate(erode(truth, 8), 10)
        assert mask.cpu()[strap].float().mean() > 0.8


def test_a_file_that_has_gone_costs_only_its_own_mask(tree, truths):
    result = ct.cosaliency(sorted((tree / "kitten").iterdir()), "appearance", refine="sam")
    (tree / "kitten/gravel.jpg").unlink()
    assert iou(result.masks()[1], truths[4]) > 0.85
    with pytest.raises((OSError, ValueError), match="gravel"):
        result.masks()[0]


def test_the_model_may_be_a_folder(tmp_path):
    from huggingface_hub import snapshot_download

    snapshot_download(REFINERS["sam"], allow_patterns=["config.json", "model.safetensors"], local_dir=tmp_path)
    refiners = (ct.CoSaliency("appearance", refine="sam", refiner=one).refiner for one in (None, tmp_path))
    named, local = (load_refiner(one, torch.device("cpu")).sam.model for one in refiners)
    assert named is not local
    torch.testing.assert_close(named.state_dict(), local.state_dict(), atol=0, rtol=0)


def test_errors_say_what_to_do(photos, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="sam"):
        ct.cosaliency(photos, "appearance", refine="crf")
    with pytest.raises(ValueError, match="was not asked for"):
        ct.cosaliency(photos, "appearance", refiner=tmp_path)
    with pytest.raises(OSError, match="pass their folder"):
        ct.cosaliency(photos, "appearance", refine="sam", refiner=tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[sam\]"'):
        ct.cosaliency(photos, "appearance", refine="sam", refiner=tmp_path)
