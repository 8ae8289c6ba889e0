import json

import numpy as np
import pytest
import torch
from PIL import Image

from cosal_torch import metrics
from support import EXAMPLES, ROOT, cosal

STORED = ROOT / "tests/stored"


def test_scores_equal_pysodmetrics(device):
    """`stored/score_with_pysodmetrics.py` wrote the cases and their scores, in an environment of its own."""
    stored = np.load(STORED / "pysodmetrics.npz")
    scores = metrics.score(*(torch.from_numpy(stored[name]).to(device) for name in ("maps", "masks")))
    for name, found in scores._asdict().items():
        np.testing.assert_allclose(found.cpu(), stored[name], atol=1e-9, err_msg=name)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (6, 5)])
def test_every_score_is_finite(shape):
    corner = torch.zeros(shape)
    corner[-1, -1] = 1
    planes = torch.stack([torch.zeros(shape), torch.ones(shape), corner])
    scores = metrics.score(planes.repeat(3, 1, 1), planes.repeat_interleave(3, 0).bool())
    assert all(field.isfinite().all() for field in scores)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="masks must be bool"):
        metrics.score(torch.zeros(1, 4, 4), torch.zeros(1, 4, 5, dtype=torch.bool))
    with pytest.raises(ValueError, match="divide"):
        metrics.score(torch.full((1, 4, 4), 200.0), torch.zeros(1, 4, 4, dtype=torch.bool))


def test_eval_resizes_plots_and_names_what_is_missing(tmp_path, capsys):
    for path in (EXAMPLES / "masks").glob("*/*.png"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).convert("L").resize((500, 500)).save(tmp_path / path.parent.name / f"{path.stem}.jpg")
    assert cosal("eval", tmp_path, EXAMPLES / "masks", "--json", "--plot", tmp_path / "curve.png") == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["images"], figures["max_f"] > 0.99, figures["mae"] < 0.01) == (5, True, True)
    assert Image.open(tmp_path / "curve.png").width > 100

    assert cosal("eval", tmp_path, EXAMPLES / "masks") == 0
    assert f"max_f       {round(figures['max_f'], 4)}" in capsys.readouterr().out
    (tmp_path / "cup/wall.jpg").unlink()
    assert cosal("eval", tmp_path, EXAMPLES / "masks") == 2
    assert "cup/wall" in capsys.readouterr().err
