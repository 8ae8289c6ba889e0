"""The quality bars that are quick to check. They are of what ships, and `appearance` was fitted to these images.

`benchmarks.quality` measures all the figures, with fits that have not.
"""

import json

import pytest
from scipy.stats import spearmanr

import cosal_torch as ct
from benchmarks.quality import scoring
from benchmarks.quality.labelled import load_named_groups
from support import cosal, known_miss


@pytest.fixture
def scores(labelled_data, tmp_path, capsys):
    def measure(name, kind, *command):
        assert cosal(*command, labelled_data / name / "images", "-o", tmp_path) == 0
        assert cosal("eval", tmp_path / kind, labelled_data / name / "masks", "--json") == 0
        return json.loads(capsys.readouterr().out)

    return measure


@pytest.mark.parametrize(
    ("method", "max_f", "adaptive_f", "iou"), [("paper", 0.863, 0.815, 0.795), ("appearance", 0.93, 0.925, 0.83)]
)
def test_image_pair(scores, method, max_f, adaptive_f, iou):
    run = "run", "--method", method, "--save", "maps,masks"
    maps, masks = scores("imagepair", "maps", *run), scores("imagepair", "masks", *run)
    assert maps["max_f"] >= max_f
    assert maps["adaptive_f"] >= adaptive_f
    assert masks["iou"] >= iou


def test_icoseg(scores):
    maps = scores("icoseg", "maps", "run", "--method", "appearance")
    assert maps["max_f"] >= 0.838
    assert maps["adaptive_f"] >= 0.812


def test_lites_confidence_follows_its_iou(labelled_data):
    confidences, ious = [], []
    for name in "imagepair", "pascal", "coco":
        for group in list(load_named_groups(labelled_data, name).values())[::2]:
            result = ct.cosaliency(scoring.images_of(group[:4]), device="cpu")
            confidences += result.confidence.tolist()
            ious += [scoring.iou(mask, one.mask) for mask, one in zip(result.masks(), group)]
    assert spearmanr(confidences, ious).statistic >= 0.7


SINK = pytest.param("sink", 0.72, marks=known_miss("only weights fitted to these photos have reached it"))


@pytest.mark.parametrize(("group", "max_f"), [("potted-plant", 0.75), SINK, ("book", 0.69)])
def test_semantic_in_clutter(labelled_data, group, max_f):
    groups = load_named_groups(labelled_data, "coco", [group])
    assert scoring.max_f(scoring.CrossValidated("semantic", fits=None), groups) >= max_f


@pytest.mark.parametrize(
    ("method", "max_f"),
    [
        ("prior", 0.79),
        ("itti", 0.42),
        ("frequency_tuned", 0.37),
        ("spectral_residual", 0.405),
        ("sism", 0.44),
        ("csi", 0.425),
    ],
)
def test_ecssd(scores, method, max_f):
    assert scores("ecssd", "maps", "saliency", "--method", method)["max_f"] >= max_f
