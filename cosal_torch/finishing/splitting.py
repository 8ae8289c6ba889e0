"""Which object each pixel of a working mask is on, by the instance splitter's boxes."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.models.instance_splitter import SIDE, STRIDE, WEIGHTS_FILE, InstanceSplitter, box_areas, box_overlaps
from cosal_torch.ops.runs import Runs
from cosal_torch.runtime.networks import load_network
from cosal_torch.runtime.precision import in_float32

_GREATEST_SIDE = 2 * SIDE  # for tiled images, whose objects are small
_LEAST_COVERAGE = 0.25  # of a cell, for it to vote
_SAME_BOX = 0.3  # IoU
_LEAST_FILL = 0.12  # of a box, that the cells which chose it must cover
_MOST_OBJECTS = 2000
_BRIDGE_REACH = 8  # pixels from each side, so a post may be 6% of the image wide
_LEAST_BRIDGED = 0.012  # of the image. Between smaller pieces, so wide a gap is likelier to part two objects
_PASSES = 3  # cells whose boxes meet no object's are grouped again, so a speck does not stretch another's box


@cache
def _splitter() -> InstanceSplitter:
    with torch.inference_mode(False):
        return load_network(InstanceSplitter, WEIGHTS_FILE)


def _modes(boxes: Tensor, weights: Tensor) -> Tensor:
    """The (N, 4) cells' boxes -> (K, 4): from the surest cell on, the mean of those that agree with it."""
    modes: list[Tensor] = []
    while len(boxes) and len(modes) < _MOST_OBJECTS:
        agrees = box_overlaps(boxes, boxes[weights.argmax()]) > _SAME_BOX
        modes.append(weights[agrees] @ boxes[agrees] / weights[agrees].sum())
        boxes, weights = boxes[~agrees], weights[~agrees]
    return torch.stack(modes)


def _bridges(mask: Tensor) -> Tensor:
    """The narrow gaps beside an (S, S) mask's large pieces. The network often takes a gap to part two objects."""
    runs = Runs.of(mask[None])
    pieces = runs.paint((runs.first_runs(across_corners=True) + 1).astype("int32"))[0]
    highest, lowest = (dilate((sign * pieces).where(mask, -mask.numel() - 1), _BRIDGE_REACH) for sign in (1, -1))
    is_large = mask & (pieces.flatten().bincount()[pieces] > _LEAST_BRIDGED * mask.numel())
    is_between_pieces = dilate((highest > -lowest) & dilate(is_large, _BRIDGE_REACH), _BRIDGE_REACH)
    return erode(dilate(mask, _BRIDGE_REACH), _BRIDGE_REACH) & is_between_pieces & ~erode(mask)


def _objects(boxes: Tensor, qualities: Tensor, coverage: Tensor) -> Tensor:
    """The (K, 4) boxes that enough of N cells choose."""
    is_voter = coverage >= min(_LEAST_COVERAGE, float(coverage.max()))
    boxes, qualities, coverage = boxes[is_voter], qualities[is_voter], coverage[is_voter]
    modes = _modes(boxes, qualities * coverage)
    fills = torch.bincount(box_overlaps(boxes[:, None], modes).argmax(1), coverage, len(modes)) / box_areas(modes)
    return modes[fills >= min(_LEAST_FILL, float(fills.max()))]  # cells between two objects predict a box between them


@in_float32
@torch.no_grad()
def split_objects(image: Tensor, saliency: Tensor, mask: Tensor) -> Tensor:
    """A (3, S, S) uint8 working image, its (S, S) map, and a bool mask of any size -> each cell's object, or zero."""
    side = _GREATEST_SIDE if image.shape[1] > 1.5 * SIDE else SIDE
    down, across = (max(1, length // (2 * side)) for length in mask.shape)  # two samples a pixel are enough
    shares = resize(mask[None, None, ::down, ::across].float(), (side, side))[0].cpu()
    coverage = F.avg_pool2d(shares, STRIDE)[0]
    ids = torch.zeros_like(coverage)
    if not coverage.any():
        return ids
    maps = (shares + resize(saliency[None, None].cpu(), (side, side))[0] * (shares > 0)) / 2
    maps = maps.masked_fill(_bridges(shares[0] > 0.5), 1)
    boxes, qualities = (field[0] for field in _splitter()(resize_images(image[None].cpu(), side), maps))
    is_left = coverage > 0
    for _ in range(_PASSES):
        objects = _objects(boxes[is_left], qualities[is_left].sigmoid(), coverage[is_left])
        fits, chosen = box_overlaps(boxes[is_left][:, None], objects).max(1)
        ids[is_left] = (ids.max() + 1 + chosen) * (fits > 0)
        if not (is_left := is_left & (ids == 0)).any():
            break
    return ids.byte() if ids.max() < 256 else ids  # bytes are far quicker to enlarge
