"""Soft edges for a cut-out, with the background's colour taken out of them.

A pixel on the rim is a mix of the object's colour nearby and the background's. Its place between the two is its alpha.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.functional.masks.morphology import dilate, erode

_CELLS = 640  # along the longer side of the grid on which the nearby colours are found
_RIM_CELLS = 3  # on each side of the outline, which may itself be a cell away from the middle of a soft edge
_REACH = 7  # cells over which colours are averaged, twice
_THIN_WEIGHT = 1e-3  # of rim pixels, which stand in where a thin part has no inside
_NOISE = 8.0**2  # squared levels; colours that differ by less say nothing of alpha
_STRAY_DOUBT = 4.0  # a colour that lies off the line between the two, as a dark edge does, is no mix of them


def _box_sums(planes: Tensor, side: int) -> Tensor:
    """Sums of windows, which on the CPU are several times faster than pooling."""
    return F.pad(planes, (side // 2,) * 4).unfold(1, side, 1).sum(3).unfold(2, side, 1).sum(3)


def _nearby_colours(colours: Tensor, side: Tensor, trust: Tensor | float = 1.0) -> Tensor:
    """(3, h, w) levels and one (h, w) side of an outline -> (4, h, w): its local mean colour, and their variance."""
    weights = (erode(side, _RIM_CELLS) + _THIN_WEIGHT * side) * trust
    moments = torch.cat([colours, colours.square().sum(0, keepdim=True), torch.ones_like(colours[:1])]) * weights
    moments = _box_sums(_box_sums(moments, _REACH), _REACH)
    mean, mean_square = (moments[:4] / moments[4].clamp(min=1e-12)).split(3)
    return torch.cat([mean, (mean_square - mean.square().sum(0)).relu()])


def _sample(planes: Tensor, y: Tensor, x: Tensor, step: int) -> Tensor:
    """(C, h, w) planes of every `step`th pixel -> (C, N), bilinearly at the pixels (y, x)."""
    grid = torch.stack([(2 * x / step + 1) / planes.shape[2] - 1, (2 * y / step + 1) / planes.shape[1] - 1], 1)
    return F.grid_sample(planes[None], grid[None, None], padding_mode="border", align_corners=False)[0, :, 0]


def _coverage(mask: Tensor, y: Tensor, x: Tensor, radius: int) -> Tensor:
    """(N,): the mask's share of nine places round each pixel, with the middle ones counting most."""
    steps, weights = torch.arange(-1, 2, device=y.device) * radius, y.new_tensor([1, 2, 1]) / 4
    rows, columns = (y[:, None] + steps).clamp(0, len(mask) - 1), (x[:, None] + steps).clamp(0, mask.shape[1] - 1)
    return (mask[rows[:, :, None], columns[:, None]] * weights * weights[:, None]).sum((1, 2))


def _moved_towards(colours: Tensor, goals: Tensor, change: Tensor) -> Tensor:
    """(3, N) colours, after as much of `change` as leads to their goals. The rest would make up a hue of its own."""
    way = goals - colours
    return colours + way * ((change * way).sum(0) / way.square().sum(0).clamp(min=1)).clamp(0, 1)


def cut_out(image: Tensor, mask: Tensor) -> Tensor:
    """A (3, H, W) uint8 image and its (H, W) bool mask -> (4, H, W) RGBA. Alpha is over a half just where the mask is.

    What is cut away does not linger under the transparency.
    """
    step = max(1, round(max(mask.shape) / _CELLS))
    cells, colours = mask[::step, ::step].contiguous(), image[:, ::step, ::step].float()
    rim = dilate(cells, _RIM_CELLS) & ~erode(cells, _RIM_CELLS)
    rim = rim.repeat_interleave(step, 1).repeat_interleave(step, 0)[: mask.shape[0], : mask.shape[1]]
    y, x = rim.nonzero().unbind(1)
    behind = _nearby_colours(colours, ~cells)
    unlike_background = (colours - behind[:3]).square().sum(0) + _NOISE  # the mask takes some in, round thin parts
    nearby = torch.cat([_nearby_colours(colours, cells, unlike_background), behind])
    front, front_variance, back, back_variance = _sample(nearby, y, x, step).split([3, 1, 3, 1])

    seen, contrast = image[:, y, x].float(), front - back
    along, span = ((seen - back) * contrast).sum(0), contrast.square().sum(0)
    stray = ((seen - back).square().sum(0) - along.square() / span.clamp(min=1)).relu()
    doubt = _NOISE + (front_variance + back_variance)[0] + _STRAY_DOUBT * stray
    coverage = _coverage(mask, y, x, max(1, step // 2))
    share = ((along + doubt * coverage) / (span + doubt)).clamp(0, 1)
    # Away from the outline, a colour that happens to suit the other side is not a mix.
    nearness = _coverage(mask, y, x, step + 1)
    alpha = share.clamp((2 * nearness - 1).relu() ** 4, 4 * nearness).clamp(max=1)
    alpha = round_to_uint8(torch.where(mask[y, x], alpha.clamp(min=0.51), alpha.clamp(max=0.49)), 255)

    filled = mask.view(torch.uint8)
    rgba = torch.cat([image * filled, filled[None] * 255])
    rgba[:3, y, x] = round_to_uint8(_moved_towards(seen, front, (1 - share) * contrast)) * (alpha > 0)
    rgba[3, y, x] = alpha
    return rgba
