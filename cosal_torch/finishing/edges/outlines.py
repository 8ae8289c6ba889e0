"""From a working mask to an alpha of the same size, whose outline, holes and thin parts follow the image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.finishing.edges.mattes import OPAQUE
from cosal_torch.finishing.edges.network import edge_refiner
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.functional.masks.pieces import Pieces
from cosal_torch.models.edge_refiner import STRIDE
from cosal_torch.runtime.chunks import CACHED_ELEMENTS, in_cached_blocks
from cosal_torch.runtime.precision import in_float32

_STEEPNESS = 3.0  # a real decoder is right more often than the simulated one that is as sure
_REFINED_BLUR = 0.7  # working pixels
_DEEP = 16  # working pixels from the outline. Nearer holes are gaps between strands
_HELD = 0.6  # the map's mean over a hole
_SOFT_REACH = 8  # working pixels from the outline, beyond which alpha is certain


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


def _false_holes(masks: Tensor, maps: Tensor) -> Tensor:
    """Those that the map holds. The network sees colours alone, and takes a white face on white for the backdrop."""
    pieces = Pieces.of(masks)
    is_held = pieces.totals(to_uint8(maps)) > _HELD * OPAQUE * pieces.area
    is_hole = pieces.is_enclosed & ~pieces.is_object & is_held
    is_deep = pieces.totals(erode(masks | pieces.paint(is_hole), _DEEP)) > 0
    return pieces.paint(is_hole & is_deep)


def redraw_outlines(masks: Tensor, images: Tensor, maps: Tensor, are_refined: bool = False) -> tuple[Tensor, Tensor]:
    """(B, s, s) bool masks, their (B, 3, s, s) uint8 images and (B, S, S) maps -> new masks, and their uint8 alpha.

    Where a map is exactly 0 or 1, a frame or a prompt has made it certain, and that stands. No object appears.
    A refiner's masks are better than the outline network's, so they are only softened for matting.
    """
    is_never, is_certain = (
        resize(flags[:, None].float(), masks.shape[1:])[:, 0] > 0.5 for flags in (maps <= 0, maps >= 1)
    )
    if are_refined:
        shares = masks.float().lerp(gaussian_blur(masks.float(), _REFINED_BLUR), 0.5)
    else:
        maps = resize(maps[:, None], masks.shape[1:])[:, 0]
        rough = (_STEEPNESS * maps.logit(1e-4)).sigmoid_().where((maps > 0.5) == masks, masks)
        shares = outline_logits(images, rough).sigmoid_()
    alpha = to_uint8(shares).clamp_(1, OPAQUE - 1)
    if not are_refined:
        alpha = alpha.masked_fill_(dilate(_false_holes(alpha > OPAQUE // 2, maps)), OPAQUE)
    alpha = alpha.masked_fill_(is_never, 0).masked_fill_(is_certain & masks, OPAQUE)

    pieces = Pieces.of(redrawn := alpha > OPAQUE // 2)
    is_stray = pieces.paint(pieces.is_object & (pieces.totals(masks) == 0))
    redrawn = redrawn & ~is_stray
    alpha = (alpha * dilate(redrawn, _SOFT_REACH)).masked_fill_(erode(redrawn, _SOFT_REACH), OPAQUE)
    return redrawn, alpha
