"""An image as a grid of a backbone's patch features, with cues about each patch that name no class."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.runtime.constants import constant
from cosal_torch.runtime.precision import exact_products

PARTS = 32
SEMANTIC_CUES = 13

_KINSHIP_SHARPNESS = 15.0
_CLUSTER_SHARPNESS = 60.0  # members are assigned softly, so that rounding cannot tip one over
_CLUSTER_ROUNDS = 4
_LEAST_ATTENTION = 0.05  # of the mean


class Patches(NamedTuple):
    """T images of P patches, in a square grid."""

    features: Tensor
    """(T, P, D), of unit length."""
    attention: Tensor
    """(T, P), summing to one."""
    kinship: Tensor
    """(T, P, P): each row averages over the patches that are like that one."""
    steps: Tensor
    """(T, 2, P): one minus the cosine with the patch below, and with the one to the right."""
    parts: Tensor
    """(T, PARTS, D): the image's clusters of features."""
    membership: Tensor
    """(T, P, PARTS)."""

    @property
    def side(self) -> int:
        return math.isqrt(self.features.shape[1])


def cluster(vectors: Tensor, starts: Tensor, weights: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """Soft k-means on the sphere, of (B, N, D) from (B, K, D) -> centres, and (B, N, K) membership."""
    centres = starts
    for _ in range(_CLUSTER_ROUNDS):
        membership = (_CLUSTER_SHARPNESS * vectors @ centres.mT).clamp_(min=0).softmax(2)
        centres = F.normalize((membership * weights).mT @ vectors + 1e-3 * centres, dim=2)
    return centres, membership


@exact_products
def describe_patches(planes: Tensor, attention: Tensor) -> Patches:
    """From (T, D, g, g) features and (T, g, g) attention, which is not negative."""
    grid = F.normalize(planes.permute(0, 2, 3, 1), dim=3).contiguous()
    features = grid.flatten(1, 2)
    below = F.pad(1 - (grid[:, 1:] * grid[:, :-1]).sum(3), (0, 0, 0, 1))
    beside = F.pad(1 - (grid[:, :, 1:] * grid[:, :, :-1]).sum(3), (0, 1))
    starts = features[:, torch.arange(PARTS, device=planes.device) * (features.shape[1] - 1) // (PARTS - 1)]
    return Patches(
        features,
        F.normalize(attention.flatten(1) + 1e-12, p=1, dim=1),
        (_KINSHIP_SHARPNESS * features @ features.mT).softmax(2),
        torch.stack([below, beside], 1).flatten(2),
        *cluster(features, starts),
    )


def _places(side: int) -> Tensor:
    y, x = (axis.flatten() for axis in torch.meshgrid(*[torch.linspace(-1, 1, side)] * 2, indexing="ij"))
    return torch.stack([y, y * y, x * x, (y.abs().maximum(x.abs()) == 1).float()], 1)


def patch_places(patches: Patches) -> Tensor:
    """(P, 4): height from -1 to 1, its square, the square of the place across, and 1 on the border."""
    return constant(_places, patches.attention, patches.side)


def prototypes(weights: Tensor, embeddings: Tensor) -> Tensor:
    """(..., M, P) weights and (..., P, D) embeddings -> (..., M, D) unit means."""
    return F.normalize(weights @ embeddings, dim=-1)


@exact_products
def semantic_cues(patches: Patches) -> Tensor:
    """(T, P, SEMANTIC_CUES): whether each patch is on an object, from its image alone. Each is of the order of one."""
    places = patch_places(patches).expand(len(patches.features), -1, -1)
    height, high_or_low, to_one_side, on_border = places.unbind(2)
    attended = (patches.attention * places.shape[1] + _LEAST_ATTENTION).log()
    of_kin = patches.kinship @ torch.stack([attended, high_or_low + to_one_side, on_border], 2)
    kin_attended, kin_off_centre, kin_on_border = of_kin.unbind(2)
    references = prototypes(torch.stack([on_border, torch.ones_like(height), patches.attention], 1), patches.features)
    like_border, like_whole, like_attended = (3 * patches.features @ references.mT - 1.5).unbind(2)
    rarity = patches.kinship.diagonal(dim1=1, dim2=2).log() / 2 + 1
    cues = [attended, kin_attended, height, high_or_low, to_one_side, kin_off_centre, 4 * kin_on_border]
    return torch.stack([*cues, like_border, like_whole, like_attended, rarity, *(3 * patches.steps).unbind(1)], 2)
