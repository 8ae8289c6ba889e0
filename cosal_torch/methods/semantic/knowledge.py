"""What `semantic` learns of each group, and how the exemplars' beliefs become that."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.matching.candidates import Whitening
from cosal_torch.functional.matching.groups import Groups
from cosal_torch.functional.matching.meanings import Testimony
from cosal_torch.functional.matching.palettes import palettes
from cosal_torch.functional.matching.patches import PARTS
from cosal_torch.methods.semantic.description import Sight, to_peak
from cosal_torch.methods.semantic.networks import PRESENCE_CUES


class Rival(NamedTuple):
    """For a group that nobody has guided: the other thing that its object might be."""

    testimony: Testimony
    """Of each exemplar's most salient object."""
    seed_merit: Tensor
    """(G,): the ranker's log odds for the best candidate, which says how far to trust that instead."""


class SemanticKnowledge(NamedTuple):
    mean: Tensor
    """(G, D): the mean feature of the group."""
    scenes: Tensor
    """(G, K, D): that of each exemplar."""
    parts: Tensor
    """(G, K, PARTS, D)."""
    testimony: Testimony
    trust: Tensor
    """(G, K): how far each exemplar is believed to hold the object."""
    rejected: Tensor
    """(G, D): the unit mean feature under negative clicks, or zero."""
    typical: Tensor
    """(G, PRESENCE_CUES): the exemplars' mean cues of presence."""
    rival: Rival | None


def match_cue(cosines: Tensor) -> Tensor:
    """Brings the cosine between two objects' mean features to the order of one."""
    return 5 * cosines - 3


def sides_of(beliefs: Tensor) -> Tensor:
    """(T, N) -> (T, 2, N) weights of the object and of the background, which leave out what is doubtful."""
    return torch.stack([beliefs, 1 - beliefs], 1).square()


def mean_features(beliefs: Tensor, sight: Sight) -> Tensor:
    """(T, P) -> (T, 2, D): of the object and of the background."""
    return (F.normalize(sides_of(beliefs) + 1e-6, p=1, dim=2) @ sight.patches.features).float()


def testify(beliefs: Tensor, sight: Sight, whitening: Whitening, groups: Groups) -> Testimony:
    """From the exemplars' (E, P) beliefs."""
    beliefs, membership = to_peak(beliefs), sight.patches.membership
    objects, backgrounds = map(groups.padded, mean_features(beliefs, sight).unbind(1))
    part_beliefs = (beliefs[:, None] @ membership)[:, 0] / membership.sum(1).clamp(min=1)
    fine = resize(beliefs.unflatten(1, (1, sight.patches.side, -1)), (sight.lab.shape[2], sight.lab.shape[3]))
    return Testimony(
        objects=objects,
        backgrounds=backgrounds,
        directions=whitening.directions(objects),
        part_beliefs=groups.padded(to_peak(part_beliefs)),
        palettes=groups.padded(palettes(sight.bins, sides_of(fine.flatten(1)))),
        areas=groups.padded(beliefs.mean(1)),
    )


def from_means(objects: Tensor, backgrounds: Tensor, colours: Tensor, areas: Tensor) -> SemanticKnowledge:
    """Knowledge from nothing but each exemplar's (G, K, D) unit means, (G, K, 2, BINS) palettes and (G, K) areas."""
    scenes = F.normalize(torch.lerp(backgrounds, objects, areas[..., None]), dim=2)
    mean, halves = scenes.mean(1), torch.arange(PARTS, device=objects.device) < PARTS // 2
    testimony = Testimony(
        objects, backgrounds, objects - mean[:, None], halves.float().expand(*areas.shape, -1), colours, areas
    )
    parts = torch.where(halves[:, None], objects[:, :, None], backgrounds[:, :, None])
    # Of the cues of presence only the first, how well the objects match, can be had from these.
    count = objects.shape[1]
    match = ((objects @ objects.mT).sum((1, 2)) - count) / (count * (count - 1))
    typical = F.pad(match_cue(match)[:, None], (0, PRESENCE_CUES - 1))
    return SemanticKnowledge(
        mean, scenes, parts, testimony, torch.ones_like(areas), torch.zeros_like(mean), typical, None
    )
