"""Li and Ngan's method."""

import numpy as np
from numpy import ndarray

from cosal_torch.reference.codebook import kmeans, patches, sample_patches, word_histograms
from cosal_torch.reference.csi import csi_fuse
from cosal_torch.reference.image import colour_vectors, resize, rgb_to_lab, stretch
from cosal_torch.reference.regions import region_means, region_pyramid
from cosal_torch.reference.single_image import single_image_maps, sism


def chi_square_affinity(rows: ndarray, columns: ndarray, theta: float) -> ndarray:
    distance = (rows == 0) @ columns.T  # where a is zero, as most are, the term is just b
    for a, b in zip(rows.T, columns.T):
        filled = a[a > 0, None]
        distance[a > 0] += (filled - b) ** 2 / (filled + b)
    return np.exp(-theta * distance)


def multilayer_graph(levels: list[ndarray], theta: float) -> ndarray:
    nodes, depth = np.concatenate(levels), np.repeat(np.arange(len(levels)), [len(level) for level in levels])
    weights = np.zeros((len(nodes), len(nodes)))
    for index, level in enumerate(levels):
        linked = (depth == index) | (depth == index + 1)
        weights[np.ix_(depth == index, linked)] = chi_square_affinity(level, nodes[linked], theta)
    return weights


def simrank(weights: ndarray, decay: float = 0.8, iterations: int = 3) -> ndarray:
    step, scores = weights / np.maximum(weights.sum(1, keepdims=True), 1e-300), np.zeros(weights.shape)
    for _ in range(iterations):
        scores = decay * step @ (scores + np.eye(len(step))) @ step.T
    return scores


def best_matches(scores: ndarray) -> ndarray:
    half = len(scores) // 2
    across = (scores / np.maximum.outer(scores.diagonal(), scores.diagonal()).clip(1e-300))[:half, half:]
    return np.stack([across.max(1), across.max(0)])


def _single_image(image: ndarray, weights: tuple[float, ...] | str) -> ndarray:
    if not isinstance(weights, str):
        return sism(image, weights)
    return resize(csi_fuse(np.stack([resize(one, (64, 64)) for one in single_image_maps(image)]))[0], image.shape[:2])


def _histograms(vectors: list[ndarray], pyramids: list[list[ndarray]], exemplars: int, words: int) -> list[ndarray]:
    """-> each image's (nodes, words) histograms, level after level."""
    codebook = kmeans(sample_patches(np.stack(vectors[:exemplars]), 10 * words), words)
    counts = [np.concatenate(word_histograms(own, codebook, levels)) for own, levels in zip(vectors, pyramids)]
    return [count / count.sum(1, keepdims=True) for count in counts]


def find(
    images: list[ndarray],
    votes: ndarray,
    shares: ndarray,
    *,
    partners: int = 3,
    regions: tuple[int, ...] = (1, 40, 100, 200),
    level: int = 1,
    words: int = 100,
    patch_words: int = 100,
    patch_sizes: tuple[int, ...] = (3, 5),
    theta: float = 3.5,
    decay: float = 0.8,
    iterations: int = 3,
    sism_weights: tuple[float, ...] | str = (1 / 3, 1 / 3, 1 / 3),
    betas: tuple[float, ...] = (0.4, 0.3, 0.3),
    gamma: float = 1.5,
) -> tuple[list[ndarray], list[float]]:
    """Working images, of which the first K are exemplars, (N, K) votes and (K,) shares -> maps and presence."""
    sizes, exemplars = regions[level:], len(shares)
    pyramids = [region_pyramid(rgb_to_lab(image), sizes) for image in images]
    singles = [
        stretch(region_means(_single_image(image, sism_weights)[..., None], levels[0])[:, 0], 1e-3)
        for image, levels in zip(images, pyramids)
    ]
    colour = np.array(_histograms([colour_vectors(image) for image in images], pyramids, exemplars, words))
    by_side = [
        _histograms([patches(one, side) for one in images], pyramids, exemplars, patch_words) for side in patch_sizes
    ]
    texture = np.concatenate(by_side, 2) / len(patch_sizes)

    def match(first: int, second: int) -> ndarray:
        """-> (image, descriptor, region)."""
        matches = []
        for nodes in colour, texture:
            levels = [np.concatenate(part) for part in np.split(nodes[[first, second]], np.cumsum(sizes)[:-1], 1)]
            scores = simrank(multilayer_graph(levels, theta), decay, iterations)
            matches.append(best_matches(scores[: 2 * sizes[0], : 2 * sizes[0]]))
        return np.stack(matches, 1)

    if len(images) == 2:
        matches = list(match(0, 1))
    else:
        signatures = np.sqrt(np.einsum("nr,nrk->nk", singles, colour[:, : sizes[0]]))
        signatures /= np.maximum(np.linalg.norm(signatures, axis=1, keepdims=True), 1e-12)
        votes = votes * (1 - np.eye(*votes.shape))
        votes = votes * (votes > 0.02 * votes.max(1, keepdims=True))
        unlikeness = -2.0 * (votes > 0) - signatures @ signatures[:exemplars].T
        chosen = unlikeness.argsort(1, kind="stable")[:, : min(partners, exemplars - 1)]
        matches = [
            np.average([match(index, other)[0] for other in others], 0, votes[index, others] + 1e-300)
            for index, others in enumerate(chosen)
        ]

    maps, presence = [], []
    for single, both, levels in zip(singles, matches, pyramids):
        multi = (both - both.min(1, keepdims=True)) / np.maximum(np.ptp(both, axis=1, keepdims=True), 0.05)
        saliency = stretch(np.dot(betas, [single, *multi]), 1e-3) ** gamma
        maps.append(saliency[levels[0]])
        odds = (saliency @ both.mean(0) / max(saliency.sum(), 1e-6) / 0.28) ** 4
        presence.append(odds / (1 + odds))
    return maps, presence
