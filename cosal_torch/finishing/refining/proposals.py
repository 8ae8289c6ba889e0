"""Asking SAM about each part of a map in turn, until its answers cover the map."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.finishing.refining.sam import ANSWERS, BOTTOM_RIGHT, OUTLINE_SIDE, POSITIVE, TOP_LEFT, Sam
from cosal_torch.functional.image.filters import gaussian_blur
from cosal_torch.functional.masks.morphology import dilate, erode
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.runtime.constants import vector

NOWHERE = -20.0
"""The log odds of a proposal that was not needed."""

_ROUNDS = 6
_DOUBTFUL = 0.15  # a map this bright is worth a question, once the sure parts have had theirs
_BREAK_EVEN = 0.3  # the brightness at which a pixel counts neither for nor against a proposal
_DEPTH_REACHES = (2.0, 6.0)  # pixels
_ASKED_REACH = 4  # pixels round a point that are not asked about again
_LEAST_PIXELS, _LEAST_SHARE = 10, 0.01  # of what is left to ask about; the share is of the whole object


class Proposals(NamedTuple):
    """K outlines in each of B images. Each round gives SAM's answers to a point, and then to that point with a box."""

    logits: Tensor
    """(B, K, OUTLINE_SIDE, OUTLINE_SIDE)."""
    qualities: Tensor
    """(B, K): SAM's own estimates, and zero for a proposal that was not needed."""

    def is_boxed(self) -> Tensor:
        """(K,)."""
        return torch.arange(self.qualities.shape[1], device=self.qualities.device) // ANSWERS % 2 == 1


def _innermost(regions: Tensor, beliefs: Tensor) -> Tensor:
    """(B, 1) places in the flattened images."""
    depth = sum(gaussian_blur(regions[:, None].float(), reach)[:, 0] for reach in _DEPTH_REACHES)
    return (depth * regions * beliefs).flatten(1).argmax(1, keepdim=True)


def _ask(sam: Sam, embeddings: list[Tensor], regions: Tensor, places: Tensor) -> Proposals:
    """About the piece of each (B, s, s) region that holds its place."""
    labels = ops.label_pieces(regions).flatten(1)
    corners = mask_boxes((labels == labels.gather(1, places)).view_as(regions))
    corners[:, 2:] += 1
    point = torch.cat([places % OUTLINE_SIDE, places // OUTLINE_SIDE], 1) + 0.5
    points = torch.cat([corners, point], 1).view(-1, 1, 3, 2) / OUTLINE_SIDE
    meanings = vector(points, TOP_LEFT, BOTTOM_RIGHT, POSITIVE).long().expand(len(points), 1, -1)
    answers = sam.outline(embeddings, points[:, :, 2:], meanings[:, :, 2:]), sam.outline(embeddings, points, meanings)
    return Proposals(*(torch.cat(both, 2)[:, 0] for both in zip(*answers)))


def _best_fit(proposals: Proposals, wanted: Tensor) -> Tensor:
    """(B, s, s) bool: the proposal that gathers the most of what is `wanted`, if any does."""
    masks = proposals.logits > 0
    gains, best = ((masks * wanted[:, None]).sum((2, 3)) * proposals.qualities).max(1)
    return masks.take_along_dim(best[:, None, None, None], 1)[:, 0] & (gains > 0)[:, None, None]


def propose(sam: Sam, embeddings: list[Tensor], masks: Tensor, beliefs: Tensor) -> Proposals:
    """From (B, s, s) bool masks and beliefs in [0, 1], at `OUTLINE_SIDE`. Images drop out once they are covered."""
    count, each = len(masks), 2 * ANSWERS
    logits = beliefs.new_full((count, _ROUNDS * each, *masks.shape[1:]), NOWHERE)
    qualities = beliefs.new_zeros(count, _ROUNDS * each)
    least = (_LEAST_SHARE * masks.sum((1, 2), keepdim=True)).clamp(min=_LEAST_PIXELS)
    regions, settled, asked = masks, torch.zeros_like(masks), 0
    while asked < _ROUNDS * each and len(rows := regions.any((1, 2)).nonzero()[:, 0]):
        places = _innermost(regions[rows], beliefs[rows])
        answers = _ask(sam, [level[rows] for level in embeddings], regions[rows], places)
        logits[rows, asked : asked + each], qualities[rows, asked : asked + each] = answers
        asked += each

        spots = torch.zeros_like(masks[rows]).flatten(1).scatter_(1, places, True).unflatten(1, masks.shape[1:])
        covered = _best_fit(answers, (beliefs - _BREAK_EVEN)[rows] * ~settled[rows])
        settled[rows] |= dilate(covered) | dilate(spots, _ASKED_REACH)
        sure, doubtful = (dilate(erode(one & ~settled)) for one in (masks, masks | (beliefs > _DOUBTFUL)))
        regions = torch.where(sure.sum((1, 2), keepdim=True) >= least, sure, doubtful)
        regions &= (regions.sum((1, 2), keepdim=True) >= least) & masks.any((1, 2), keepdim=True)
    return Proposals(logits[:, : max(asked, each)], qualities[:, : max(asked, each)])
