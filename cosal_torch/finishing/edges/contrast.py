"""Whether colour alone can tell an object from what is round it, as on a studio backdrop."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import gaussian_blur
from cosal_torch.functional.masks.morphology import dilate, erode

_CELL = 4  # working pixels
_MIXED_REACH = 10  # working pixels from the outline, within which fur mixes the two sides' colours
_THIN_WEIGHT = 0.03  # of the object's mixed pixels, which are all that a thin one has
_NEARBY = 3.0  # cells
_FAR_WEIGHT = _NOISE = 1e-3
_CLEAR = 8.0  # the squared distance between the two sides' colours, over their variances
_NEARLY_ALL = 0.85  # of the outline


def stands_out(images: Tensor, masks: Tensor) -> Tensor:
    """(B, 3, s, s) uint8 images and their (B, s, s) masks -> (B, 1, 1) bool."""
    sides = [erode(masks, _MIXED_REACH) + _THIN_WEIGHT * masks, ~dilate(masks, _MIXED_REACH), masks & ~erode(masks)]
    weights, outline = F.avg_pool2d(torch.stack(sides, 1), _CELL).split(2, 1)
    colours = F.avg_pool2d(images / 255, _CELL)
    moments = torch.cat([colours, colours.square().sum(1, keepdim=True), torch.ones_like(outline)], 1)
    sums = gaussian_blur(weights.square()[:, :, None] * moments[:, None], _NEARBY)
    sums = sums + _FAR_WEIGHT * sums.mean((3, 4), keepdim=True)
    means, squares = (sums[:, :, :4] / sums[:, :, 4:].clamp(min=1e-9)).split(3, 2)
    variance = (squares[:, :, 0] - means.square().sum(2)).sum(1)
    is_clear = means.diff(dim=1)[:, 0].square().sum(1) > _CLEAR * (variance + _NOISE)
    return (outline[:, 0] * (is_clear.float() - _NEARLY_ALL)).sum((1, 2), keepdim=True) > 0
