"""Listing the things that a group might share, each described by cues that name no class.

E exemplars belong to G groups. `mix` (G, E) averages over each group's exemplars, and `group` (E,) is each one's.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.linalg import cholesky
from cosal_torch.functional.matching.patches import Patches, patch_places, prototypes

CANDIDATES = 64
IMAGE_CUES = 11

_RIDGE = 0.02
_COVARIANCE_STRIDE = 3
_ROUNDS = 3
_PULL = 0.75  # a mean of unlike things is shorter than its members, so a prototype is shortened to match
_SOFTNESS = 40.0


class Whitening(NamedTuple):
    """Each group's own spread of features. Undoing it sharpens a prototype against whatever else is common there."""

    mean: Tensor
    """(G, D)."""
    factors: Tensor
    """(G, D, D)."""

    @staticmethod
    def of(features: Tensor, mix: Tensor, group: Tensor) -> "Whitening":
        mean = (mix @ features.mean(1)).float()
        centred = features[:, ::_COVARIANCE_STRIDE] - mean[group, None]
        covariance = (mix @ (centred.mT @ centred).flatten(1)).unflatten(1, (mean.shape[1], -1)) / centred.shape[1]
        return Whitening(mean, cholesky(covariance + _RIDGE * torch.eye(mean.shape[1], device=mean.device)))

    def directions(self, vectors: Tensor) -> Tensor:
        """(G, M, D) prototypes -> (G, M, D) directions that best tell each from the group's other features."""
        halfway = torch.linalg.solve_triangular(self.factors, (vectors - self.mean[:, None]).mT, upper=False)
        return torch.linalg.solve_triangular(self.factors.mT, halfway, upper=True).mT


class Candidates(NamedTuple):
    beliefs: Tensor
    """(E, P, C) in [0, 1]: where each is in each exemplar."""
    prototypes: Tensor
    """(G, C, D)."""
    cues: Tensor
    """(E, C, IMAGE_CUES)."""


def _above(scores: Tensor, level: float) -> Tensor:
    return (_SOFTNESS * (scores - level)).clamp_(min=-16).sigmoid_()


def _shape_cues(masks: Tensor, patches: Patches) -> list[Tensor]:
    """Of (E, P, C) masks: is each compact and central, clear of the border, and outlined where the features change?"""
    grid, steps = masks.unflatten(1, (patches.side, -1)), patches.steps.unflatten(2, (patches.side, -1))[..., None]
    down, across = grid.diff(dim=1).abs_(), grid.diff(dim=2).abs_()
    outline = (down.sum((1, 2)) + across.sum((1, 2))).clamp(min=1)
    change = (down * steps[:, 0, :-1]).sum((1, 2)) + (across * steps[:, 1, :, :-1]).sum((1, 2))
    _, high_or_low, to_one_side, on_border = (masks.mT @ patch_places(patches)).unbind(2)
    area = masks.sum(1).clamp(min=0.5)
    return [
        3 * on_border / outline,
        outline / area.sqrt() / 2,
        2 * (high_or_low + to_one_side) / area,
        5 * change / outline,
    ]


def list_candidates(patches: Patches, starts: Tensor, whitening: Whitening, mix: Tensor, group: Tensor) -> Candidates:
    """Settle (G, C, D) `starts` on things: each marks its like in every exemplar, and moves to the mean of those."""
    centred, common = patches.features - whitening.mean[group, None], starts
    for _ in range(_ROUNDS):
        responses = patches.kinship @ (centred @ whitening.directions(common)[group].mT)
        strength = responses.amax(1).clamp(min=1e-6)
        scores = responses / strength[:, None]
        own = prototypes(_above(scores, 0.55).mT, patches.features)
        mean = (mix @ own.flatten(1)).unflatten(1, own.shape[1:])
        common = _PULL * F.normalize(mean, dim=2)

    masks, unit, own_share = _above(scores, 0.5), common / _PULL, mix.sum(0)[:, None]
    area, attended = masks.mean(1).clamp(min=1e-3), (patches.attention[:, None] @ masks)[:, 0].clamp(min=1e-4)
    agreement = ((own * mean[group]).sum(2) - own_share) / (1 - own_share).clamp(min=0.1)
    best_part = (patches.parts @ unit[group].mT).amax(1)
    stability = _above(scores, 0.6).sum(1) / _above(scores, 0.4).sum(1).clamp(min=1)
    cues = [3 * agreement, 3 * best_part, 3 * stability, (attended / area).log(), area.log() / 2, attended.log() / 2]
    cues += [*_shape_cues(masks, patches), strength.log().clamp(min=-3)]
    return Candidates((10 * (scores - 0.5)).sigmoid(), unit, torch.stack(cues, 2))
