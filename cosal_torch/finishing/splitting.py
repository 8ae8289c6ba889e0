"""Which object each pixel of a working mask is on, by the instance splitter's boxes."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.models.instance_splitter import SIDE, STRIDE, WEIGHTS_FILE, InstanceSplitter
from cosal_torch.runtime.networks import load_network
from cosal_torch.runtime.precision import in_float32

_GREATEST_SIDE = 2 * SIDE  # for tiled images, whose objects are small
_LEAST_COVERAGE = 0.25  # of a cell, for it to vote
_SAME_BOX = 0.4  # IoU
_LEAST_FILL = 0.12  # of a box, that the cells which chose it must cover
_MOST_OBJECTS = 2000


class Split(NamedTuple):
    ids: Tensor
    """(s, s): each cell's object, counted from one, or zero."""
    qualities: Tensor
    """For each object, the predicted IoU of its box."""


@cache
def _splitter() -> InstanceSplitter:
    with torch.inference_mode(False):
        return load_network(InstanceSplitter, WEIGHTS_FILE)


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)


def _overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """IoU, broadcast."""
    shared = _areas(torch.cat([boxes[..., :2].maximum(others[..., :2]), boxes[..., 2:].minimum(others[..., 2:])], -1))
    return shared / (_areas(boxes) + _areas(others) - shared)


def _modes(boxes: Tensor, weights: Tensor) -> Tensor:
    """The (N, 4) cells' boxes -> (K, 4): from the surest cell on, the mean of those that agree with it."""
    modes = []
    while len(boxes) and len(modes) < _MOST_OBJECTS:
        agrees = _overlaps(boxes, boxes[weights.argmax()]) > _SAME_BOX
        modes.append(weights[agrees] @ boxes[agrees] / weights[agrees].sum())
        boxes, weights = boxes[~agrees], weights[~agrees]
    return torch.stack(modes)


@in_float32
def split_objects(image: Tensor, saliency: Tensor, mask: Tensor) -> Split:
    """A (3, S, S) uint8 working image, its (S, S) map, and a bool mask of any size that is not empty. On the CPU."""
    side = _GREATEST_SIDE if image.shape[1] > 1.5 * SIDE else SIDE
    saliency, shares = (resize(one[None, None].cpu().float(), (side, side))[0] for one in (saliency, mask))
    maps = (shares + saliency * (shares > 0)) / 2
    boxes, quality = (field[0] for field in _splitter()(resize_images(image[None].cpu(), side), maps))
    coverage = resize(shares[None], (side // STRIDE,) * 2)[0, 0]
    is_voter = coverage >= min(_LEAST_COVERAGE, float(coverage.max()))
    boxes, quality, coverage = boxes[is_voter], quality[is_voter].sigmoid(), coverage[is_voter]

    modes = _modes(boxes, quality * coverage)
    overlaps = _overlaps(boxes[:, None], modes)
    fills = torch.bincount(overlaps.argmax(1), coverage, len(modes)) / _areas(modes)
    is_kept = fills >= min(_LEAST_FILL, float(fills.max()))  # cells between two objects predict a box between them
    fits, chosen = overlaps[:, is_kept].max(1)
    ids = torch.zeros(is_voter.shape, dtype=torch.int32).masked_scatter(is_voter, ((chosen + 1) * (fits > 0)).int())
    totals, counts = (torch.bincount(chosen, one, int(is_kept.sum())) for one in (quality * coverage, coverage))
    return Split(ids, totals / counts.clamp(min=1e-6))
