"""Salient regions and crops."""

import numpy as np
from numpy import ndarray
from scipy.interpolate import RegularGridInterpolator

from cosal_torch.reference.csi import components, salient_points
from cosal_torch.reference.image import resize, stretch


def salient_regions(saliency: ndarray, min_share: float = 0.002) -> list[ndarray]:
    """-> the (n, 2) x and y of each region's pixels, largest first."""
    regions = sorted(components(salient_points(stretch(saliency))), key=len, reverse=True)
    return [region[:, ::-1] for region in regions if len(region) >= min_share * saliency.size]


def best_crop(saliency: ndarray, aspect: float, scale: float = 1.0) -> tuple[ndarray, ndarray]:
    """-> the xyxy window and the xy focal point."""
    height, width = saliency.shape
    wide, tall = np.minimum([height * aspect / width, width / aspect / height], 1) * scale
    mass = stretch(resize(saliency, (64, 64))) ** 2
    mass /= max(mass.sum(), 1e-6)
    focus = 0.5 + np.stack([mass.sum(0), mass.sum(1)]) @ (np.arange(64) - 31.5) / 64

    summed = np.pad(mass.cumsum(0).cumsum(1), (1, 0))
    up_to = RegularGridInterpolator([np.linspace(0, 1, 65)] * 2, summed, bounds_error=False, fill_value=None)
    left, top = np.meshgrid(np.linspace(0, 1 - wide, 65), np.linspace(0, 1 - tall, 65))
    right, bottom = left + wide, top + tall
    held = up_to((bottom, right)) - up_to((top, right)) - up_to((bottom, left)) + up_to((top, left))
    best = (held - 0.05 * (np.abs(left + wide / 2 - focus[0]) + np.abs(top + tall / 2 - focus[1]))).argmax()
    window = np.array([edge.flat[best] for edge in (left, top, right, bottom)])
    inside = np.clip(window[2] * 64 - np.arange(64), 0, 1) - np.clip(window[0] * 64 - np.arange(64), 0, 1)
    rows = mass @ inside
    gaps = np.concatenate([[-1], np.flatnonzero(rows <= 0.08 * rows.max()), [64]])
    first, last = (gaps[gaps < rows.argmax()].max() + 1) / 64, gaps[gaps > rows.argmax()].min() / 64
    if last - first > tall:
        window[1::2] -= max(window[1] - max(first - 0.03 * (last - first), 0), 0)
    return window * np.array([width, height, width, height]), focus * np.array([width, height])
