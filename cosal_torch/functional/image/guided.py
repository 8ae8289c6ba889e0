"""The colour guided filter (He, Sun and Tang, PAMI 2013), which also carries a map to another resolution."""

from functools import partial

import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_float
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.linalg import solve_symmetric
from cosal_torch.runtime.chunks import in_cached_blocks


def _local_moments(maps: Tensor, images: Tensor, sigma: float) -> Tensor:
    colours, values = to_float(images) - 0.5, maps[:, None].float()
    products = torch.cat([colours, values, colours * values, colours * colours, colours * colours.roll(-1, 1)], 1)
    return gaussian_blur(products, sigma, ((maps.shape[1] + 1) // 2, (maps.shape[2] + 1) // 2))


def colour_rules(maps: Tensor, images: Tensor, sigma: float = 1.5, ridge: float = 1e-3) -> Tensor:
    """Fit (B, h, w) maps, in each neighbourhood, as a linear function of the colours of (B, 3, h, w) images.

    Returns (B, 4, h / 2, w / 2): a slope for each colour on a scale of 0 to 1, then a constant.
    """
    moments = in_cached_blocks(partial(_local_moments, sigma=sigma), [maps, images], images.shape[1:].numel())
    mean, level, joint, squares, crossed = moments.split([3, 1, 3, 3, 3], 1)
    rr, gg, bb = (squares - mean * mean + ridge).unbind(1)
    rg, gb, br = (crossed - mean * mean.roll(-1, 1)).unbind(1)
    slopes = solve_symmetric((rr, gg, bb, rg, gb, br), (joint - mean * level).unbind(1))
    return torch.cat([slopes, level - (slopes * (mean + 0.5)).sum(1, keepdim=True)], 1)


def guided_filter(
    maps: Tensor, images: Tensor, originals: Tensor | None = None, sigma: float = 1.5, ridge: float = 1e-3
) -> Tensor:
    """Redraw (B, h, w) maps by their `colour_rules` on (B, 3, h, w) images.

    Given (B, 3, H, W) `originals`, the rules are applied to those, and the result has their size and edges.
    """
    return apply_colour_rules(colour_rules(maps, images, sigma, ridge), images if originals is None else originals)


def apply_colour_rules(rules: Tensor, images: Tensor) -> Tensor:
    """`colour_rules` and (B, 3, H, W) images of any size -> (B, H, W) in [0, 1]."""
    *slopes, offset = rules.split(1, 1)
    size = (images.shape[2], images.shape[3])
    result = resize(offset, size)
    result = result.clone() if result is offset else result
    for slope, channel in zip(slopes, images.split(1, 1)):  # a channel at a time: photos are large
        result.addcmul_(resize(slope, size), to_float(channel))
    return result[:, 0].clamp_(0, 1)
