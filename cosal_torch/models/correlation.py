"""Comparing query images with their group's memory. No cue names a class, and each is of the order of one."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.groups import SupportWeights
from cosal_torch.functional.matching.palettes import palette_odds
from cosal_torch.models.adapters import DETAIL_SCALE
from cosal_torch.models.layers import summing_to_one, to_peak, to_tokens, unit
from cosal_torch.models.memory import Prototypes, Scenes, mean_embeddings
from cosal_torch.models.patches import Encoding

VIEWS = 2
"""Ways to weigh the support set: all that is trusted; and only what is prompted, or else the likest scenes."""
SCENE_CUES = {"recurrence": 3, "stillness": 2, "rejection": 2, "support": 3}
OBJECT_CUES = {
    "discriminant": 3 * VIEWS,
    "prototype": 3 * VIEWS,
    "correspondence": 2 * VIEWS + 1,
    "colour": VIEWS,
    "consensus": 3 * VIEWS,
    "corroboration": 2 * VIEWS + 1,
    "classifier": 3,
}
MATCH_CUES = 3 * VIEWS + 5

_PART_PENALTY = 0.5  # the cosine that a part loses for being on the other side
_SCENE_SHARPNESS = 10.0
_LEAST_TRUST = 0.01
_STILL = 2.0  # in Lab: a patch that differs by less from one photo to the next has not changed


class Correlation(NamedTuple):
    """Of T queries with their support images, whatever the object."""

    centred: Tensor
    """(T, P, D): the embedding, less the group's mean."""
    part_cosines: Tensor
    """(T, K, M, P)."""
    anchors: Tensor
    """(T, K): the prompted images, or else the votes of the likest scenes."""
    cues: dict[str, Tensor]


def _on_patches(cues: Tensor, like: Tensor) -> Tensor:
    """(T, N) -> (T, P, N)."""
    return cues[:, None].expand(-1, like.shape[1], -1)


def correlate(images: Encoding, scenes: Scenes, support: SupportWeights) -> Correlation:
    patches, votes = images.patches, support.votes
    mean, directions, parts, layouts, rejections, prompted = (field[support.group] for field in scenes)
    part_cosines = torch.bmm(parts.flatten(1, 2), patches.embedding.mT).unflatten(1, parts.shape[1:3])

    # Whether something like each patch is in the other images at all, whatever they believe.
    best = part_cosines.amax(2).float()
    usual = (best * votes[..., None]).sum(1)
    spread = (((best - usual[:, None]).square() * votes[..., None]).sum(1) + 1e-4).sqrt()
    at_home = patches.cosines(patches.parts).amax(2)

    is_still = (-(layouts - images.layout[:, None]).square().sum(3) / _STILL**2).clamp(min=-20).exp()
    stillness = (is_still * votes[..., None]).sum(1)

    has_rejections = rejections.amax((1, 2))[:, None]
    penalties = (_PART_PENALTY * (rejections - 1)).to(part_cosines.dtype)
    rejected = (4 * (part_cosines + penalties[..., None]).amax((1, 2)) - 1) * has_rejections

    is_prompted = prompted.amax(1, keepdim=True)
    likeness = (directions * unit(patches.embedding.mean(1))[:, None]).sum(2).detach()
    anchors = torch.where(is_prompted > 0, prompted, votes * (_SCENE_SHARPNESS * (likeness - 1)).exp())
    photos = support.shares.sum(1, keepdim=True).clamp(min=1)[support.group]
    cues = {
        "recurrence": torch.stack([5 * usual - 2, 5 * (usual - at_home) + 1.5, 10 * spread - 1], 2),
        "stillness": 2 * torch.stack([stillness, stillness.mean(1, keepdim=True).expand_as(stillness)], 2),
        "rejection": torch.stack([rejected, has_rejections.expand_as(rejected)], 2),
        "support": _on_patches(torch.cat([2 / photos, 2 * is_prompted, (likeness * votes).sum(1, True)], 1), usual),
    }
    return Correlation(patches.embedding - mean[:, None], part_cosines, anchors, cues)


class Evidence(NamedTuple):
    """The prototypes of each of T queries' group, and the (T, VIEWS, K) weights that it gives them."""

    prototypes: Prototypes
    views: Tensor
    mean: Tensor

    @staticmethod
    def of(prototypes: Prototypes, scenes: Scenes, correlation: Correlation, support: SupportWeights) -> "Evidence":
        prototypes = Prototypes(*(field[support.group] for field in prototypes))
        votes = torch.stack([support.votes, correlation.anchors], 1)
        views = votes * (prototypes.trust[:, None] + _LEAST_TRUST).square()
        return Evidence(prototypes, summing_to_one(views), scenes.mean[support.group])

    def pooled(self, values: Tensor) -> Tensor:
        """(T, K, N) -> (T, VIEWS, N)."""
        return torch.bmm(self.views.to(values.dtype), values).float()

    @property
    def is_heard(self) -> Tensor:
        """(T, K): whether a support image has a fair part in either view."""
        return (to_peak(self.views.mT, 1e-6) > 0.1).any(2)

    def colour_odds(self, bins: Tensor) -> Tensor:
        """(T, h, w) bins -> (T, VIEWS, h, w) log odds of the object."""
        sides = self.pooled(self.prototypes.palettes.flatten(2)).unflatten(2, (2, -1))
        odds = [palette_odds(bins.flatten(1), view) for view in sides.unbind(1)]
        return torch.stack(odds, 1).unflatten(2, bins.shape[1:])


def object_cues(images: Encoding, correlation: Correlation, evidence: Evidence, response: Tensor) -> dict[str, Tensor]:
    """`response` is the prompt classifier's, (T, 1, 4g, 4g)."""
    patches, prototypes = images.patches, evidence.prototypes
    discriminant = evidence.pooled(prototypes.discriminants)
    objects = evidence.pooled(prototypes.objects) - evidence.mean[:, None]
    usual = (discriminant * objects).sum(2)[:, None].clamp(min=0.05)
    responses = torch.bmm(correlation.centred, discriminant.mT)
    smoothed, responses = torch.bmm(patches.affinity, responses).float(), responses.float()
    scaled = [responses / usual, to_peak(responses), to_peak(smoothed)]

    common, background = evidence.pooled(unit(prototypes.objects)), evidence.pooled(unit(prototypes.backgrounds))
    like_object, like_background = patches.cosines(unit(torch.cat([common, background], 1))).float().chunk(2, 2)
    below_best = like_object - like_object.amax(1, keepdim=True)

    penalty = (_PART_PENALTY * prototypes.part_beliefs[..., None]).to(correlation.part_cosines.dtype)
    object_parts = (correlation.part_cosines + penalty).amax(2) - _PART_PENALTY
    object_part = evidence.pooled(object_parts).mT
    background_part = evidence.pooled((correlation.part_cosines - penalty).amax(2)).mT
    best_part = (object_parts * evidence.is_heard[..., None]).amax(1)[..., None]

    of_each = torch.stack([prototypes.areas, prototypes.trust, prototypes.conflicts], 2)
    area, trust, conflict = evidence.pooled(of_each).unbind(2)
    consensus = torch.cat([(area + 1e-3).log() / 2 + 1, 2 * trust - 1, 3 * common.norm(dim=2) - 2], 1)
    # Whether the two views mean the same thing, and whether either takes in what the prompts rule out.
    of_other_view = ((discriminant * objects.flip(1)).sum(2) / usual[:, 0]).clamp(0, 2)
    corroboration = 3 * torch.cat([of_other_view - 1, unit(common).prod(1).sum(1, keepdim=True) - 1, conflict], 1)
    mean_response = to_tokens(F.avg_pool2d(response, DETAIL_SCALE))
    classifier = [mean_response, to_peak(mean_response, 0.1), to_tokens(F.max_pool2d(response, DETAIL_SCALE))]
    return {
        "discriminant": 2 * torch.cat(scaled, 2).clamp(-1, 2),
        "prototype": 4 * torch.cat([like_object - 0.25, like_object - like_background, below_best + 0.25], 2),
        "correspondence": 4 * torch.cat([object_part - 0.25, object_part - background_part, best_part - 0.25], 2),
        "colour": to_tokens(F.avg_pool2d(evidence.colour_odds(images.bins[:, ::2, ::2]), DETAIL_SCALE)),
        "consensus": _on_patches(consensus, responses),
        "corroboration": _on_patches(corroboration.detach(), responses),
        "classifier": 2 * torch.cat(classifier, 2).clamp(-1, 2),
    }


def match_cues(beliefs: Tensor, palettes: Tensor, images: Encoding, evidence: Evidence) -> Tensor:
    """(T, MATCH_CUES): whether what was found, by (T, P) beliefs and its palettes, is what the others hold."""
    prototypes = evidence.prototypes
    found, background = mean_embeddings(beliefs, images).unbind(1)
    theirs = unit(prototypes.objects)
    cosines, common = (theirs * unit(found)[:, None]).sum(2), evidence.pooled(theirs)
    colours = (prototypes.palettes[:, :, 0] * palettes[:, None, 0]).sqrt().sum(2)
    match, colour_match = evidence.pooled(torch.stack([cosines, colours], 2)).unbind(2)
    own = [
        (cosines * evidence.is_heard).amax(1),
        # A bare texture has nothing that stands apart from the rest of it.
        (unit(found) * unit(background)).sum(1),
        images.patches.embedding.mean(1).norm(dim=1),
        found.norm(dim=1),
        (beliefs.mean(1) + 1e-3).log() / 10 + 0.8,
    ]
    against_agreement = match - common.square().sum(2) + 0.6
    return 5 * torch.cat([match, colour_match, against_agreement, torch.stack(own, 1)], 1) - 3
