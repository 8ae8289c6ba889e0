"""From a working mask to an alpha of the same size, whose outline, holes and thin parts follow the image."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.finishing.edges.contrast import stands_out
from cosal_torch.finishing.edges.mattes import OPAQUE
from cosal_torch.finishing.edges.network import edge_refiner
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.functional.masks.pieces import Pieces
from cosal_torch.models.edge_refiner import STRIDE
from cosal_torch.runtime.chunks import CACHED_ELEMENTS, in_cached_blocks
from cosal_torch.runtime.precision import in_float32

_REFINED_BLUR = 1.0  # working pixels
_FIRMNESS, _DOUBT_DROPPED = 2.0, 0.3  # of log odds, and in them: doubt that was kept would show as a smudge
_SURE = 6.0  # log odds
_DOUBTED, _HELD = 0.12, 0.6  # the map's mean over a hole: of its own, and of the network's. A true one is near zero
_WALL = 3  # working pixels of object round a hole that is no gap between strands


class _Reach(NamedTuple):
    """In working pixels from the outline."""

    redrawn: int
    """How deep the outline network may cut into a mask."""
    soft: int
    """How far alpha may be uncertain."""


# Where colour cannot be trusted, doubt over a wide band would show as see-through patches and floating dirt.
_IN_A_SCENE, _ON_A_BACKDROP = _Reach(redrawn=3, soft=2), _Reach(redrawn=16, soft=10)


def _logits_of_block(images: Tensor, rough: Tensor) -> Tensor:
    height, width = rough.shape[1:]
    planes = torch.cat([images / 255, rough[:, None]], 1)
    if height % STRIDE or width % STRIDE:
        planes = F.pad(planes, (0, -width % STRIDE, 0, -height % STRIDE), mode="replicate")
    return edge_refiner(rough.device).outline(*planes.split(3, 1))[:, 0, :height, :width].contiguous()


@in_float32
def _outline_logits(images: Tensor, rough: Tensor) -> Tensor:
    return in_cached_blocks(_logits_of_block, [images, rough], CACHED_ELEMENTS)


outline_logits = ops.as_operator(_outline_logits, lambda images, rough: rough.new_empty(rough.shape))


def _holes_held(pieces: Pieces, maps: Tensor, level: float) -> Tensor:
    """(B, PIECES) bool."""
    return pieces.is_enclosed & ~pieces.is_object & (pieces.shares(to_uint8(maps)) > level * OPAQUE)


def _false_holes(masks: Tensor, maps: Tensor, is_deep: Tensor, is_staged: Tensor) -> Tensor:
    """Those that the map holds. The network sees colours alone, and takes a white face on white for the backdrop."""
    pieces = Pieces.of(masks)
    is_held = _holes_held(pieces, maps, _HELD)
    is_open = dilate(~(masks | pieces.paint(is_held)), _WALL)
    is_between_strands = is_staged[:, 0] & (pieces.totals(is_open) > 0) & (pieces.totals(is_deep) == 0)
    return pieces.paint(is_held & ~is_between_strands)


def _redrawn_alpha(masks: Tensor, images: Tensor, maps: Tensor, is_staged: Tensor) -> Tensor:
    """-> uint8, short of certain everywhere but in the holes that were filled."""
    is_deep = erode(masks, _ON_A_BACKDROP.redrawn).where(is_staged, erode(masks, _IN_A_SCENE.redrawn))
    logits = maps.logit(1e-4).where((maps > 0.5) == masks, _SURE * (2.0 * masks - 1))
    logits = logits.clamp(min=_SURE).where(is_deep, logits)
    logits = _FIRMNESS * (outline_logits(images, logits.sigmoid_()) - _DOUBT_DROPPED)
    alpha = to_uint8(logits.sigmoid_()).clamp_(1, OPAQUE - 1)
    return alpha.masked_fill_(dilate(_false_holes(alpha > OPAQUE // 2, maps, is_deep, is_staged)), OPAQUE)


def redraw_outlines(masks: Tensor, images: Tensor, maps: Tensor, are_refined: bool = False) -> tuple[Tensor, Tensor]:
    """(B, s, s) bool masks, their (B, 3, s, s) uint8 images and (B, S, S) maps -> new masks, and their uint8 alpha.

    Where a map is exactly 0 or 1, a frame or a prompt has made it certain, and that stands. No object appears.
    A refiner's masks are better than the maps, and stand in for them.
    """
    is_never, is_certain = (
        resize(flags[:, None].float(), masks.shape[1:])[:, 0] > 0.5 for flags in (maps <= 0, maps >= 1)
    )
    if are_refined:
        maps = (_SURE * (2 * gaussian_blur(masks.float(), _REFINED_BLUR) - 1)).sigmoid_()
    is_staged, pieces = stands_out(images, masks), Pieces.of(masks)
    maps = resize(maps[:, None], masks.shape[1:])[:, 0]
    masks = masks | pieces.paint(_holes_held(pieces, maps, _DOUBTED))
    alpha = _redrawn_alpha(masks, images, maps, is_staged)
    alpha = alpha.masked_fill_(is_never, 0).masked_fill_(is_certain & masks, OPAQUE)

    pieces = Pieces.of(redrawn := alpha > OPAQUE // 2)
    is_stray = pieces.paint(pieces.is_object & (pieces.totals(masks) == 0))
    redrawn = redrawn & ~is_stray
    is_near = (dilate(redrawn, _ON_A_BACKDROP.soft) | masks).where(is_staged, dilate(redrawn, _IN_A_SCENE.soft))
    is_inside = erode(redrawn, _ON_A_BACKDROP.soft).where(is_staged, erode(redrawn, _IN_A_SCENE.soft))
    return redrawn, (alpha * is_near).masked_fill_(is_inside, OPAQUE)
