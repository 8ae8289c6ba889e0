"""Colour spaces and filters. The first two axes are height and width."""

import numpy as np
from numpy import ndarray

_RGB_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_D65 = np.array([0.95047, 1.0, 1.08883])


def round_to_uint8(levels: ndarray) -> ndarray:
    return np.clip(levels + 0.501, 0, 255).astype(np.uint8)


def rgb_to_lab(image: ndarray) -> ndarray:
    rgb = image / 255
    xyz = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92) @ _RGB_TO_XYZ.T / _D65
    x, y, z = np.moveaxis(np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116), 2, 0)
    return np.dstack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def colour_vectors(image: ndarray) -> ndarray:
    luma = image @ np.array([0.299, 0.587, 0.114])
    ycbcr = np.dstack([luma, (image[..., 2] - luma) * 0.564 + 127.5, (image[..., 0] - luma) * 0.713 + 127.5])
    lab = rgb_to_lab(image) * np.array([2.55, 1, 1]) + np.array([0, 128, 128])
    return np.dstack([image, round_to_uint8(lab), round_to_uint8(ycbcr)])


def _filter(planes: ndarray, size: tuple[int, ...], sigma: float | None) -> ndarray:
    """Resample each axis with a Gaussian, or else with a triangle that widens when shrinking."""
    for axis, target in enumerate(size):
        step = planes.shape[axis] / target
        offsets = np.abs(np.arange(planes.shape[axis]) + 0.5 - (np.arange(target)[:, None] + 0.5) * step)
        if sigma is None:
            weights = np.maximum(1 - offsets / max(step, 1), 0)
        else:
            weights = np.exp(-0.5 * (offsets / sigma) ** 2) * (offsets <= 4 * sigma)
        planes = np.moveaxis(np.tensordot(weights / weights.sum(1, keepdims=True), planes, (1, axis)), 0, axis)
    return planes


def resize(planes: ndarray, size: tuple[int, ...]) -> ndarray:
    return planes if planes.shape[:2] == size else _filter(planes, size, None)


def resize_image(image: ndarray, side: int) -> ndarray:
    return round_to_uint8(resize(image, (side, side)))


def gaussian_blur(planes: ndarray, sigma: float, size: tuple[int, ...] | None = None) -> ndarray:
    return _filter(planes, size or planes.shape[:2], sigma)


def stretch(values: ndarray, flat: float = 1e-5) -> ndarray:
    return (values - values.min()) / np.ptp(values) if np.ptp(values) > flat else np.zeros(values.shape)


def guided_filter(saliency: ndarray, image: ndarray, original: ndarray, sigma: float, ridge: float) -> ndarray:
    def local_mean(planes: ndarray) -> ndarray:
        return gaussian_blur(planes, sigma, tuple((length + 1) // 2 for length in saliency.shape))

    colours = image / 255
    mean, level = local_mean(colours), local_mean(saliency)
    covariance = local_mean(colours[..., None] * colours[..., None, :]) - mean[..., None] * mean[..., None, :]
    joint = local_mean(colours * saliency[..., None]) - mean * level[..., None]
    slopes = np.linalg.solve(covariance + ridge * np.eye(3), joint[..., None])[..., 0]
    offset, size = level - (slopes * mean).sum(2), original.shape[:2]
    return np.clip((resize(slopes, size) * original / 255).sum(2) + resize(offset, size), 0, 1)
