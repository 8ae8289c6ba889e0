import itertools

import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

import cosal_torch as ct
from cosal_torch import functional
from cosal_torch.reference import cut
from cosal_torch.reference.regions import neighbouring
from support import gap, hwc, iou


def test_the_reference_cut_is_the_best_of_all_labellings():
    generator = np.random.default_rng(0)
    gain, weights = generator.normal(size=(3, 4)), generator.random(17)

    def energy(labels):
        return weights @ np.not_equal(*neighbouring(labels)) - gain[labels].sum()

    best = min(energy(np.reshape(labels, (3, 4))) for labels in itertools.product([False, True], repeat=12))
    assert energy(cut.graph_cut(gain, weights)) == pytest.approx(best, abs=1e-6)


def test_labels_equal_the_exact_cut(working, device):
    maps = ct.CoSaliency("paper")(working[None, :3]).maps[0]
    gain = functional.map_gain(maps, 0.2)
    found = functional.graph_cut(gain.to(device), *functional.contrast_weights(working[:3].to(device)))
    both_cuts = functional.cosegment(working[:3].to(device), maps.to(device), 0.2)
    for index, image in enumerate(map(hwc, working[:3])):
        assert gap(found[index], cut.graph_cut(gain[index].double().numpy(), cut.contrast_weights(image))) < 0.01
        assert gap(both_cuts[index], cut.cosegment(image, maps[index].double().numpy(), 0.2)) < 0.01


def test_colour_model_agrees_with_the_reference(working):
    seeds = ct.saliency(working[:1]) > 0.5
    found = functional.colour_log_likelihood(working[:1], seeds[None])[0, 0] - 1.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(found, cut.colour_log_likelihood(hwc(working[0]), seeds[0].numpy()), atol=5e-3)


def test_mixtures_against_scikit_learn():
    centres = torch.tensor([[40.0, 60, 200], [200, 180, 50]]).repeat(200, 1)
    samples = (centres + 9 * torch.randn(400, 3)).round().to(torch.uint8)
    weights, means, covariances = functional.fit_mixtures(samples[None], 2)
    oracle = GaussianMixture(2, means_init=centres[:2] / 255, reg_covar=(6 / 255) ** 2, random_state=0).fit(
        samples / 255
    )
    np.testing.assert_allclose(weights[0], oracle.weights_, atol=1e-5)
    np.testing.assert_allclose(means[0], oracle.means_, atol=1e-5)
    np.testing.assert_allclose(covariances[0], oracle.covariances_, atol=1e-6)


def test_degenerate_seeds_leave_the_rest_of_the_batch_alone(working, device):
    maps = ct.saliency(working)
    maps[0], maps[1], maps[2] = 0, 1, 0
    maps[2, 60:64, 60:64] = 1
    masks = functional.cosegment(working.to(device), maps.to(device))
    assert not masks[0].any()
    assert masks[1].all()
    assert masks[2].sum() <= 64
    assert torch.equal(masks[3:], functional.cosegment(working[3:].to(device), maps[3:].to(device)))


def test_full_size_masks_follow_the_original_rather_than_blocks():
    y, x = torch.meshgrid(torch.arange(1200), torch.arange(1600), indexing="ij")
    disc = (y - 500) ** 2 + (x - 700) ** 2 < 300**2
    red = torch.tensor([220, 40, 40], dtype=torch.uint8)[:, None, None]
    result = ct.cosaliency([torch.where(disc, red, backdrop) for backdrop in (90, 160)], "appearance")
    blocks = functional.resize(result.working.masks(result.presence.device)[:1, None].float(), disc.shape)[0, 0] > 0.5
    assert 1 - iou(result.masks()[0], disc) < (1 - iou(blocks, disc)) / 4
