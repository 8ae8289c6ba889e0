"""Resizing, smoothing and stretching over the last two axes.

At the working sizes, a separable filter is fastest as two small matrix products, which also fold a resize in.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.runtime.constants import constant
from cosal_torch.runtime.precision import exact_products

_STEEPEST_SHRINK = 64  # much beyond this, the weights of an antialiased resize outgrow CUDA's shared memory
_GAUSSIAN_REACH = 4  # sigmas
_ROWS_PER_STRIP = 16


def resize(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear resize of (B, C, H, W), antialiased where it shrinks."""
    if planes.shape[-2:] == size:
        return planes
    if planes.shape[0] == 0:
        return planes.new_empty((*planes.shape[:2], *size))
    height, width = planes.shape[-2:]
    if planes.is_cuda and (height > _STEEPEST_SHRINK * size[0] or width > _STEEPEST_SHRINK * size[1]):
        between = max(size[0], -(-height // _STEEPEST_SHRINK)), max(size[1], -(-width // _STEEPEST_SHRINK))
        return resize(resize(planes, between), size)
    return F.interpolate(planes, size, mode="bilinear", antialias=size[0] < height or size[1] < width)


def gather_grid(planes: Tensor, places: Tensor) -> Tensor:
    """(B, C, H, W) -> (B, C, n, n), at each image's own (B, 2, n) rows and columns."""
    flat = (places[:, 0, :, None] * planes.shape[3] + places[:, 1, None]).flatten(1)
    gathered = planes.flatten(2).gather(2, flat[:, None].expand(-1, planes.shape[1], -1))
    return gathered.unflatten(2, (places.shape[2], places.shape[2]))


def _mirrored_indices(size: int, margin: int) -> Tensor:
    period = 2 * size - 2
    folded = torch.arange(-margin, size + margin) % period
    return torch.minimum(folded, period - folded)


def mirror(planes: Tensor, margin: int) -> Tensor:
    """Pad (B, C, H, W) by reflection about the edge pixels, repeatedly where the margin exceeds the size."""
    if margin < min(planes.shape[2:]):
        return F.pad(planes, (margin,) * 4, mode="reflect")
    rows, columns = (constant(_mirrored_indices, planes, size, margin) for size in planes.shape[2:])
    return planes[:, :, rows[:, None], columns]


def _filter_matrix(source: int, target: int, sigma: float | None) -> Tensor:
    """(target, source) weights that resample an axis: Gaussian, or else a triangle that widens when shrinking."""
    centres = (torch.arange(target, dtype=torch.float64) + 0.5) * source / target - 0.5
    offsets = (torch.arange(source) - centres[:, None]).abs()
    if sigma is None:
        weights = (1 - offsets / max(source / target, 1)).relu()
    else:
        weights = torch.exp(-0.5 * (offsets / sigma) ** 2) * (offsets <= _GAUSSIAN_REACH * sigma)
    return (weights / weights.sum(1, keepdim=True)).float()


@exact_products
def filter_height(planes: Tensor, target: int, sigma: float | None, rows_per_strip: int) -> Tensor:
    """(..., H, W) -> (..., target, W) float32. Each strip of the result reads, and converts, only the rows in reach."""
    weights, step = constant(_filter_matrix, planes, planes.shape[-2], target, sigma), planes.shape[-2] / target
    radius, strips = max(step, 1) if sigma is None else _GAUSSIAN_REACH * sigma, []
    for first in range(0, target, rows_per_strip):
        last = min(first + rows_per_strip, target)
        reach = slice(max(0, math.floor(first * step - radius)), math.ceil(last * step + radius))
        strips.append(weights[first:last, reach] @ planes[..., reach, :].float())
    return strips[0] if len(strips) == 1 else torch.cat(strips, -2)


@exact_products
def _filter(planes: Tensor, size: tuple[int, ...], sigma: float | None) -> Tensor:
    across = constant(_filter_matrix, planes, planes.shape[-1], size[1], sigma).T
    if size[0] > planes.shape[-2]:
        return filter_height(planes @ across, size[0], sigma, size[0])
    # Strips skip most of the matrix's zeros, but on a GPU launches cost more than arithmetic.
    return filter_height(planes, size[0], sigma, _ROWS_PER_STRIP if planes.is_cpu else size[0]) @ across


def resample(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    """`resize` for many small planes, over which CUDA's interpolation would loop in each thread."""
    return planes if planes.shape[-2:] == size else _filter(planes, size, None)


def gaussian_blur(planes: Tensor, sigma: float, size: tuple[int, int] | None = None) -> Tensor:
    """Blur (..., H, W), optionally sampling the result at another size. Weights are renormalised at borders."""
    return _filter(planes, size or (planes.shape[-2], planes.shape[-1]), sigma)


def stretch(maps: Tensor, flat: float = 1e-5, dims: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Spread each map over [0, 1]. One whose range is at most `flat` holds only rounding noise, and becomes zero."""
    shifted = maps - maps.amin(dims, keepdim=True)
    span = shifted.amax(dims, keepdim=True)
    return shifted.div_(torch.where(span > flat, span, torch.inf))
