"""Whether an image's object is the group's. Colour can rule a stranger out only where the members look alike."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.matching.evidence import object_match
from cosal_torch.functional.matching.groups import SupportWeights
from cosal_torch.methods.appearance.looks import likeness_across, likeness_within
from cosal_torch.methods.appearance.weights import PresenceWeights

_CLOSEST_TYPICAL = 0.45  # a closer match than this among the exemplars is luck, and no reason to demand as much
_CHANCE_MATCH = 0.15  # about what unrelated objects of like colours reach
_BENEFIT_OF_DOUBT = 0.04
_NO_MATCH = 1e-4  # where no two objects match at all, none is a stranger


class Objects(NamedTuple):
    features: Tensor
    """(..., R, D)."""
    shares: Tensor
    """(..., R): the object, as a distribution over the regions."""
    overlaps: Tensor
    """(...): how common the object's looks are in the object itself."""

    @staticmethod
    def of(features: Tensor, shares: Tensor, weights: PresenceWeights) -> "Objects":
        """For (T, R, D) features and (T, R) shares."""
        densities = shares[:, None] @ likeness_within(features, weights.scales)
        return Objects(features, shares, (densities[:, 0] * shares).sum(1))


def match_objects(own: Objects, exemplars: Objects, support: SupportWeights, weights: PresenceWeights) -> Tensor:
    """(T,) in [0, 1]: how well each image's object matches those of its group's (G, K) exemplars."""
    likeness = likeness_across(own.features, exemplars.features[support.group], weights.scales)
    theirs = (exemplars.shares[support.group][:, :, None] @ likeness)[:, :, 0]
    return (object_match(theirs, own.shares, exemplars.overlaps[support.group], own.overlaps) * support.votes).sum(1)


def typical_match(matches: Tensor, support: SupportWeights) -> Tensor:
    """The exemplars' (G, K) matches -> (G,)."""
    return (matches * support.shares).sum(1) / support.shares.sum(1).clamp(min=1)


def judge_presence(match: Tensor, typical: Tensor, weights: PresenceWeights) -> Tensor:
    """(T,): below one half under the bar. Over it, a match that chance could give earns just over one half."""
    bar = weights.bar_scale * typical.clamp(1e-6, _CLOSEST_TYPICAL) ** weights.bar_power
    lead = ((match + _NO_MATCH) / bar).square()
    beyond_chance = 1 - (1 - _BENEFIT_OF_DOUBT) / (1 + (match / _CHANCE_MATCH).square())
    return torch.where(lead > 1, 1 + beyond_chance - beyond_chance / lead.square(), lead) / 2
