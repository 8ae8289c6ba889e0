"""Visual words."""

import numpy as np
from numpy import ndarray


def patches(planes: ndarray, side: int) -> ndarray:
    """(H, W, C) -> (H, W, C * side * side)."""
    padded = np.pad(planes, ((side // 2,) * 2, (side // 2,) * 2, (0, 0)), "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1)).reshape(*planes.shape[:2], -1)


def sample_patches(vectors: ndarray, count: int) -> ndarray:
    """(N, H, W, D) -> (count, D), at the points of an R2 sequence, from each image in turn."""
    index = np.arange(count)
    y, x = ((index[:, None] * np.array([0.7548776662466927, 0.5698402909980532]) + 0.5) % 1 * vectors.shape[1:3]).T
    return vectors[index % len(vectors), y.astype(int), x.astype(int)]


def nearest(vectors: ndarray, words: ndarray) -> ndarray:
    words = words.astype(float)
    return ((words**2).sum(1) - 2 * (vectors.astype(float) @ words.T)).argmin(1)


def kmeans(samples: ndarray, count: int, iterations: int = 4) -> ndarray:
    centres = samples[:count].astype(float)
    for _ in range(iterations):
        members = np.eye(count)[nearest(samples, centres)].T
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, np.floor(members @ samples / np.maximum(sizes, 1) + 0.5), centres)
    return centres


def word_histograms(vectors: ndarray, words: ndarray, levels: list[ndarray]) -> list[ndarray]:
    """(H, W, D) vectors -> (regions, K) counts for each labelling."""
    found, count = nearest(vectors.reshape(-1, vectors.shape[2]), words), len(words)
    return [
        np.bincount(labels.ravel() * count + found, minlength=(labels.max() + 1) * count).reshape(-1, count)
        for labels in levels
    ]
