"""Superpixels, and the pyramid merged from them."""

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from cosal_torch.reference.image import round_to_uint8


def region_sums(planes: ndarray, labels: ndarray) -> ndarray:
    """(H, W, C) -> (regions, C)."""
    return np.stack([np.bincount(labels.ravel(), plane.ravel()) for plane in np.moveaxis(planes, 2, 0)], 1)


def region_means(planes: ndarray, labels: ndarray) -> ndarray:
    return region_sums(planes, labels) / np.bincount(labels.ravel())[:, None]


def neighbouring(planes: ndarray) -> tuple[ndarray, ndarray]:
    """The two ends of every edge between 4-neighbours: those across, then those down."""
    tail = planes.shape[2:]
    ends = (planes[:, :-1], planes[:-1]), (planes[:, 1:], planes[1:])
    first, second = (np.concatenate([part.reshape(-1, *tail) for part in parts]) for parts in ends)
    return first, second


def whole_colours(lab: ndarray) -> ndarray:
    return round_to_uint8(lab + np.array([0, 128, 128]))


def _pixel_features(lab: ndarray) -> ndarray:
    return np.dstack([whole_colours(lab), *np.indices(lab.shape[:2])]).astype(float)


def superpixels(lab: ndarray, grid: int = 16, compactness: float = 12.0, iterations: int = 4) -> ndarray:
    tall, wide = lab.shape[0] // grid, lab.shape[1] // grid
    features, (y, x) = _pixel_features(lab), np.indices(lab.shape[:2])
    weights = np.repeat([1, max(1, round(compactness**2 / (tall * wide)))], [3, 2])
    rows, columns = (np.clip(cell + np.arange(-1, 2)[:, None, None], 0, grid - 1) for cell in (y // tall, x // wide))
    candidates = (rows[:, None] * grid + columns).reshape(9, *y.shape)
    labels = candidates[4]
    for _ in range(iterations):
        centres = np.floor(region_means(features, labels) + 0.5)
        choice = ((features - centres[candidates]) ** 2 @ weights).argmin(0)
        choice[tall // 2 :: tall, wide // 2 :: wide] = 4
        labels = np.take_along_axis(candidates, choice[None], 0)[0]
    return labels


def merge_regions(lab: ndarray, labels: ndarray, count: int) -> ndarray:
    """Take the cheapest of the regions' proposals to join a neighbour, until `count` are left."""
    area, scale = np.bincount(labels.ravel()), np.repeat([4, 128 / max(labels.shape)], [3, 2])
    index = np.arange(len(area))
    means = np.floor(region_means(_pixel_features(lab), labels) * scale + 0.501)
    touching = np.zeros((len(area), len(area)), bool)
    touching[neighbouring(labels)] = True
    ward = (cdist(means, means, "sqeuclidean") + 1) / (1 / area[:, None] + 1 / area)
    cost = np.where((touching | touching.T) & (index[:, None] != index), ward, np.inf)
    target = cost.argmin(1)
    repeated = (target[target] == index) & (index < target)
    taken = np.where(repeated, np.inf, cost.min(1)).argsort(kind="stable")[: len(area) - count]
    _, tree = connected_components(coo_array((np.ones(len(taken)), (taken, target[taken])), cost.shape), directed=False)
    return tree[np.setdiff1d(index, taken)].argsort()[tree][labels]  # numbered in the order of their roots


def region_pyramid(lab: ndarray, sizes: tuple[int, ...] = (1, 40, 100, 200)) -> list[ndarray]:
    """-> (H, W) labels for each size."""
    labels, levels = superpixels(lab), []
    for size in reversed(sizes):
        rounds = int(np.ceil(np.log(size / (labels.max() + 1)) / np.log(0.7))) if size > 1 else 0
        for remaining in range(rounds, 0, -1):
            count = labels.max() + 1
            labels = merge_regions(lab, labels, round(count * (size / count) ** (1 / remaining)))
        levels.append(labels * (size > 1))
    return levels[::-1]
