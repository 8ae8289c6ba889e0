"""The paper's stages against the NumPy reference and against outside libraries."""

import cv2
import networkx
import numpy as np
import pytest
import skimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import chi2_kernel

import cosal_torch as ct
from cosal_torch import functional, reference
from cosal_torch.bench.stages import stages
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from support import WEIGHT_FREE, gap, hwc


@pytest.mark.parametrize("method", WEIGHT_FREE)
def test_every_benchmarked_stage_agrees_with_the_reference(working, device, method):
    for stage in stages(working[:4].unflatten(0, (2, 2)).to(device), method):
        assert stage.difference() <= stage.tolerance, stage.name


@pytest.mark.parametrize("method", SINGLE_IMAGE_METHODS)
def test_single_image_maps_agree_with_the_reference(photos, device, method):
    found = ct.saliency(torch.from_numpy(photos[0]).permute(2, 0, 1)[None].to(device), method)[0]
    assert gap(found, reference.saliency(photos[0], method)) < 1e-4


@pytest.mark.parametrize("method", SINGLE_IMAGE_METHODS)
def test_single_image_maps_find_an_off_centre_pop_out(method):
    image = torch.randint(100, 110, (1, 3, 150, 200), dtype=torch.uint8)
    image[0, :, 25:45, 145:165] = torch.tensor([255, 220, 0])[:, None, None]
    y, x = divmod(ct.saliency(image, method).argmax().item(), 200)
    assert 20 <= y < 50
    assert 140 <= x < 170


def test_colour_spaces(working):
    lab = functional.rgb_to_lab(working)
    np.testing.assert_allclose(hwc(lab[0]), skimage.color.rgb2lab(hwc(working[0])), atol=1e-3)
    vectors = hwc(functional.colour_vectors(working, lab)[0]).astype(int)
    assert (vectors != reference.image.colour_vectors(hwc(working[0]))).mean() < 1e-4
    assert np.abs(vectors[..., [6, 8, 7]] - cv2.cvtColor(hwc(working[0]), cv2.COLOR_RGB2YCrCb)).max() <= 1


def test_filters_against_opencv(working):
    plane = working[:1, :1] / 255
    blurred = cv2.GaussianBlur(plane[0, 0].numpy(), (13, 13), 1.5)
    np.testing.assert_allclose(functional.gaussian_blur(plane, 1.5)[0, 0, 6:-6, 6:-6], blurred[6:-6, 6:-6], atol=1e-5)
    kernels = [cv2.getGaborKernel((9, 9), 2.3, np.pi / 4, 7, 1, phase) for phase in (0, np.pi / 2)]
    energy = np.hypot(*(cv2.filter2D(plane[0, 0].numpy(), -1, kernel - kernel.mean()) for kernel in kernels))
    np.testing.assert_allclose(functional.gabor_energy(plane)[0, 1], energy, atol=2e-2)


def test_guided_filter_agrees_with_the_reference(photos, working):
    saliency, original = ct.saliency(working[:1]), torch.from_numpy(photos[0]).permute(2, 0, 1)[None]
    expected = reference.image.guided_filter(saliency[0].double().numpy(), hwc(working[0]), photos[0], 1.5, 1e-3)
    assert gap(functional.guided_filter(saliency, working[:1], original)[0], expected) < 1e-4


@pytest.mark.parametrize("size", [(16, 16), (9, 20_000), (701, 333)])
def test_the_guided_filter_gives_the_same_maps_and_gradients_in_strips(monkeypatch, size):
    def filtered(cached_elements):
        monkeypatch.setattr("cosal_torch.runtime.chunks.CACHED_ELEMENTS", cached_elements)
        found = functional.guided_filter(maps, images, originals)
        return found, *torch.autograd.grad(found.mean(), maps)

    maps, images, originals = (
        torch.rand(2, 32, 32, requires_grad=True),
        torch.rand(2, 3, 32, 32),
        torch.rand(2, 3, *size),
    )
    torch.testing.assert_close(filtered(2**14), filtered(2**30))


@given(st.integers(0, 99), st.sampled_from([1, 2, 256]), st.sets(st.integers(1, 256), min_size=1, max_size=4))
def test_pyramid_levels_nest_and_have_their_exact_sizes(seed, levels, sizes):
    noise = torch.randint(levels, (1, 3, 32, 48), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)
    sizes = tuple(sorted(sizes))
    labels, parents = functional.region_pyramid(functional.rgb_to_lab(noise), sizes)
    assert len(labels.unique()) == 256
    assert [parent.unique().tolist() for parent in parents] == [list(range(size)) for size in sizes]
    for coarse, fine, size in zip(parents, parents[1:], sizes[1:]):
        assert len((fine * 256 + coarse).unique()) == size


def test_regions_follow_edges_as_well_as_scikit_image(working, truths):
    truth = functional.resize(truths[1][None, None].float(), (128, 128))[0, 0].numpy() > 0.5

    def misfit(labels):
        inside, area = np.bincount(labels.ravel(), truth.ravel()), np.bincount(labels.ravel())
        return np.minimum(inside, area - inside).sum()

    labels, parents = functional.region_pyramid(functional.rgb_to_lab(working[1:2]), (200,))
    ours = functional.paint(parents[0], labels)[0].numpy()
    assert misfit(ours) <= misfit(skimage.segmentation.slic(hwc(working[1]), 200))


def test_kmeans_and_histograms_against_scikit_learn(working):
    samples = functional.sample_patches(working[None, :2], 3, 1000)
    solver = KMeans(20, init=samples[0, :20].double().numpy(), n_init=1, max_iter=1).fit(samples[0].double().numpy())
    words = functional.kmeans(samples, 20, iterations=1)
    assert np.abs(words[0].numpy() - solver.cluster_centers_).max() <= 0.5 + 1e-9  # ours are rounded

    patches = reference.codebook.patches(hwc(working[0]), 3).reshape(-1, 27).astype(float)
    expected = np.bincount(pairwise_distances_argmin(patches, words[0].double().numpy()), minlength=20)
    found = functional.word_histograms(working[:1], words, torch.zeros(1, 128, 128, dtype=torch.int64), 1)
    assert found[0, 0].tolist() == expected.tolist()


def test_converged_kmeans_against_scikit_learn(working):
    group = working[None, :2, :, ::2, ::2]
    vectors = group[0].permute(0, 2, 3, 1).reshape(-1, 3).double().numpy()
    solver = KMeans(8, init=functional.sample_patches(group, 1, 8)[0].double().numpy(), n_init=1).fit(vectors)
    words = functional.converged_kmeans(group, 1, 8)[0].double().numpy()
    assert ((vectors - words[pairwise_distances_argmin(vectors, words)]) ** 2).sum() < 1.02 * solver.inertia_


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 30), st.floats(0, 1))
def test_affinity_against_scikit_learn(rows, columns, bins, filled):
    a, b = (torch.rand(2, count, bins) * (torch.rand(2, count, bins) < filled) / bins for count in (rows, columns))
    expected = chi2_kernel(a[1].double().numpy(), b[1].double().numpy(), gamma=2.0)
    np.testing.assert_allclose(functional.chi_square_affinity(a, b, 2.0)[1], expected, atol=1e-5)


def test_simrank_against_networkx():
    """Classic SimRank pins the diagonal to 1. Where every node looks alike, that only rescales the free form."""
    graph = networkx.petersen_graph()
    weights = torch.from_numpy(networkx.to_numpy_array(graph)).float()[None]
    free = functional.simrank(weights, 10, decay=0.8, iterations=80)[0] + torch.eye(10)
    classic = networkx.simrank_similarity(graph, importance_factor=0.8, tolerance=1e-9)
    np.testing.assert_allclose(free / free[0, 0], [[classic[a][b] for b in graph] for a in graph], atol=1e-4)


def test_an_isolated_node_is_like_nothing_and_changes_no_other_score():
    weights = torch.rand(1, 6, 6)
    scores = functional.simrank(torch.nn.functional.pad(weights + weights.mT, (1, 0, 1, 0)), 7)[0]
    assert not scores[0].any()
    torch.testing.assert_close(scores[1:, 1:], functional.simrank(weights + weights.mT, 6)[0])
