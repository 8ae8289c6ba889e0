"""The scripts that fit the shipped numbers, for a few steps on the example photos."""

import runpy
from argparse import Namespace

import pytest
import safetensors.torch
import torch

from benchmarks.quality.folds import FOLDS, fold_of
from benchmarks.quality.labelled import GROUP_SETS, Example
from cosal_torch.finishing.refining.fusion import Evidence, Fusion
from cosal_torch.finishing.refining.proposals import Proposals
from cosal_torch.functional import resize, resize_images
from cosal_torch.methods.appearance import Appearance
from fitting import appearance, confidence, fusion

SIDE = 112


@pytest.fixture(scope="module")
def groups(working, truths):
    """Three groups of six, named after classes of different folds."""
    images = resize_images(working, SIDE)
    masks = [resize(truth[None, None].float(), (SIDE, SIDE))[0, 0] > 0.5 for truth in truths]

    def turned(places, colours):
        return [
            Example(images[place, colours].rot90(turns, (1, 2)), masks[place].rot90(turns))
            for place in places
            for turns in range(6 // len(places))
        ]

    return {"bowl": turned([0, 1, 2], [0, 1, 2]), "cat": turned([3, 4], [0, 1, 2]), "bag": turned([1, 2], [2, 0, 1])}


def test_tuning_appearance_improves_it_and_writes_a_module(groups, tmp_path):
    described = {name: [appearance.describe(image, mask[None]) for image, mask in one] for name, one in groups.items()}
    sets, settings = (*GROUP_SETS, "clothes"), Namespace(steps=6, collages=4, rate=0.04)
    pairs = {f"{name}{start}": one[start : start + 2] for name, one in groups.items() for start in (0, 2, 4)}
    weights = appearance.fit(
        {"imagepair": pairs, "icoseg": groups}, dict.fromkeys(sets, described), settings, held_out=3
    )

    def loss(weights):
        method = Appearance()
        method.weights = weights
        return sum(appearance.map_loss(appearance.judge(method, items)[1], items) for items in described.values())

    assert loss(weights) < loss(appearance.START)
    appearance.write_module(weights, {"icoseg": 0.5}, tmp_path / "fitted.py")
    assert runpy.run_path(tmp_path / "fitted.py")["WEIGHTS"] == weights


def test_fusion_learns_to_trust_a_right_proposal_over_a_wrong_map():
    truth = torch.zeros(1, 32, 32)
    truth[:, 8:24, 8:24] = 1
    proposals = Proposals((20 * truth - 10)[:, None].expand(-1, 6, -1, -1), torch.full((1, 6), 0.9))
    evidence = Evidence.of(proposals, 0.2 + 0.6 * truth.roll(4, 2), torch.randn(1, 8, 8, 8))
    case = fusion.Case("davis", 0, evidence, truth.flatten(1))
    network = Fusion()
    network.load_state_dict(safetensors.torch.load(fusion.fit([case], 40, held_out=None)))
    assert torch.equal(network(evidence) > 0, case.truth > 0)


def test_the_confidence_fit_recovers_a_known_rule():
    signs, rule = torch.randn(500, 3), torch.tensor([1.0, -0.5, 0.0])
    weights, bias = confidence.regress(signs, (signs @ rule + 0.3).sigmoid())
    torch.testing.assert_close(weights, rule, atol=0.03, rtol=0)
    assert bias == pytest.approx(0.3, abs=0.03)


def test_every_labelled_group_is_in_a_fold(labelled_data):
    names = [folder.name for name in (*GROUP_SETS, "clothes") for folder in (labelled_data / name / "images").iterdir()]
    assert {fold_of(name) for name in names} == set(range(FOLDS))
