"""Evidence from other images, by a backbone's features, that a patch belongs to the object they share."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.palettes import palette_odds
from cosal_torch.functional.matching.patches import Patches
from cosal_torch.runtime.precision import exact_products

SEMANTIC_EVIDENCE = 11
_PART_PENALTY = 0.5  # the cosine that a part loses for being on the other side


class Testimony(NamedTuple):
    """What each of K exemplars believes of its own image. Every field is (groups, K, ...)."""

    objects: Tensor
    """(..., D): the mean feature of its object."""
    backgrounds: Tensor
    directions: Tensor
    """(..., D): that mean, whitened by the group."""
    part_beliefs: Tensor
    """(..., PARTS)."""
    palettes: Tensor
    """(..., 2, BINS)."""
    areas: Tensor


@exact_products
def semantic_evidence(
    patches: Patches, bins: Tensor, part_cosines: Tensor, mean: Tensor, testimony: Testimony, votes: Tensor
) -> Tensor:
    """-> (T, P, juries * SEMANTIC_EVIDENCE), each of the order of one.

    Args:
        bins: (T, pixels) colour bins, of a picture that is a whole number of times finer than the patches.
        part_cosines: (T, P, K, PARTS), with each exemplar's parts.
        mean: (T, D), the mean feature of each image's group.
        testimony: that of each image's group, so (T, K, ...).
        votes: (T, juries, K): several ways to weigh the exemplars, each of which gives its own evidence.
    """
    count, juries, _ = votes.shape
    common = votes @ F.normalize(testimony.objects, dim=2)
    background = F.normalize(votes @ F.normalize(testimony.backgrounds, dim=2), dim=2)
    direction = votes @ testimony.directions
    vectors = torch.cat([direction, F.normalize(common, dim=2), background], 1)
    response, like_object, like_background = (patches.features @ vectors.mT).chunk(3, 2)
    response = response - mean[:, None] @ direction.mT
    usual = (direction * (votes @ testimony.objects - mean[:, None])).sum(2)[:, None]
    smoothed = patches.kinship @ response

    penalty = _PART_PENALTY * testimony.part_beliefs[:, None]
    object_part = ((part_cosines + penalty).amax(3) - _PART_PENALTY) @ votes.mT
    background_part = (part_cosines - penalty).amax(3) @ votes.mT

    sides = (votes @ testimony.palettes.flatten(2)).view(count * juries, 2, -1)
    odds = palette_odds(bins.repeat_interleave(juries, 0), sides)
    fineness = math.isqrt(bins.shape[1]) // patches.side
    odds = odds.view(count, juries, patches.side, fineness, patches.side, fineness)
    evidence = [
        2 * (response / usual.clamp(min=1e-3)).clamp(-1, 2),
        2 * (response / response.amax(1, keepdim=True).clamp(min=1e-3)).clamp(min=-1),
        2 * (smoothed / smoothed.amax(1, keepdim=True).clamp(min=1e-3)).clamp(min=-1),
        4 * like_object - 1,
        4 * (like_object - like_background),
        4 * (like_object - like_object.amax(1, keepdim=True)) + 1,
        4 * object_part - 1,
        5 * (object_part - background_part),
        odds.mean((3, 5)).flatten(2).mT,
        ((votes @ testimony.areas[..., None] + 1e-3).log() / 2 + 1).mT,
        (3 * common.norm(dim=2) - 2)[:, None],  # how well the exemplars agree
    ]
    return torch.cat([one.expand_as(response) for one in evidence], 2)
