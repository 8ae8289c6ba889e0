"""Several classes in one image: each pixel goes to at most one."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import gaussian_blur
from cosal_torch.functional.regions.components import Components
from cosal_torch.methods.interface import Findings
from cosal_torch.runtime.precision import in_float32

_LEAST_KEPT = 0.5  # of a candidate; one that loses more is another class's object, rim and all
_LOSER_BRIGHTNESS = 0.1  # below every method's threshold
_REACHES = {1 / 128: 1.0, 1 / 16: 1e-2}  # blurs, as shares of the side, and their weights
_FAINTEST_CLAIM = 1e-5


class ClassMaps(NamedTuple):
    """Which of C classes was found where, in T images."""

    places: Tensor
    """(T, S, S) uint8: the class that each pixel has if it is in the mask, as its place in `labels`."""
    presence: Tensor
    """(T, C)."""
    labels: tuple[str, ...]


def compete(maps: Tensor, presence: Tensor) -> Tensor:
    """Each class's (T, C, S, S) maps and (T, C) presence -> (T, C, S, S) bool: the pixels that it wins.

    Each connected piece of a class's map is a candidate with one score, so an object goes to one class whole, while
    different objects that touch keep their own.
    """
    candidates = Components.of(is_claimed := maps > 0.5)
    scores = candidates.means(maps) * presence[..., None, None]
    places = torch.arange(maps.shape[1], device=maps.device)[:, None, None]

    def winners(is_entered: Tensor) -> Tensor:
        return is_entered & (scores.where(is_entered, -1).max(1, keepdim=True).indices == places)

    return winners(is_claimed & (candidates.means(winners(is_claimed)) > _LEAST_KEPT))


def _nearest_places(won: Tensor) -> Tensor:
    """A finished mask may reach beyond what was won, so every other pixel gets the class that is nearest."""
    side, claims = won.shape[-1], won.float()
    nearness = 2 * claims + _FAINTEST_CLAIM * claims.amax((2, 3), keepdim=True)
    for reach, weight in _REACHES.items():
        nearness += weight * gaussian_blur(claims, max(1, reach * side))
    return nearness.max(1).indices.to(torch.uint8)


@in_float32
def combine_classes(each: Sequence[Findings], labels: Sequence[str]) -> tuple[Findings, ClassMaps]:
    """Each class's findings -> those of any class, and which it is. A class that wins nothing is absent."""
    maps, presence = (torch.stack(fields, 1) for fields in zip(*each))
    if not len(maps):
        return each[0], ClassMaps(each[0].maps.to(torch.uint8), presence, tuple(labels))
    won = compete(maps, presence)
    is_lost = (maps > 0.5) & ~won
    presence = presence.where(won.any((2, 3)) | ~is_lost.any((2, 3)), presence / 2)
    combined = maps.where(~is_lost, maps * _LOSER_BRIGHTNESS).amax(1)
    return Findings(combined, presence.amax(1)), ClassMaps(_nearest_places(won), presence, tuple(labels))
