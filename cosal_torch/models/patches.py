"""An image as a grid of patch embeddings, and what those say of it alone."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.groups import INSIDE, OUTSIDE
from cosal_torch.models.layers import summing_to_one, to_peak, to_tokens, unit
from cosal_torch.runtime.constants import constant

IMAGE_CUES = {"attention": 3, "position": 5, "contrast": 4}
HINT_CUES = 12

_AFFINITY_SHARPNESS = 15.0
_CLUSTER_SHARPNESS = 40.0  # members are assigned softly, so that rounding cannot tip one over
_CLUSTER_ROUNDS = 3
_LEAST_ATTENTION = 0.05  # of the mean


class Patches(NamedTuple):
    embedding: Tensor
    """(T, P, D), of unit length."""
    affinity: Tensor
    """(T, P, P): each row averages over the patches that are like that one."""
    steps: Tensor
    """(T, P, 2): one minus the cosine with the patch below, and with the one to the right."""
    parts: Tensor
    """(T, M, D): the image's clusters of patches."""
    membership: Tensor
    """(T, P, M)."""

    @staticmethod
    def of(embedding: Tensor, parts: int) -> "Patches":
        count, side = embedding.shape[1], math.isqrt(embedding.shape[1])
        grid = embedding.unflatten(1, (side, side))
        below = F.pad(1 - (grid[:, 1:] * grid[:, :-1]).sum(3), (0, 0, 0, 1))
        beside = F.pad(1 - (grid[:, :, 1:] * grid[:, :, :-1]).sum(3), (0, 1))
        affinity = torch.bmm(_AFFINITY_SHARPNESS * embedding, embedding.mT)
        affinity = affinity.softmax(2, dtype=affinity.dtype)
        starts = embedding[:, constant(_scattered, embedding, count, parts)]
        return Patches(embedding, affinity, torch.stack([below, beside], 3).flatten(1, 2), *cluster(embedding, starts))

    @property
    def side(self) -> int:
        return math.isqrt(self.embedding.shape[1])

    def prototypes(self, weights: Tensor) -> Tensor:
        """(T, N, P) weights -> (T, N, D) unit means."""
        return unit(torch.bmm(weights, self.embedding))

    def cosines(self, vectors: Tensor) -> Tensor:
        """(T, N, D) unit vectors -> (T, P, N)."""
        return torch.bmm(self.embedding, vectors.mT)

    def part_means(self, values: Tensor) -> Tensor:
        """(T, P) -> (T, M)."""
        return (values[..., None] * self.membership).sum(1) / self.membership.sum(1).clamp(min=1)


def _scattered(patches: int, count: int) -> Tensor:
    """Rows at even steps, and columns by the golden ratio, so that no two lie in line."""
    side, steps = math.isqrt(patches), torch.arange(count) + 0.5
    return (steps * side / count).long() * side + (steps * (math.sqrt(5) - 1) / 2 % 1 * side).long()


def cluster(vectors: Tensor, starts: Tensor, weights: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """Soft k-means on the sphere, of (B, N, D) from (B, K, D) -> centres, and (B, N, K) membership."""
    centres = starts
    for _ in range(_CLUSTER_ROUNDS):
        membership = torch.bmm(vectors, _CLUSTER_SHARPNESS * centres.mT).detach().float().clamp(min=0).softmax(2)
        centres = unit(torch.bmm((membership * weights).mT, vectors) + 1e-3 * centres.detach())
    return centres, membership


def _places(side: int) -> Tensor:
    y, x = (axis.flatten() for axis in torch.meshgrid(*[torch.linspace(-1, 1, side)] * 2, indexing="ij"))
    return torch.stack([y, y * y, x * x, (y.abs().maximum(x.abs()) == 1).float()], 1)


def patch_places(patches: Patches) -> Tensor:
    """(T, P, 4): height from -1 to 1, its square, the square of the place across, and 1 on the border."""
    return constant(_places, patches.embedding, patches.side).expand(patches.embedding.shape[0], -1, -1)


def image_cues(patches: Patches, attention: Tensor) -> dict[str, Tensor]:
    """Whether each patch is on an object, from its image alone and the backbone's (T, P) attention."""
    height, high_or_low, to_one_side, on_border = patch_places(patches).unbind(2)
    attention = summing_to_one(attention + 1e-12)
    attended = (attention * attention.shape[1] + _LEAST_ATTENTION).log()
    of_alike = torch.bmm(patches.affinity, torch.stack([attended, high_or_low + to_one_side, on_border], 2))
    alike_attended, alike_off_centre, alike_on_border = of_alike.float().unbind(2)
    references = patches.prototypes(torch.stack([on_border, torch.ones_like(height), attention], 1))
    like_border, like_whole, like_attended = (3 * patches.cosines(references).float() - 1.5).unbind(2)
    return {
        "attention": torch.stack([attended, alike_attended, like_attended], 2),
        "position": torch.stack([height, high_or_low, to_one_side, alike_off_centre, 4 * alike_on_border], 2),
        "contrast": torch.cat([torch.stack([like_border, like_whole], 2), 3 * patches.steps], 2),
    }


class Hints(NamedTuple):
    """Prompts' marks as the network reads them. All is zero for an image without any."""

    marks: Tensor
    """(T, 3, 4g, 4g)."""
    shares: Tensor
    """(T, P, 3): how much of each patch is marked."""
    cues: Tensor
    """(T, P, HINT_CUES)."""

    @staticmethod
    def of(marks: Tensor, patches: Patches, scale: int) -> "Hints":
        fine = F.adaptive_avg_pool2d(marks, scale * patches.side)
        shares, touched = to_tokens(F.avg_pool2d(fine, scale)), to_tokens(F.max_pool2d(fine, scale))
        is_given = (shares.amax(1, keepdim=True) > 0).expand_as(shares)
        like_marked = (3 * patches.cosines(patches.prototypes(to_peak(shares, 1e-4).mT)) - 1) * is_given
        return Hints(fine, shares, torch.cat([2 * shares, 2 * touched, is_given, like_marked], 2))

    @property
    def is_marked(self) -> Tensor:
        return self.shares.amax((1, 2)) > 0

    @property
    def shows_object(self) -> Tensor:
        """(T,): whether it has a mask, a click or a box."""
        return (self.shares.sum(2) - self.shares[..., OUTSIDE]).amax(1) > 1e-4

    @property
    def is_masked(self) -> Tensor:
        """(T,): whether a mask says of every patch what it is."""
        return self.shows_object & ((self.shares[..., INSIDE] + self.shares[..., OUTSIDE]).mean(1) > 0.5)

    @property
    def is_counter_example(self) -> Tensor:
        return self.shares[..., OUTSIDE].amin(1) > 0.99

    def obeyed(self, beliefs: Tensor) -> Tensor:
        """(T, P) beliefs, or (T, 4g, 4g) ones."""
        marks = self.shares.mT if beliefs.ndim == 2 else self.marks
        return torch.minimum(torch.maximum(beliefs, marks[:, INSIDE]), 1 - marks[:, OUTSIDE])


class Encoding(NamedTuple):
    """All that is known of T images, each alone."""

    patches: Patches
    state: Tensor
    """(T, P, width)."""
    salience: Tensor
    """(T, P) log odds of the object that is marked, or else of the image's main object."""
    halfway_salience: Tensor
    certainty: Tensor
    """(T, P): how much a prompt's classifier should heed each patch."""
    detail: Tensor
    """(T, DETAIL_WIDTH, 4g, 4g)."""
    bins: Tensor
    """(T, 8g, 8g) colour bins."""
    layout: Tensor
    """(T, P, 3): each patch's mean colour, in Lab."""
    hints: Hints | None
