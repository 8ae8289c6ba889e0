"""The colour guided filter (He, Sun and Tang, PAMI 2013), which also carries a map to another resolution."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_float
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.linalg import solve_symmetric
from cosal_torch.ops.tiles import TileAxis
from cosal_torch.runtime.chunks import cached_count, in_cached_blocks
from cosal_torch.runtime.precision import exact_products

_MOST_ROWS = 48  # of a strip. Its product is mostly of zeros, the more so the taller it is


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


def _judged(rules: Iterator[Tensor], images: Tensor) -> Tensor:
    """By the (B, H, W) constant and then each slope, which come one at a time: photos are large."""
    result = next(rules)
    for slope, channel in zip(rules, images.unbind(1)):
        result = result.addcmul(slope, channel.float(), value=1 / 255 if channel.dtype == torch.uint8 else 1)
    return result.clamp_(0, 1)


@exact_products
def _judged_in_strips(rules: Tensor, images: Tensor, rows: int) -> Tensor:
    """A CPU enlarges several times faster by small products, and a strip's planes stay in its cache."""
    height, width = images.shape[2:]
    places = torch.arange(height + -height % rows, device=rules.device).view(-1, rows)
    down = TileAxis.of(places, height, rules.shape[2])
    widened, result = resize(rules, (rules.shape[2], width)), rules.new_empty(images[:, 0].shape)
    for top, cells, weights in zip(range(0, height, rows), down.cells, down.weights):
        enlarged = weights[: height - top] @ widened.index_select(2, cells)
        result[:, top : top + rows] = _judged(iter(enlarged.unbind(1)), images[:, :, top : top + rows])
    return result


def apply_colour_rules(rules: Tensor, images: Tensor) -> Tensor:
    """`colour_rules` and (B, 3, H, W) images of any size -> (B, H, W) in [0, 1]."""
    rules, (count, _, height, width) = rules.roll(1, 1), images.shape
    rows = cached_count(height, count * rules.shape[1] * width, images.device)
    if rows < height and rules.shape[2] < height:
        return _judged_in_strips(rules, images, min(rows, _MOST_ROWS))
    return _judged((resize(plane, (height, width))[:, 0] for plane in rules.split(1, 1)), images)
