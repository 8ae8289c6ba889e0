"""Hu et al.'s Composite Saliency Indicator."""

import numpy as np
from numpy import ndarray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.stats import entropy

from cosal_torch.reference.image import resize, round_to_uint8, stretch
from cosal_torch.reference.single_image import conspicuity_maps

UNIFORM, REFERENCE, RELATED, UNRELATED = range(4)


def salient_points(saliency: ndarray) -> ndarray:
    levels = round_to_uint8(saliency * 255)
    values, counts = np.unique(levels, return_counts=True)
    if len(values) == 1:
        return np.zeros(levels.shape, bool)
    below = np.tri(len(values) - 1, len(values))
    return (
        levels > values[np.round(entropy(counts * below, axis=1) + entropy(counts * (1 - below), axis=1), 9).argmax()]
    )


def components(points: ndarray) -> list[ndarray]:
    """The (n, 2) y and x of each 8-connected component."""
    labels, _ = ndimage.label(points, np.ones((3, 3)))
    return [np.stack(where, 1) for where in ndimage.value_indices(labels, ignore_value=0).values()]


def hull_area(points: ndarray, per_component: bool = False) -> float:
    sets = components(points) if per_component else [np.argwhere(points)]
    return sum(ConvexHull(one).volume for one in sets if len(one) > 2 and np.linalg.matrix_rank(one - one[0]) == 2)


def saliency_density(saliency: ndarray, points: ndarray) -> float:
    values, salient = (
        np.lib.stride_tricks.sliding_window_view(np.pad(one, 1), (3, 3))[points] for one in (saliency, points)
    )
    differences = (np.abs(values - values[:, 1:2, 1:2]) * salient).sum((1, 2))
    return (differences / np.maximum(salient.sum((1, 2)) - 1, 1)).sum() / max(points.sum(), 1)


def projection_distance(first: ndarray, second: ndarray) -> float:
    return np.sqrt(np.mean(np.concatenate([(first - second).mean(1), (first - second).mean(0)]) ** 2))


def csi_fuse(
    maps: ndarray, related_within: float = 0.2, uniform_from: float = 0.8, per_component: bool = False
) -> tuple[ndarray, ndarray, ndarray]:
    """(M, H, W) -> the fused map, and each one's class and weight."""
    maps = np.stack([stretch(one) for one in maps])
    points = np.stack([salient_points(one) for one in maps])
    areas = np.array([hull_area(one, per_component) for one in points])
    densities = np.array([saliency_density(*pair) for pair in zip(maps, points)])
    uniform = (areas >= uniform_from * maps[0].size) | ~points.any((1, 2))
    reference = np.where(uniform, np.inf, areas).argmin()
    classes = np.where([projection_distance(one, maps[reference]) < related_within for one in maps], RELATED, UNRELATED)
    classes[reference] = REFERENCE
    classes[uniform] = UNIFORM
    weights = np.isin(classes, (REFERENCE, RELATED)) / (np.maximum(areas, 1) * np.maximum(densities, 1 / 255))
    weights = (weights + uniform.all()) / np.linalg.norm(weights + uniform.all())
    return stretch(np.tensordot(weights, maps, 1)), classes, weights


def csi(image: ndarray) -> ndarray:
    return stretch(resize(csi_fuse(conspicuity_maps(image))[0], image.shape[:2]))
