"""The semantic method, with the real small backbone."""

import json
import pickle
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import cosal_torch as ct
from cosal_torch import registry
from cosal_torch.finishing.refining.sam import Sam
from support import ROOT, cosal, gap, index_rows, iou


def coarse_colours(images):
    return F.avg_pool2d(images - 0.5, 8)


@pytest.fixture(scope="module")
def model():
    return ct.CoSaliency("semantic", size=224)


def test_finds_the_same_kind_of_object_in_another_colour(photos, truths, device):
    result = ct.cosaliency([photos[0], photos[1], photos[2][..., ::-1], photos[3]], "semantic", device)
    for saliency, mask, truth in zip(result.maps, result.masks(), truths[:3]):
        assert gap(saliency, truth) < 0.03
        assert iou(mask, truth) > 0.85
    assert result.presence[3] < 0.5 < result.presence[:3].min()
    assert not result.masks()[3].any()


def test_behaves_like_the_other_modules(model, working):
    pairs = working[torch.tensor([[0, 1], [3, 4]])]
    expected = model(pairs).maps
    assert gap(pickle.loads(pickle.dumps(model)).train()(pairs[1:].flip(1)).maps, expected[1:].flip(1)) < 1e-3
    assert not model(torch.zeros_like(pairs[:1])).maps.any()


def test_loads_from_a_folder_and_saves_what_it_fitted(model, photos, tmp_path):
    timm.models.save_for_hf(model.method.backbone.model, tmp_path / "dino", safe_serialization=True)
    state = torch.get_rng_state()
    cup = ct.fit(photos[:2], "semantic", backbone=tmp_path / "dino", size=224)
    assert torch.equal(torch.get_rng_state(), state)
    cup.save(tmp_path / "cup")
    presence = ct.CommonObject.load(tmp_path / "cup").find(photos[2:4]).presence
    assert presence[1] < 0.5 < presence[0]


def test_a_file_of_format_version_1_still_finds_its_object(photos, truths):
    found = ct.CommonObject.load(ROOT / "tests/stored/cup-semantic-v1.safetensors").find(photos[:4])
    assert min(map(iou, found.masks(), truths[:3])) > 0.95
    assert not found.masks()[3].any()


@pytest.mark.parametrize("name", ["cup-semantic-v2", "prompted-cup-semantic-v2"])
def test_a_file_of_format_version_2_still_finds_its_object(photos, truths, name):
    found = ct.CommonObject.load(ROOT / f"tests/stored/{name}.safetensors").find(photos[:4])
    assert min(map(iou, found.masks(), truths[:3])) > 0.95
    assert not found.masks()[3].any()


def test_unrelated_photos_share_nothing(photos):
    result = ct.cosaliency(photos[2:4], "semantic", size=224)
    assert result.presence.max() < 0.5
    assert not any(mask.any() for mask in result.masks())


def test_near_copies_alone_share_their_object(photos, truths):
    result = ct.cosaliency([photos[2], photos[2][2:, 2:]], "semantic", size=224)
    assert result.presence.min() > 0.5
    assert iou(result.masks()[0], truths[2]) > 0.9


def test_takes_an_extractor_of_the_users_own(model, photos, truths, tmp_path):
    def some_features(images):
        return model.method.backbone(images)[0][:, :100]

    cup = ct.fit(photos[:2], "semantic", backbone=some_features, size=224)
    cup.save(tmp_path / "cup")
    with pytest.raises(ValueError, match="pass the feature extractor"):
        ct.CommonObject.load(tmp_path / "cup")
    found = ct.CommonObject.load(tmp_path / "cup", backbone=some_features).find(photos[2:3])
    assert iou(found.masks()[0], truths[2]) > 0.9
    with pytest.raises(ValueError, match=r"must return \(2, D, h, w\)"):
        ct.cosaliency(photos[:2], "semantic", backbone=lambda images: images.flatten(2))


def test_runs_on_fake_cuda_tensors():
    model = ct.CoSaliency("semantic", backbone=coarse_colours)
    with FakeTensorMode(allow_non_fake_inputs=True):
        groups = torch.empty(1, 18, 3, 200, 150, dtype=torch.uint8, device="cuda")
        masks = model(groups).masks()
    assert (masks.shape, masks.is_cuda) == ((1, 18, 200, 150), True)


def test_errors_say_what_to_do(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({}))
    with pytest.raises(OSError, match="pass their folder"):
        ct.CoSaliency("semantic", backbone=tmp_path)


def test_runs_from_the_shell(tree, tmp_path):
    assert cosal("run", tree / "kitten", "-o", tmp_path / "out", "--method", "semantic", "--set", "size=224") == 0
    assert [float(row["presence"]) > 0.5 for row in index_rows(tmp_path / "out").values()] == [True, True]


def test_the_default_models_are_asked_for_at_their_pinned_commits(monkeypatch):
    def note(*arguments, **options):
        asked.append(f"{arguments} {options}")
        raise OSError

    asked = []
    monkeypatch.setattr(timm, "create_model", note)
    monkeypatch.setattr(pytest.importorskip("transformers").Sam2Model, "from_pretrained", note)
    refiner = partial(Sam, registry.REFINERS["sam"], torch.device("cpu"))
    for load in partial(ct.CoSaliency, "lite"), partial(ct.CoSaliency, "semantic"), refiner:
        with pytest.raises(OSError, match="could not load"):
            load()
    assert all(commit in call for commit, call in zip(registry.REVISIONS.values(), asked, strict=True))
