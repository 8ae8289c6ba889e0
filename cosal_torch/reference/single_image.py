"""The single-image maps: (H, W, 3) uint8 -> (H, W)."""

import numpy as np
from numpy import ndarray
from scipy import ndimage

from cosal_torch.reference.image import gaussian_blur, resize, rgb_to_lab, stretch


def opponent_channels(rgb: ndarray) -> ndarray:
    intensity = rgb.mean(2)
    r, g, b = np.moveaxis(rgb, 2, 0) / (intensity + 0.2)
    red, green, blue, yellow = np.maximum(
        [r - (g + b) / 2, g - (r + b) / 2, b - (r + g) / 2, (r + g) / 2 - np.abs(r - g) / 2 - b], 0
    )
    return np.dstack([intensity, red - green, blue - yellow])


def gabor_energy(intensity: ndarray) -> ndarray:
    y, x = np.mgrid[-4:5, -4:5]
    energies = []
    for angle in np.arange(4) * np.pi / 4:
        kernel = np.exp(-(x**2 + y**2) / (2 * 2.3**2) + 2j * np.pi / 7 * (x * np.cos(angle) + y * np.sin(angle)))
        energies.append(np.abs(ndimage.correlate(intensity, kernel - kernel.mean(), mode="mirror")))
    return np.dstack(energies)


def promote_peaks(feature: ndarray) -> ndarray:
    feature = stretch(feature, 1e-4)
    peaks = feature[(feature >= ndimage.maximum_filter(feature, 3) - 1e-5) & (feature > 0.03) & (feature < 0.999)]
    return feature * (1 - (peaks.mean() if peaks.size else 0)) ** 2


def centre_surround(pyramid: list[ndarray]) -> ndarray:
    contrasts = (np.abs(pyramid[c] - resize(pyramid[c + gap], pyramid[c].shape)) for c in range(3) for gap in (3, 4))
    return np.sum([resize(promote_peaks(contrast), (32, 32)) for contrast in contrasts], 0)


def conspicuity_maps(image: ndarray) -> ndarray:
    """-> (3, 32, 32)."""
    levels = [opponent_channels(resize(image / 255, (128, 128)))]
    for side in 64, 32, 16, 8, 4, 2:
        levels.append(gaussian_blur(levels[-1], 1.0, (side, side)))
    levels = [np.dstack([level, gabor_energy(level[..., 0])]) for level in levels]
    intensity, red_green, blue_yellow, *angles = (
        centre_surround([level[..., c] for level in levels]) for c in range(7)
    )
    return np.stack([intensity, red_green + blue_yellow, np.sum([promote_peaks(angle) for angle in angles], 0)])


def itti(image: ndarray) -> ndarray:
    combined = np.sum([promote_peaks(feature) for feature in conspicuity_maps(image)], 0)
    return stretch(resize(gaussian_blur(combined, 0.7), image.shape[:2]))


def frequency_tuned(image: ndarray) -> ndarray:
    lab = rgb_to_lab(image)
    return stretch(np.linalg.norm(gaussian_blur(lab, 1.5) - lab.mean((0, 1)), axis=2), 1e-2)


def spectral_residual(image: ndarray) -> ndarray:
    grey = image.mean(2) / 255
    spectrum = np.fft.fft2(np.pad(resize(grey - grey.min(), (64, 64)), 8, "reflect"))
    trend = ndimage.uniform_filter(np.log(np.abs(spectrum) + 1e-2), 3, mode="wrap")
    power = np.abs(np.fft.ifft2(spectrum / np.exp(trend), norm="ortho")[8:-8, 8:-8]) ** 2
    return stretch(resize(gaussian_blur(power, 3.0), image.shape[:2]))


def single_image_maps(image: ndarray) -> ndarray:
    return np.stack([itti(image), frequency_tuned(image), spectral_residual(image)])


def sism(image: ndarray, weights: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)) -> ndarray:
    return stretch(np.tensordot(weights, single_image_maps(image), 1))
