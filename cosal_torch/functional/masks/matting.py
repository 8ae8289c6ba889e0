"""Soft edges for a cut-out, with the background's colour taken out of them.

A pixel on the rim is a mix of the object's colour nearby and the background's. Its place between the two is its alpha.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.masks.morphology import dilate, erode

_CELLS = 640  # along the longer side of the grid on which the nearby colours are found
_RIM_CELLS = 3  # on each side of the outline, which may itself be a cell away from the middle of a soft edge
_REACH = 7  # cells over which colours are averaged, twice
_THIN_WEIGHT = 1e-3  # of rim pixels, which stand in where a thin part has no inside
_NOISE = 8.0**2  # squared levels; colours that differ by less say nothing of alpha
_STRAY_DOUBT = 4.0  # a colour that lies off the line between the two, as a dark edge does, is no mix of them


def _box_sums(planes: Tensor, side: int) -> Tensor:
    """Sums of windows, which on the CPU are several times faster than pooling."""
    return F.pad(planes, (side // 2,) * 4).unfold(2, side, 1).sum(4).unfold(3, side, 1).sum(4)


def _nearby_colours(powers: Tensor, weights: Tensor) -> Tensor:
    """(B, 5, h, w) colours, squared lengths and ones, with (B, h, w) weights -> the local mean and variance."""
    moments = _box_sums(_box_sums(powers * weights[:, None], _REACH), _REACH)
    nearby = moments[:, :4] / moments[:, 4:].clamp(min=1e-12)
    nearby[:, 3].sub_(nearby[:, :3].square().sum(1)).relu_()
    return nearby


def cut_out(images: Tensor, masks: Tensor) -> Tensor:
    """(B, 3, H, W) uint8 images and their (B, H, W) bool masks -> (B, 4, H, W) RGBA, with its channels last in memory.

    Alpha is over a half just where the mask is. What is cut away does not linger under the transparency.
    """
    step = max(1, round(max(masks.shape[1:]) / _CELLS))
    cells = masks[:, ::step, ::step].contiguous()
    colours = images[..., ::step, ::step].to(torch.float32, memory_format=torch.contiguous_format)
    squares = colours.square().sum(1, keepdim=True)
    powers = torch.cat([colours, squares, torch.ones_like(squares)], 1)
    near, deep = dilate(cells, _RIM_CELLS), erode(cells, _RIM_CELLS)

    behind = _nearby_colours(powers, ~near + _THIN_WEIGHT * ~cells)
    unlike_background = (colours - behind[:, :3]).square().sum(1) + _NOISE  # the mask takes some in, round thin parts
    front = _nearby_colours(powers, (deep + _THIN_WEIGHT * cells) * unlike_background)
    nearby = torch.cat([front, behind], 1)
    return ops.blend_rims(images, masks, near ^ deep, nearby, step, _NOISE, _STRAY_DOUBT).permute(0, 3, 1, 2)
