"""Evidence from other images that a region belongs to the object they share.

B groups have M images to judge and K exemplars, of R regions each. `votes` (B, M, K) is how much each exemplar
counts for each image: rows sum to one, and an image has no vote on itself.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.region_graph import gaussian_likeness

_RARE = 0.004  # an object density below this says no more than "absent"
_UNCOMMON = 0.02


def belief_weights(logits: Tensor, area: Tensor) -> Tensor:
    """(..., R) log odds -> (..., 2, R): the object and the background, each as a distribution over regions."""
    mass = (torch.stack([logits, -logits], -2).clamp(-20, 20).sigmoid()) * area[..., None, :]
    return mass / mass.sum(-1, keepdim=True)


def cross_likeness(exemplars: Tensor, images: Tensor) -> Tensor:
    """(B, K, R, D) and (B, M, R, D) features -> (B, K, R, M * R)."""
    return gaussian_likeness(exemplars.flatten(1, 2), images.flatten(1, 2)).unflatten(1, exemplars.shape[1:3])


def colour_evidence(
    densities: Tensor, own_densities: Tensor, weights: Tensor, overlaps: Tensor, votes: Tensor
) -> tuple[Tensor, Tensor]:
    """Compare each region's look with the exemplars' objects and backgrounds.

    Args:
        densities: (B, M, K, 2, R), of each exemplar's object and background, at each region's features.
        own_densities: (B, M, 2, R), the same of the image's own.
        weights: (B, M, 2, R), its `belief_weights`.
        overlaps: (B, K), each exemplar's object density averaged over that object.

    Returns:
        (B, M, 5, R) evidence, and the (B, M) match in [0, 1] of each image's object with the exemplars'.
    """
    objects = weights[:, :, :1]
    shared = (densities[:, :, :, 0] * objects).sum(3)
    match = (votes * shared * (overlaps[:, None] * (own_densities[:, :, :1] * objects).sum(3)).rsqrt()).sum(2)

    def pool(values: Tensor) -> Tensor:
        return (values * votes[..., None]).sum(2)

    # A mean of logs is high only for what is in every exemplar; a log of the mean, for what is in any.
    in_every = torch.stack(
        [pool((densities[:, :, :, 0] + _RARE).log()), pool((densities[:, :, :, 1] + _UNCOMMON).log())], 2
    )
    in_objects, in_backgrounds = (in_every - (in_every * objects).sum(3, keepdim=True)).unbind(2)
    in_any = ((pool(densities[:, :, :, 0]) + _RARE) / (pool(densities[:, :, :, 1]) + _UNCOMMON)).log()
    own = ((own_densities[:, :, 0] + _UNCOMMON) / (own_densities[:, :, 1] + _UNCOMMON)).log()
    return torch.stack([in_objects, in_backgrounds, 2 * match[..., None] * in_objects, in_any, own], 2), match


def prototypes(weights: Tensor, embeddings: Tensor) -> Tensor:
    """(..., 2, R) `belief_weights` and (..., R, D) embeddings -> (..., 2, D) unit object and background means."""
    return F.normalize(weights @ embeddings, dim=-1)


def semantic_evidence(
    embeddings: Tensor, weights: Tensor, own: Tensor, exemplars: Tensor, votes: Tensor
) -> tuple[Tensor, Tensor]:
    """Compare (B, M, R, D) unit embeddings with the image's own and with the (B, K, 2, D) exemplars' `prototypes`.

    Returns (B, M, 4, R) evidence, and the (B, M) cosine of each image's object with the exemplars'.
    """
    common = F.normalize((votes @ exemplars.flatten(2)).unflatten(2, (2, -1)), dim=3)
    objects, background, own_object, own_background = (torch.cat([common, own], 2) @ embeddings.mT).unbind(2)
    evidence = [
        10 * (objects - background),
        10 * (objects - (objects * weights[:, :, 0]).sum(2, keepdim=True)),
        3 * (own_object - own_background),
        5 * (objects / objects.amax(2, keepdim=True).clamp(min=0.1) - 0.7),
    ]
    return torch.stack(evidence, 2), (votes * (own[:, :, 0] @ exemplars[:, :, 0].mT)).sum(2).relu()
