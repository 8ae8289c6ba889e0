"""The colour guided filter (He, Sun and Tang, PAMI 2013), which also carries a map to another resolution."""

import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_float
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.linalg import invert_symmetric


def guided_filter(
    maps: Tensor, images: Tensor, originals: Tensor | None = None, sigma: float = 1.5, ridge: float = 1e-3
) -> Tensor:
    """Redraw (B, h, w) maps, in each neighbourhood, as a linear function of the colours of (B, 3, h, w) images.

    Given (B, 3, H, W) `originals`, the functions are applied to those, and the result has their size and edges.
    """
    colours, values = to_float(images) - 0.5, maps[:, None].float()
    coarse = ((maps.shape[1] + 1) // 2, (maps.shape[2] + 1) // 2)
    products = torch.cat([colours, values, colours * values, colours * colours, colours * colours.roll(-1, 1)], 1)
    mean, level, joint, squares, crossed = gaussian_blur(products, sigma, coarse).split([3, 1, 3, 3, 3], 1)
    rr, gg, bb = (squares - mean * mean + ridge).unbind(1)
    rg, gb, br = (crossed - mean * mean.roll(-1, 1)).unbind(1)
    precision, _ = invert_symmetric(torch.stack([rr, rg, br, rg, gg, gb, br, gb, bb], 1).unflatten(1, (3, 3)), 1)
    slopes = (precision * (joint - mean * level)[:, None]).sum(2)
    offset = level - (slopes * (mean + 0.5)).sum(1, keepdim=True)

    originals = images if originals is None else originals
    size = (originals.shape[2], originals.shape[3])
    result = resize(offset, size)
    for slope, channel in zip(slopes.split(1, 1), originals.split(1, 1)):  # a channel at a time: photos are large
        result.addcmul_(resize(slope, size), to_float(channel))
    return result[:, 0].clamp_(0, 1)
