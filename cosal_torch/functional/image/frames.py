"""Finding a frame, mat, letterbox or scanner's edge, and telling it from a plain backdrop.

A frame is a run of lines of one colour that ends in a straight seam, with a picture inside. An object on a plain
backdrop has no such seam, or else is too small or too plain to be a picture.
"""

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import gather_grid

_DEEPEST = 3 / 8  # of the side: the bars beside a portrait video in a wide frame
_ALONG = 32  # samples of each line
_SAME_COLOUR = 10  # levels, which allows for JPEG's ringing
_PLAIN_LINE = 0.85  # the share of a line that has the frame's colour; another side's frame may take the rest
_STRAIGHT_SEAM = 0.6  # the share of the line beyond the seam that has not
_LEAST_PICTURE = 0.42  # of the area, inside a mat
_OFF_CENTRE = 0.13  # of the side: how much deeper a frame may be than the one opposite
_LEAST_DETAIL = 24  # levels by which the parts of a picture differ
_DETAIL_SAMPLES = 12
_HAIRLINE_STEP = 8.0
SEAM = 2  # shrinking blends this many lines of frame and picture


def _lines(images: Tensor) -> Tensor:
    """(B, 3, S, S) -> (B, 4, 3, depth, along) floats: lines from the top, bottom, left and right, outermost first."""
    side = images.shape[2]
    depth, step = int(side * _DEEPEST) + 2 * SEAM + 1, max(1, side // _ALONG)
    rows, columns = images[..., step // 2 :: step], images.mT[..., step // 2 :: step]
    ends = rows[:, :, :depth], rows[:, :, -depth:].flip(2), columns[:, :, :depth], columns[:, :, -depth:].flip(2)
    return torch.stack(ends, 1).float()


def _line_at(lines: Tensor, depth: Tensor) -> Tensor:
    return lines.take_along_dim(depth.clamp(max=lines.shape[3] - 1)[..., None, None, None], 3)[:, :, :, 0]


def _span(depths: Tensor, side: int, along: int) -> Tensor:
    """(B, 4, along): 1 where each side's lines lie between the frames of the two sides that they meet."""
    ends = depths.view(-1, 2, 2).flip(1).repeat_interleave(2, 1)
    place = (torch.arange(along, device=depths.device) + 0.5) * (side / along)
    return ((place >= ends[..., :1]) & (place < side - ends[..., 1:])).float()


def _share(flags: Tensor, span: Tensor) -> Tensor:
    return (flags * span).sum(-1) / span.sum(-1).clamp(min=1)


def _peel(lines: Tensor, depths: Tensor, side: int) -> Tensor:
    """(B, 4) depths, moved past one more band of a single colour where there is one."""
    span, depth = _span(depths, side, lines.shape[4]), torch.arange(lines.shape[3], device=lines.device)
    start = depths + (depths > 0)
    colour = _line_at(lines, start).sort(3).values[..., lines.shape[4] // 2]
    differs = (lines - colour[..., None, None]).abs_().amax(2).gt_(_SAME_COLOUR)
    is_plain = (_share(differs, span[:, :, None]) <= 1 - _PLAIN_LINE) | (depth < start[..., None])
    run = torch.where(is_plain, lines.shape[3], depth).amin(2)
    has_band = run > start
    found = torch.where(has_band, run + 1, depths)

    beyond = _line_at(differs[:, :, None], run + SEAM)[:, :, 0]
    is_straight = (_share(beyond, _span(found, side, lines.shape[4])) >= _STRAIGHT_SEAM) & (run <= side * _DEEPEST)
    is_lopsided = found - found.view(-1, 2, 2).flip(2).flatten(1) > side * _OFF_CENTRE
    peeled = torch.where(is_straight & ~is_lopsided, found, depths)

    # Where bands end raggedly, an object stands on a backdrop, and any straight side of it is no seam. One may be
    # ragged if the others are seams: a white sky runs into a white mat.
    is_deep = has_band & (found > depths + side * _OFF_CENTRE / 2)
    ragged, seams = (is_deep & ~is_straight).sum(1), (peeled > depths).sum(1)
    is_backdrop = (ragged > 1) | ((ragged == 1) & (seams < 3) & (is_deep & (peeled > depths)).any(1))
    is_matted = (is_deep & is_straight).view(-1, 2, 2).any(2).all(1)
    area = (1 - found.view(-1, 2, 2).sum(2) / side).prod(1)
    is_framed = ~is_backdrop & (~is_matted | (area >= _LEAST_PICTURE))
    return torch.where(is_framed[:, None], peeled, depths)


def _has_detail(images: Tensor, depths: Tensor) -> Tensor:
    """(B,): is there more than one colour inside the frame? A plain rectangle is an object."""
    first, last = depths.view(-1, 2, 2, 1).unbind(2)
    steps = torch.arange(1, _DETAIL_SAMPLES + 1, device=images.device)
    samples = gather_grid(images, first + steps * (images.shape[2] - first - last) // (_DETAIL_SAMPLES + 1))
    return (samples.amax((2, 3)) - samples.amin((2, 3))).amax(1) > _LEAST_DETAIL


def _hairlines(lines: Tensor) -> Tensor:
    """(B, 4) depths of frames so thin that shrinking has left only a tint, which is even along the whole side."""
    outer, inner = lines[:, :, :, :SEAM] - lines[:, :, :, SEAM, None], lines[:, :, :, SEAM] - lines[:, :, :, 2 * SEAM]
    tint = outer.mean(4).abs().amax(2)
    natural = inner.abs().mean(3).amax(2) / 2 + inner.mean(3).abs().amax(2)
    is_tinted = tint[..., 0] > _HAIRLINE_STEP + natural
    return is_tinted * (1 + (tint[..., 1] > tint[..., 0] / 2))


def frame_depths(images: Tensor) -> Tensor:
    """(B, 3, S, S) uint8 -> (B, 4) int64: how many lines of frame lie at the top, bottom, left and right."""
    lines, side = _lines(images), images.shape[2]
    outer = _peel(lines, images.new_zeros((len(images), 4), dtype=torch.int64), side)
    outer = torch.where(outer > 0, outer, _hairlines(lines))
    nested = _peel(lines, outer, side)  # a mat within a frame
    return nested * ((outer > 0).any(1) & _has_detail(images, nested))[:, None]
