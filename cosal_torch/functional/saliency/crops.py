"""What a map says about framing: boxes, separate salient regions and the best crop."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resize, stretch
from cosal_torch.functional.masks.hull import components, row_extents
from cosal_torch.functional.saliency.composite_indicator import salient_points
from cosal_torch.runtime.checks import check_maps, check_number
from cosal_torch.runtime.precision import in_float32

_CROP_MAP_SIZE = (64, 64)
_POSITIONS = 65  # odd, so that the centre is among them
_CENTRING = 0.05  # what being a whole image off the focal point costs, as a share of the saliency
_LEAST_ROW = 0.08  # of the fullest: a row with less saliency is beyond the object
_HEADROOM = 0.03  # of the object's height


class SalientRegion(NamedTuple):
    """The xyxy box of its outermost pixels, the (K, 2) xy corners of its hull, clockwise, and its pixel count."""

    box: Tensor
    hull: Tensor
    area: int


class Crops(NamedTuple):
    """(B, 4) xyxy window edges and (B, 2) xy focal points, in float32 pixels."""

    boxes: Tensor
    focal_points: Tensor


def mask_boxes(masks: Tensor) -> Tensor:
    """(..., H, W) bool -> (..., 4) xyxy of the outermost pixels, as torchvision has them; zeros if empty."""
    height, width = masks.shape[-2:]
    filled = masks.bool().view(torch.uint8)  # far faster to reduce than bool
    right, left = row_extents(filled.amax(-2)[..., None, :] > 0)[..., 0].unbind(-1)
    bottom, top = row_extents(filled.amax(-1)[..., None, :] > 0)[..., 0].unbind(-1)
    return torch.stack([width - left, height - top, right - 1, bottom - 1], -1).float() * (right > 0)[..., None]


def _hull(reach: Tensor, width: int) -> Tensor:
    """A region's (2, H) `row_extents` -> the (K, 2) xy corners of its hull, clockwise."""
    rows = reach[0].nonzero()[:, 0]
    down, up = (_outermost(rows, side) for side in reach)
    up = up.flip(0)
    hull = torch.stack([torch.cat([reach[0, down] - 1, width - reach[1, up]]), torch.cat([down, up])], 1)
    repeats = (hull == hull.roll(1, 0)).all(1)
    return hull[:1] if repeats.all() else hull[~repeats]


def _outermost(rows: Tensor, reach: Tensor) -> Tensor:
    """Those of the rows at which one side of a hull turns. Each pass drops all that lie within their neighbours."""
    while len(rows) > 2:
        rise, run = reach[rows].diff(), rows.diff()
        turns = rise[:-1] * run[1:] > rise[1:] * run[:-1]
        if turns.all():
            break
        rows = rows[F.pad(turns, (1, 1), value=True)]
    return rows


def salient_regions(maps: Tensor, min_share: float = 0.002) -> list[list[SalientRegion]]:
    """The separate regions of (B, H, W) maps above their entropy threshold, largest first.

    Those that cover less than `min_share` of the map are left out.
    """
    check_maps(maps)
    regions: list[list[SalientRegion]] = []
    for one in maps:  # a photo's map at a time stays small
        _, areas, extents = components(salient_points(stretch(one[None].float())), min_share * one.numel())
        order = areas.argsort(descending=True, stable=True)
        hulls = [_hull(reach, one.shape[1]).to(maps.device) for reach in extents[order].cpu()]
        boxes = [torch.cat([hull.amin(0), hull.amax(0)]).float() for hull in hulls]
        regions.append(list(map(SalientRegion, boxes, hulls, areas[order].tolist())))
    return regions


def _keep_top(rows: Tensor, top: Tensor, height: Tensor) -> Tensor:
    """Raise each window to the top of an object that is too tall for it: a head matters more than legs.

    `rows` (B, cells) is the saliency in each row between the window's sides.
    """
    on_object = rows > _LEAST_ROW * rows.amax(1, keepdim=True)
    place = torch.arange(rows.shape[1], device=rows.device)
    peak = rows.argmax(1, keepdim=True)
    first = torch.where(~on_object & (place < peak), place + 1, 0).amax(1) / rows.shape[1]
    last = torch.where(~on_object & (place > peak), place, rows.shape[1]).amin(1) / rows.shape[1]
    return torch.where(last - first > height, top.minimum((first - _HEADROOM * (last - first)).relu()), top)


@in_float32
def best_crops(maps: Tensor, aspect: float, *, scale: float | Tensor = 1.0, sizes: Tensor | None = None) -> Crops:
    """The window of each (B, H, W) map that holds the most saliency. A flat map gets the centre.

    An object that is taller than the window keeps its top.

    Args:
        aspect: the window's width over its height.
        scale: its size, as a share of the largest such window that fits; one for all, or (B,).
        sizes: (B, 2) height and width of the images that the maps stand for, where not the maps' own.
    """
    check_maps(maps)
    check_number("aspect", aspect, 1e-4, 1e4)
    if not isinstance(scale, Tensor):
        check_number("scale", scale, 0.01, 1)
    sizes = torch.tensor(maps.shape[1:]).expand(len(maps), 2) if sizes is None else sizes
    height, width = sizes.to(maps.device, torch.float32).unbind(1)
    extent = torch.stack([width, height], 1)
    window = torch.stack([height * aspect / width, width / aspect / height], 1).clamp(max=1)
    window = window * torch.as_tensor(scale, device=maps.device).view(-1, 1)

    mass = stretch(resize(maps[:, None].float(), _CROP_MAP_SIZE)[:, 0]).square()
    mass = mass / mass.sum((1, 2), keepdim=True).clamp(min=1e-6)
    cells = _CROP_MAP_SIZE[0]
    edges = torch.arange(cells, device=maps.device)
    focus = 0.5 + torch.stack([mass.sum(1), mass.sum(2)], 1) @ ((edges + 0.5) / cells - 0.5)

    starts = (1 - window[..., None]) * torch.linspace(0, 1, _POSITIONS, device=maps.device)
    ends = starts + window[..., None]
    covered = (ends[..., None] * cells - edges).clamp(0, 1) - (starts[..., None] * cells - edges).clamp(0, 1)
    off_focus = ((starts + ends) / 2 - focus[..., None]).abs() * _CENTRING
    worth = covered[:, 1] @ mass @ covered[:, 0].mT - off_focus[:, 1, :, None] - off_focus[:, 0, None]
    best = worth.flatten(1).argmax(1)
    left, top = starts.gather(2, torch.stack([best % _POSITIONS, best // _POSITIONS], 1)[..., None])[..., 0].unbind(1)
    held = (mass * covered[:, 0].take_along_dim((best % _POSITIONS)[:, None, None], 1)).sum(2)
    corner = torch.stack([left, _keep_top(held, top, window[:, 1])], 1)
    return Crops(torch.cat([corner * extent, (corner + window).clamp(max=1) * extent], 1), focus * extent)


def whole_pixel_boxes(boxes: Tensor) -> Tensor:
    """Round (B, 4) xyxy window edges to int64. A window's size does not depend on where it lies, and is at least 1."""
    sizes = (boxes[:, 2:] - boxes[:, :2]).round().clamp(min=1)
    corners = torch.minimum(boxes[:, :2].round(), (boxes[:, 2:] - 1e-2).ceil() - sizes).clamp(min=0)
    return torch.cat([corners, corners + sizes], 1).long()
