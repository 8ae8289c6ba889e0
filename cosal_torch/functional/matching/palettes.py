"""Histograms of the colours of objects and backgrounds, and what they say of each pixel."""

import torch
from torch import Tensor

from cosal_torch.runtime.constants import vector

_LEVELS = 10
BINS = _LEVELS**3
_FIXED_POINT = 1 << 12  # sums of whole numbers repeat on CUDA
_RARE = 0.002


def colour_bins(lab: Tensor) -> Tensor:
    """(T, 3, ...) Lab -> (T, N) int64. Bins are about ten steps wide, and finest where photos' colours are."""
    widths, firsts = vector(lab, 12.5, 9, 9)[:, None], vector(lab, 0, 4.5, 4)[:, None]
    lightness, redness, yellowness = (lab.flatten(2) / widths + firsts).clamp_(0, _LEVELS - 1).long().unbind(1)
    return (lightness * _LEVELS + redness) * _LEVELS + yellowness


def rgb_bins(images: Tensor) -> Tensor:
    """(T, 3, H, W) uint8 -> (T, H * W) int64, where a coarser grid will do and Lab is not at hand."""
    red, green, blue = (images.flatten(2) >> 5).unbind(1)
    return torch.add((green << 3) | blue, red.long(), alpha=64)


def palettes(bins: Tensor, weights: Tensor) -> Tensor:
    """(T, N) bins and (T, M, N) flags, or weights of at most one, -> (T, M, BINS) shares."""
    whole = (weights * _FIXED_POINT).int() if weights.is_floating_point() else weights.int()
    counts = whole.new_zeros(*weights.shape[:2], BINS).scatter_add_(2, bins[:, None].expand_as(whole), whole)
    return counts / counts.sum(2, keepdim=True).clamp(min=1)


def palette_odds(bins: Tensor, sides: Tensor) -> Tensor:
    """(T, N) bins and (T, 2, BINS) palettes -> (T, N) log odds of the object against the background."""
    objects, backgrounds = (sides + _RARE).log().unbind(1)
    return torch.gather(objects - backgrounds, 1, bins)
