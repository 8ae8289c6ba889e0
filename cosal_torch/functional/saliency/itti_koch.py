"""Itti, Koch and Niebur, "A model of saliency-based visual attention for rapid scene analysis", PAMI 1998."""

import math

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import to_float
from cosal_torch.functional.image.filters import gaussian_blur, mirror, resample, resize, stretch
from cosal_torch.runtime.chunks import in_cached_blocks
from cosal_torch.runtime.constants import constant
from cosal_torch.runtime.precision import convolve

_SIDE = 128  # scales 2 to 8 of a 512-pixel image are 128 down to 2 pixels
_MAP_SIZE = (32, 32)


def opponent_channels(images: Tensor) -> Tensor:
    """(B, 3, H, W) -> intensity, red-green and blue-yellow. Hue fades out in the dark, where it is mostly noise."""
    rgb = to_float(images)
    intensity = rgb.mean(1, keepdim=True)
    r, g, b = (rgb / (intensity + 0.2)).unbind(1)
    red_green = (r - (g + b) / 2).relu() - (g - (r + b) / 2).relu()
    blue_yellow = (b - (r + g) / 2).relu() - (torch.minimum(r, g) - b).relu()
    return torch.stack([intensity[:, 0], red_green, blue_yellow], 1)


def _gabor_bank() -> Tensor:
    y, x = torch.meshgrid(torch.arange(-4.0, 5), torch.arange(-4.0, 5), indexing="ij")
    angles = torch.arange(4)[:, None, None] * math.pi / 4
    phase = 2 * math.pi / 7 * (x * angles.cos() + y * angles.sin())
    bank = torch.exp(-(x**2 + y**2) / (2 * 2.3**2)) * torch.cat([phase.cos(), phase.sin()])
    return (bank - bank.mean((1, 2), keepdim=True))[:, None]


def gabor_energy(intensity: Tensor) -> Tensor:
    """(B, 1, H, W) -> (B, 4, H, W) response at 0, 45, 90 and 135 degrees. Borders are mirrored."""
    # Without its offset a flat image is exactly zero, however coarsely the convolution rounds.
    padded = mirror(intensity - intensity[..., :1, :1], 4)
    squares = convolve(padded, constant(_gabor_bank, intensity)).square_()
    return (squares[:, :4] + squares[:, 4:]).sqrt_()


def promote_peaks(maps: Tensor) -> Tensor:
    """Itti's N(.): stretch each (H, W) map, then scale it by (1 - mean of its other local maxima) squared."""
    return ops.promote_peaks(maps.reshape(-1, *maps.shape[-2:])).view(maps.shape)


def _contrast(centre: Tensor, *surrounds: Tensor) -> Tensor:
    size = (centre.shape[2], centre.shape[3])
    near, far = (promote_peaks((centre - resample(surround, size)).abs_()) for surround in surrounds)
    return resample(near.add_(far), _MAP_SIZE)


def centre_surround(pyramid: list[Tensor]) -> Tensor:
    """Seven (B, C, h, w) levels -> (B, C, 32, 32): the sum of each channel's six normalised contrast maps."""
    fine, middle, coarse = (
        in_cached_blocks(_contrast, [centre, *pyramid[level + 3 : level + 5]], centre.shape[1:].numel())
        for level, centre in enumerate(pyramid[:3])
    )
    return fine + middle + coarse


def conspicuity_maps(images: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, 3, 32, 32): the intensity, colour and orientation maps."""
    levels = [opponent_channels(resize(to_float(images), (_SIDE, _SIDE)))]
    for halvings in range(1, 7):
        levels.append(gaussian_blur(levels[-1], 1.0, (_SIDE >> halvings, _SIDE >> halvings)))
    contrast = centre_surround([torch.cat([level, gabor_energy(level[:, :1])], 1) for level in levels])
    return torch.stack([contrast[:, 0], contrast[:, 1] + contrast[:, 2], promote_peaks(contrast[:, 3:]).sum(1)], 1)


def itti(images: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, H, W) in [0, 1]."""
    combined = gaussian_blur(promote_peaks(conspicuity_maps(images)).sum(1, keepdim=True), 0.7)
    return stretch(resize(combined, (images.shape[2], images.shape[3]))[:, 0])
