import json

import pytest
import safetensors
import safetensors.torch
import torch
from PIL import Image

import cosal_torch as ct
from support import EXAMPLES, ROOT, gap, iou


def test_finds_the_object_in_new_images(photos, truths, working, device):
    cup = ct.fit(photos[:2], "appearance", device=device)
    result = cup.find([photos[2], photos[3][..., ::-1]])
    assert iou(result.masks()[0], truths[2]) > 0.9
    assert result.presence[1] < 0.5 < result.presence[0]
    batch = cup(working.to(device))
    assert gap(batch.maps[2], result.working.maps[0]) < 1e-4
    assert batch.boxes().shape == (5, 4)
    assert cup(working[:0]).masks().shape == (0, 128, 128)
    assert len(cup.find([]).maps) == 0


def test_loads_as_it_was_saved(photos, working, tmp_path):
    cup = ct.fit(photos[:3], "appearance", size=96, exemplars=2)
    cup.save(tmp_path / "cup.safetensors")
    assert torch.equal(ct.CommonObject.load(tmp_path / "cup.safetensors")(working).maps, cup(working).maps)


def test_a_file_of_format_version_1_still_opens(photos, truths):
    cup = ct.CommonObject.load(ROOT / "tests/stored/cup-v1.safetensors")
    assert iou(cup.find(photos[2:3]).masks()[0], truths[2]) > 0.9


def test_a_state_dict_carries_the_object(working):
    cup, other = ct.fit(working[:2], "appearance"), ct.fit(working[3:].flip(1), "appearance")
    assert other(working[2:3]).presence < cup(working[2:3]).presence - 0.2
    other.load_state_dict(cup.state_dict())
    assert torch.equal(other(working).maps, cup(working).maps)


def test_one_image_must_come_in_a_list(photos):
    cup = ct.fit(photos[:2], "appearance")
    for lone in "a.jpg", EXAMPLES / "images/cup", photos[2], Image.fromarray(photos[2]):
        with pytest.raises(TypeError, match=r"not one image or folder; pass a list, such as \[image\]"):
            cup.find(lone)


def test_paper_cannot_be_fitted(photos):
    with pytest.raises(ValueError, match="appearance, lite, semantic"):
        ct.fit(photos[:2], "paper")


@pytest.fixture
def saved(working, tmp_path):
    ct.fit(working[:2], "appearance").save(tmp_path / "cup.safetensors")
    return tmp_path / "cup.safetensors"


def first_name(tensors):
    return min(name for name, tensor in tensors.items() if name.startswith("object") and tensor.ndim > 2)


CORRUPTED_FILES = {
    "format version 4.*upgrade": lambda header, tensors: header.update(format_version=4),
    "no format version": lambda header, tensors: header.pop("format_version"),
    "lacks its method": lambda header, tensors: header.pop("settings"),
    "later release.*'newer'": lambda header, tensors: header.update(method="newer"),
    "later release.*'depth'": lambda header, tensors: header["settings"].update(depth=2),
    "size must be": lambda header, tensors: header["settings"].update(size="large"),
    "damaged: it lacks": lambda header, tensors: tensors.pop(first_name(tensors)),
    "not as it was saved": lambda header, tensors: tensors[first_name(tensors)].fill_(torch.nan),
}


@pytest.mark.parametrize("cause", CORRUPTED_FILES)
def test_a_damaged_or_later_file_is_refused_with_the_cause(saved, cause):
    with safetensors.safe_open(saved, "pt") as file:
        ((key, text),) = file.metadata().items()
    header, tensors = json.loads(text), safetensors.torch.load(saved.read_bytes())
    CORRUPTED_FILES[cause](header, tensors)
    safetensors.torch.save_file(tensors, saved, {key: json.dumps(header)})
    with pytest.raises(ValueError, match=cause):
        ct.CommonObject.load(saved)


def test_a_file_that_is_cut_short_or_of_another_kind_is_refused(saved):
    for data in saved.read_bytes()[:-100], b"", safetensors.torch.save({"weight": torch.ones(2)}):
        saved.write_bytes(data)
        with pytest.raises(ValueError, match=r"cup\.safetensors is not a saved CommonObject, or is damaged"):
            ct.CommonObject.load(saved)


def test_settings_that_do_not_suit_a_saved_object_are_refused(saved):
    with pytest.raises(ValueError, match="fitted at size 128, and cannot be used at 64"):
        ct.CommonObject.load(saved, size=64)
    with pytest.raises(ValueError, match="no parameter 'theta'; its parameters are size, exemplars"):
        ct.CommonObject.load(saved, theta=1)
