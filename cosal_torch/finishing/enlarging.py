"""Batches of working maps and masks, at the size of their originals."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.finishing.edges.mattes import draw_mattes
from cosal_torch.functional.image.colour import to_float, to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.guided import apply_colour_rules, colour_rules
from cosal_torch.functional.masks.outlines import draw_outlines, outline_rules
from cosal_torch.io.images import Size
from cosal_torch.runtime.chunks import in_cached_blocks, in_chunks, pixel_cost
from cosal_torch.runtime.precision import in_float32

_LIGHT_WORK = 8  # a pixel of an original takes about this many times less memory than a working pixel
_BLACK_AT, _WHITE_AT = 0.06, 0.85  # a sharp working map leaves room for doubt, which would show as grey
_RULE_REACH = 1.0  # pixels at half the working size


def _cost(working: Tensor, originals: Tensor) -> int:
    return max(pixel_cost(*working.shape[-2:]), pixel_cost(*originals.shape[-2:]) // _LIGHT_WORK)


def enlarge_smoothly(maps: Tensor, size: Size) -> Tensor:
    """(B, S, S) -> (B, H, W)."""
    return maps.clamp(0, 1) if maps.shape[1:] == size else resize(maps[:, None], size)[:, 0].clamp_(0, 1)


def enlarge_to_levels(maps: Tensor, size: Size) -> Tensor:
    """(B, S, S) -> (B, H, W) uint8. On the CPU it goes a few rows at a time, with no full-size floats on the way."""
    if not maps.is_cpu:
        return to_uint8(resize(maps[:, None], size)[:, 0])

    def widened(rows: Tensor) -> Tensor:
        return to_uint8(resize(rows[None, None], (len(rows), size[1]))[0, 0])

    heightened = resize(maps[:, None], (size[0], maps.shape[2])).flatten(0, 2)
    return in_cached_blocks(widened, [heightened], size[1]).view(-1, *size)


def without_haze(maps: Tensor) -> Tensor:
    """Stretch sharp maps about one half. Enlarging them then clips both ends."""
    offsets = maps - 0.5
    return 0.5 + torch.where(offsets > 0, offsets / (2 * _WHITE_AT - 1), offsets / (1 - 2 * _BLACK_AT))


def map_rules(maps: Tensor, images: Tensor) -> Tensor:
    """`colour_rules` for sharp maps. Their decoder draws at about half the working size, so the fit is made there."""
    return colour_rules(F.avg_pool2d(maps, 2), F.avg_pool2d(to_float(images), 2), _RULE_REACH)


@in_float32
def enlarge_along_edges(maps: Tensor, images: Tensor, originals: Tensor) -> Tensor:
    """(B, S, S) maps of (B, 3, S, S) images -> (B, H, W), with the edges of the (B, 3, H, W) originals."""
    if originals.shape[2:] == maps.shape[1:] or not len(maps):
        return enlarge_smoothly(maps, (originals.shape[2], originals.shape[3]))

    def draw(maps: Tensor, images: Tensor, originals: Tensor) -> list[Tensor]:
        return [apply_colour_rules(map_rules(maps, images), originals)]

    return in_chunks(draw, (maps, images, originals), maps.device, _cost(maps, originals))[0]


@in_float32
def enlarge_masks(masks: Tensor, images: Tensor, originals: Tensor) -> Tensor:
    """The same for bool masks."""
    if not len(masks):
        return originals[:, 0].bool()

    def draw(masks: Tensor, images: Tensor, originals: Tensor) -> list[Tensor]:
        return [draw_outlines(outline_rules(masks, images), originals)]

    return in_chunks(draw, (masks, images, originals), masks.device, _cost(masks, originals))[0]


def enlarge_alpha(alpha: Tensor, originals: Tensor, with_colours: bool) -> Tensor:
    """`draw_mattes` for one stack of any length."""
    return in_chunks(
        lambda alpha, originals: draw_mattes([alpha], [originals], with_colours),
        (alpha, originals),
        alpha.device,
        _cost(alpha, originals),
    )[0]
