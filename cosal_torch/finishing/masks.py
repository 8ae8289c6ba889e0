"""From a method's working maps to clean working masks."""

import torch
from torch import Tensor

from cosal_torch.functional.masks.cleaning import clean_masks, without_crumbs
from cosal_torch.functional.masks.cut import contrast_weights, cosegment, graph_cut, map_gain, palette_gain
from cosal_torch.methods.interface import MapStyle

_GREY_THRESHOLDS, _ABOVE_GREY = (0.2, 0.6), 1.1
_DOUBTFUL = (0.005, 0.5)  # levels of a map
_EVEN_DOUBT = 0.16  # the doubtful area, against the sure one, at which the threshold is one half
_LEAST_THRESHOLD = 0.015
_CUT_ITERATIONS = 24  # a nearly binary map is close to its cut from the start


def _cut_grey(images: Tensor, maps: Tensor) -> Tensor:
    return cosegment(images, maps, (maps.mean((1, 2)) * _ABOVE_GREY).clamp(*_GREY_THRESHOLDS))


def _threshold_by_doubt(maps: Tensor) -> Tensor:
    """A little doubt round a sure object is clutter that touches it. Much doubt is the rest of the object."""
    possible, sure = ((maps > level).view(torch.uint8).sum((1, 2), dtype=torch.int32) for level in _DOUBTFUL)
    doubt = (possible - sure) / sure.clamp(min=1)
    threshold = (1 / (1 + (doubt / _EVEN_DOUBT) ** 3)).clamp(_LEAST_THRESHOLD, 0.5)
    return threshold.where(sure > 0, 0.5)  # a stranger's dimmed map stays below it


def _cut_regions(images: Tensor, maps: Tensor) -> Tensor:
    threshold = _threshold_by_doubt(maps)
    seeds = maps > threshold[:, None, None]
    gain = map_gain(maps, threshold).add_(palette_gain(images, seeds))
    masks = graph_cut(gain, *contrast_weights(images), _CUT_ITERATIONS)
    is_lost = masks.view(torch.uint8).amax((1, 2), keepdim=True) == 0  # smoothing can erase a tiny object
    return masks | (seeds & is_lost)


def make_masks(images: Tensor, maps: Tensor, style: MapStyle) -> Tensor:
    """(B, 3, S, S) uint8 images and their (B, S, S) maps -> bool. Where a map is zero, as on a frame, is no object."""
    if style is MapStyle.SHARP:  # the edge networks go on from here, in place of rules about colours
        return without_crumbs(maps > 0.5, maps)
    masks = _cut_grey(images, maps) if style is MapStyle.GREY else _cut_regions(images, maps)
    return clean_masks(masks & (maps > 0), maps, images)
