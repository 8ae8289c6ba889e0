"""Evidence from other images that a region belongs to the object they share.

B groups have M images to judge and K exemplars, of R regions each. `votes` (B, M, K) is how much each exemplar
counts for each image: rows sum to one, and an image has no vote on itself.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.regions.graph import gaussian_likeness
from cosal_torch.runtime.constants import vector

_RARE = 0.004  # an object density below this says no more than "absent"
_UNCOMMON = 0.02


class Comparison(NamedTuple):
    """How common each region's look is in objects, and then in backgrounds."""

    theirs: Tensor
    """(B, M, K, 2, R): in each exemplar's."""
    own: Tensor
    """(B, M, 2, R): in the image's own."""
    objects: Tensor
    """(B, M, 1, R): the image's object, as a distribution over its regions."""
    overlaps: Tensor
    """(B, K): how common the looks of each exemplar's object are in that object."""
    votes: Tensor


def belief_weights(logits: Tensor, area: Tensor) -> Tensor:
    """(..., R) log odds -> (..., 2, R): the object and the background, each as a distribution over regions."""
    mass = (torch.stack([logits, -logits], -2).clamp(-20, 20).sigmoid()) * area[..., None, :]
    return mass / mass.sum(-1, keepdim=True)


def cross_likeness(exemplars: Tensor, images: Tensor) -> Tensor:
    """(B, K, R, D) and (B, M, R, D) features -> (B, K, R, M * R)."""
    return gaussian_likeness(exemplars.flatten(1, 2), images.flatten(1, 2)).unflatten(1, exemplars.shape[1:3])


def densities(beliefs: Tensor, likeness: Tensor) -> Tensor:
    """(B, K, 2, R) `belief_weights` of exemplars and their `cross_likeness` -> (B, M, K, 2, R)."""
    return (beliefs @ likeness).unflatten(3, (-1, beliefs.shape[3])).movedim(3, 1)


def object_match(comparison: Comparison) -> Tensor:
    """(B, M) in [0, 1]: the mean cosine between an image's object and the exemplars', as densities over looks."""
    theirs, own, objects, overlaps, votes = comparison
    shared, own_overlap = ((density * objects).sum(3) for density in (theirs[:, :, :, 0], own[:, :, :1]))
    return (votes * shared * (overlaps[:, None] * own_overlap).rsqrt()).sum(2)


def colour_evidence(comparison: Comparison) -> Tensor:
    """(B, M, 5, R): how each region's look is found in the exemplars' objects and backgrounds, and in its own."""
    theirs, own, objects, _, votes = comparison
    floors, votes = vector(own, _RARE, _UNCOMMON)[:, None], votes[..., None, None]
    # A mean of logs is high only for what is in every exemplar; a log of the mean, for what is in any.
    in_every, in_any = ((theirs + floors).log() * votes).sum(2), ((theirs * votes).sum(2) + floors).log()
    in_objects, in_backgrounds = (in_every - (in_every * objects).sum(3, keepdim=True)).unbind(2)
    # Where some part of the object matches well, the parts that fall short of it are likely distractors.
    best = ((3 * in_every[:, :, 0]).exp() * objects[:, :, 0]).sum(2, keepdim=True).log() / 3
    shortfall = (in_every[:, :, 0] - best) * (best / 2).exp()
    in_own = (own + _UNCOMMON).log()
    evidence = [
        in_objects,
        in_backgrounds,
        4 * shortfall,
        in_any[:, :, 0] - in_any[:, :, 1],
        in_own[:, :, 0] - in_own[:, :, 1],
    ]
    return torch.stack(evidence, 2)


def prototypes(weights: Tensor, embeddings: Tensor) -> Tensor:
    """(..., 2, R) `belief_weights` and (..., R, D) embeddings -> (..., 2, D) unit object and background means."""
    return F.normalize(weights @ embeddings, dim=-1)


def semantic_evidence(embeddings: Tensor, weights: Tensor, own: Tensor, exemplars: Tensor, votes: Tensor) -> Tensor:
    """(B, M, 4, R): (B, M, R, D) unit embeddings against the image's `own` and the `exemplars`' `prototypes`."""
    common = F.normalize((votes @ exemplars.flatten(2)).unflatten(2, (2, -1)), dim=3)
    objects, background, own_object, own_background = (torch.cat([common, own], 2) @ embeddings.mT).unbind(2)
    evidence = [
        10 * (objects - background),
        10 * (objects - (objects * weights[:, :, 0]).sum(2, keepdim=True)),
        3 * (own_object - own_background),
        5 * (objects / objects.amax(2, keepdim=True).clamp(min=0.1) - 0.7),
    ]
    return torch.stack(evidence, 2)
