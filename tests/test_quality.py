"""The quality bars that are quick to check. `benchmarks/quality.py` measures all of them."""

import json

import pytest

from support import cosal


@pytest.fixture
def scores(labelled_data, tmp_path, capsys):
    def measure(name, kind, *command):
        assert cosal(*command, labelled_data / name / "images", "-o", tmp_path) == 0
        assert cosal("eval", tmp_path / kind, labelled_data / name / "masks", "--json") == 0
        return json.loads(capsys.readouterr().out)

    return measure


@pytest.mark.parametrize(
    ("method", "max_f", "adaptive_f", "cut_gain"), [("paper", 0.815, 0.79, 0.03), ("appearance", 0.895, 0.88, 0)]
)
def test_image_pair(scores, method, max_f, adaptive_f, cut_gain):
    run = "run", "--method", method, "--save", "maps,masks"
    maps, masks = scores("imagepair", "maps", *run), scores("imagepair", "masks", *run)
    assert maps["max_f"] >= max_f
    assert maps["adaptive_f"] >= adaptive_f
    assert masks["iou"] >= max(0.68, maps["iou"] + cut_gain)


def test_icoseg(scores):
    maps = scores("icoseg", "maps", "run")
    assert maps["max_f"] >= 0.78
    assert maps["adaptive_f"] >= maps["max_f"] - 0.04


@pytest.mark.parametrize(
    ("method", "max_f"),
    [("itti", 0.42), ("frequency_tuned", 0.35), ("spectral_residual", 0.38), ("sism", 0.44), ("csi", 0.42)],
)
def test_ecssd(scores, method, max_f):
    assert scores("ecssd", "maps", "saliency", "--method", method)["max_f"] >= max_f
