import json

import pytest
import safetensors
import safetensors.torch
import torch

import cosal_torch as ct
from support import ROOT, gap, iou


def test_finds_the_object_in_new_images(photos, truths, working, device):
    cup = ct.fit(photos[:2], device=device)
    result = cup.find([photos[2], photos[3][..., ::-1]])
    assert iou(result.masks()[0], truths[2]) > 0.9
    assert result.presence[1] < 0.5 < result.presence[0]
    batch = cup(working.to(device))
    assert gap(batch.maps[2], result.working.maps[0]) < 1e-4
    assert batch.boxes().shape == (5, 4)
    assert cup(working[:0]).masks().shape == (0, 128, 128)
    assert len(cup.find([]).maps) == 0


def test_loads_as_it_was_saved(photos, working, tmp_path):
    cup = ct.fit(photos[:3], size=96, exemplars=2)
    cup.save(tmp_path / "cup.safetensors")
    assert torch.equal(ct.CommonObject.load(tmp_path / "cup.safetensors")(working).maps, cup(working).maps)


def test_a_file_of_format_version_1_still_opens(photos, truths):
    cup = ct.CommonObject.load(ROOT / "tests/stored/cup-v1.safetensors")
    assert iou(cup.find(photos[2:3]).masks()[0], truths[2]) > 0.9


def test_other_files_are_refused_with_the_cause(photos, tmp_path):
    path = tmp_path / "object"
    safetensors.torch.save_file({}, path, {"cosal_torch.CommonObject": json.dumps({"format_version": 3})})
    with pytest.raises(ValueError, match="format version 3"):
        ct.CommonObject.load(path)
    ct.fit(photos[:2]).save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        ct.CommonObject.load(path)
    with pytest.raises(ValueError, match="appearance, semantic"):
        ct.fit(photos[:2], "paper")
