"""Mending masks: crumbs go, false holes are filled, and on a plain backdrop thin parts come back."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.backdrops import SAME_AS_BACKDROP, find_backdrops
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.functional.masks.pieces import Pieces
from cosal_torch.functional.matching.palettes import palettes, rgb_bins

_CRUMB, _MINOR = 0.008, 0.25  # of the largest piece
_WEAK_SUPPORT, _FIRM_SUPPORT = 0.5, 0.9  # of the largest piece's mean map
_FIRMLY_HELD = 0.5  # a level of the map; a mask may have been cut far below it
_PINHOLE, _LARGEST_HOLE = 0.004, 0.5  # of the piece that a hole is in
_RARE_COLOUR, _FOREIGN = 0.002, 0.7
_IDENTICAL = 2  # levels
_SHARP_RIM = 0.5
_STANDS_OUT = 0.15  # of the object's contrast with the backdrop
_THIN = 1 / 64  # of the side: half the width of the widest strap
_INK_CHROMA = 40  # levels
_INKED_RIM, _THIN_RIM, _INK_IN_BODY = 0.92, 0.3, 0.3


class Staging(NamedTuple):
    """How objects stand against plain backdrops. Each plane is (B, H, W) bool, and empty for any other image."""

    is_plain: Tensor
    is_backdrop: Tensor
    stands_out: Tensor
    thin: Tensor
    """Straps, outlines and the like, which the masks have missed."""
    ink: Tensor
    """Grey or black lines."""

    @staticmethod
    def of(images: Tensor, masks: Tensor) -> "Staging":
        backdrops = find_backdrops(images)
        backdrop = backdrops.colour.to(torch.uint8)[..., None, None]
        contrast = (images.maximum(backdrop) - images.minimum(backdrop)).amax(1)
        contrast *= backdrops.is_plain[:, None, None]
        usual = _count(contrast * masks) / _count(masks).clamp(min=1)
        stands_out = contrast > (usual * _STANDS_OUT).clamp(min=SAME_AS_BACKDROP).to(torch.uint8)
        missed = stands_out & ~masks
        ink = (images.amax(1) - images.amin(1) < _INK_CHROMA) & stands_out
        body = erode(stands_out, _reach(images))
        is_ink_coloured = _count(ink & body) > _INK_IN_BODY * _count(body)  # a black bag's black strap is no outline
        is_backdrop = (contrast <= _IDENTICAL) & backdrops.is_plain[:, None, None]
        return Staging(backdrops.is_plain, is_backdrop, stands_out, missed & ~_opened(missed), ink & ~is_ink_coloured)


def _reach(planes: Tensor) -> int:
    return max(1, round(planes.shape[-1] * _THIN))


def _opened(masks: Tensor) -> Tensor:
    """Without their thin parts."""
    return dilate(erode(masks, _reach(masks)), _reach(masks))


def _count(values: Tensor) -> Tensor:
    return values.view(torch.uint8).sum((1, 2), keepdim=True, dtype=torch.int32)


def _crumbs(pieces: Pieces, support: Tensor) -> Tensor:
    """The smaller a piece is, the more firmly the map must hold it, so that a small true instance stays."""
    weight = pieces.area * support * pieces.is_object
    main = weight.argmax(1, keepdim=True)
    size, support = pieces.area / pieces.area.gather(1, main), support / support.gather(1, main).clamp(min=1e-6)
    smallness = ((size / _MINOR).log() / math.log(_CRUMB / _MINOR)).clamp(0, 1)
    needed = _WEAK_SUPPORT + (_FIRM_SUPPORT - _WEAK_SUPPORT) * smallness
    return pieces.is_object & ((size < _CRUMB) | (support < needed))


def _support(pieces: Pieces, masks: Tensor, maps: Tensor) -> Tensor:
    return pieces.totals(to_uint8(maps) * masks) / pieces.totals(masks).clamp(min=1)


def without_crumbs(masks: Tensor, maps: Tensor) -> Tensor:
    """The part of `clean_masks` that needs no colours."""
    pieces = Pieces.of(masks)
    return masks & ~pieces.paint(_crumbs(pieces, _support(pieces, masks, maps)))


def _foreign_shares(pieces: Pieces, images: Tensor) -> Tensor:
    """How much of each piece has colours that the background round the objects lacks."""
    bins = rgb_bins(images)
    is_outer = pieces.paint(~pieces.is_object & ~pieces.is_enclosed).flatten(1)
    is_rare = palettes(bins, is_outer[:, None])[:, 0] < _RARE_COLOUR
    return pieces.shares(is_rare.gather(1, bins))


def _false_holes(pieces: Pieces, staging: Staging, masks: Tensor, images: Tensor) -> Tensor:
    """A real hole shows the background. On a plain backdrop, so may a label, a highlight or a part drawn in outline."""
    size = pieces.area / pieces.area.gather(1, pieces.parent).clamp(min=1)
    is_foreign = (_foreign_shares(pieces, images) > _FOREIGN) & (size < _LARGEST_HOLE)

    islands = torch.zeros_like(pieces.area).scatter_add_(
        1, pieces.parent, (pieces.is_object & pieces.is_enclosed).int()
    )
    rim = dilate(masks) & ~masks
    sharp, inked, thin = (
        pieces.totals(rim & dilate(flags)) / pieces.totals(rim).clamp(min=1)
        for flags in (staging.stands_out, staging.ink, masks & ~_opened(masks))
    )
    is_staged = (islands > 0) | (sharp < _SHARP_RIM) | ((inked > _INKED_RIM) & (thin > _THIN_RIM))
    is_false = (size < _PINHOLE) | is_foreign | (is_staged & staging.is_plain[:, None])
    return pieces.is_enclosed & ~pieces.is_object & is_false


def clean_masks(masks: Tensor, maps: Tensor, images: Tensor) -> Tensor:
    """(B, S, S) bool masks, with the maps and the (B, 3, S, S) uint8 images that they were made from."""
    staging = Staging.of(images, masks)
    staged = (masks & ~staging.is_backdrop) | (staging.thin & (maps > 0))
    pieces = Pieces.of(staged)
    # Thin parts that were added say nothing for or against the piece that they joined.
    dropped = _crumbs(pieces, _support(pieces, masks, maps))
    filled = _false_holes(pieces, staging, staged, images) & ~dropped.gather(1, pieces.parent)
    dropped &= ~(pieces.is_enclosed & filled.gather(1, pieces.parent))
    # A broad part that the map holds may be as white as the backdrop, with no line between them.
    blended = _opened(masks & (maps > _FIRMLY_HELD) & ~staged & pieces.paint(~pieces.is_enclosed))
    return (staged ^ pieces.paint(dropped | filled)) | blended
