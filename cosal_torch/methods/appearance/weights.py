"""What each fitted number of `appearance` means. `fitting/appearance.py` writes their values to `fitted.py`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.matching.evidence import ColourEvidence
from cosal_torch.functional.regions.description import Features
from cosal_torch.functional.saliency.cues import PriorCues
from cosal_torch.runtime.constants import vector


class Leaks(NamedTuple):
    """How readily a random walk leaves the image by each side."""

    top: float
    bottom: float
    left_or_right: float


class PriorWeights(NamedTuple):
    barrier_scales: Features[float]
    """For the distance between neighbours, which weakens their link."""
    edge_barrier: float
    """What a step of Lab on their boundary adds to that distance."""
    likeness_scales: Features[float]
    """For comparing any two regions of an image."""
    distant_links: float
    """The strength of the link between like regions that do not touch."""
    leaks: Leaks
    stiffness: float
    """How firmly a region keeps its own score when scores are smoothed over the links."""
    cues: PriorCues[float]
    bias: float


class RoundWeights(NamedTuple):
    evidence: ColourEvidence[float]
    object_size: float
    """Of the log of the area believed so far, which reins in an object that is too large or too small."""
    prior: float
    last_round: float
    bias: float


class ConsensusWeights(NamedTuple):
    scales: Features[float]
    """For comparing regions across images."""
    rounds: tuple[RoundWeights, ...]


class MarkWeights(NamedTuple):
    """What a prompt adds to the prior of its own image."""

    inside: float
    outside: float
    like_inside: float
    """Of the log of how common the region's look is in what is marked as object."""
    like_outside: float
    bias: float


class PresenceWeights(NamedTuple):
    scales: Features[float]
    """For comparing whole objects."""
    bar_power: float
    """The match to beat is the exemplars' typical match to this power, so a varied group has almost no bar..."""
    bar_scale: float
    """... times this."""


class Weights(NamedTuple):
    prior: PriorWeights
    consensus: ConsensusWeights
    marks: MarkWeights
    prompted_consensus: ConsensusWeights
    presence: PresenceWeights


def as_vector(weights: Sequence[float | Tensor], like: Tensor) -> Tensor:
    """While they are being fitted, the weights are tensors that need gradients."""
    tensors = [weight for weight in weights if isinstance(weight, Tensor)]
    return torch.stack(tensors) if tensors else vector(like, *map(float, weights))
