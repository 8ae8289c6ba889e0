"""Recognising a plain backdrop, as in a product photo, from an image's border."""

from typing import NamedTuple

import torch
from torch import Tensor

SAME_AS_BACKDROP = 4  # levels
_IDENTICAL = 2  # levels; a real sky or wall varies by more
_NEARLY = 14
_EVENNESS = 0.75  # of the border that is nearly the colour, the share that is identical
_CLEARLY_OTHER = 24
_CANDIDATES_PER_SIDE = 4
_SURROUNDS = 0.4  # of every side
_SHOWS = 0.15  # of a side


class Backdrops(NamedTuple):
    colour: Tensor
    """(B, 3) float32 levels: the commonest colour on the border."""
    is_plain: Tensor
    """(B,): that colour is a plain backdrop, with an object on it."""
    is_trimmed: Tensor
    """(B,): and the object reaches the border."""


def find_backdrops(images: Tensor) -> Backdrops:
    """Of (B, 3, S, S) uint8 images."""
    sides = torch.stack([images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]], 2).float()
    step = (images.shape[2] - 1) // (_CANDIDATES_PER_SIDE - 1)
    candidates = sides[..., ::step].flatten(2)
    distances = (sides[:, :, None] - candidates[..., None, None]).abs_().amax(1)
    shares = distances.clone().le_(_IDENTICAL).mean(3)
    best = shares.sum(2).argmax(1)[:, None, None]
    share = shares.take_along_dim(best, 1)[:, 0]
    distance = distances.take_along_dim(best[..., None], 1)[:, 0]
    is_touched = distance.amax(2) > _CLEARLY_OTHER
    is_even = share.mean(1) >= _EVENNESS * distance.le_(_NEARLY).mean((1, 2))
    # The ground under a white sky touches three sides too, but not the fourth.
    is_boxed_in = is_touched.all(1) & ((share >= _SHOWS).sum(1) >= 3)
    is_plain = is_even & ((share >= _SURROUNDS).all(1) | is_boxed_in)
    return Backdrops(candidates.take_along_dim(best, 2)[..., 0], is_plain, is_plain & is_touched.any(1))
