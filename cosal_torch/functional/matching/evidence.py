"""Evidence from other images, by colour and texture, that a region belongs to the object they share.

T images of R regions are each judged by K exemplars.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import exact_products

_RARE = 0.004  # an object density below this says no more than "absent"
_UNCOMMON = 0.02
_BEST_PART_POWER = 3  # of the mean that stands for the best-matching part of an object


class Sides(NamedTuple):
    """Something about an image's object, and the same about its background."""

    object: Tensor
    background: Tensor

    @staticmethod
    def of(stacked: Tensor) -> "Sides":
        """From (..., 2, R)."""
        return Sides(*stacked.unbind(-2))


class Comparison(NamedTuple):
    """How common each region's look is in objects, and then in backgrounds."""

    theirs: Tensor
    """(T, K, 2, R): in each exemplar's."""
    own: Tensor
    """(T, 2, R): in the image's own."""
    objects: Tensor
    """(T, R): the image's object, as a distribution over its regions."""
    votes: Tensor
    """(T, K), summing to one."""


class ColourEvidence[Value](NamedTuple):
    """The evidence, in the order that `colour_evidence` stacks it, or a weight for each."""

    in_every_object: Value
    """The region's look is in all the exemplars' objects, more than the rest of the image's object is."""
    in_every_background: Value
    keeps_up: Value
    """Where some part of the object matches well, the parts that fall short of it are likely distractors."""
    in_some_object: Value
    """Its look is commoner in the exemplars' objects than in their backgrounds."""
    in_some_object_if_alike: Value
    """The same, as far as the objects match at all. In a varied class, colour says little."""
    in_own_object: Value
    """It is commoner in the image's own object than in its background, which completes an object from its parts."""
    alike: Value
    """How far the objects match, which is one value for the whole image."""


def belief_weights(logits: Tensor, area: Tensor) -> Tensor:
    """(..., R) log odds -> (..., 2, R): the object and the background, each as a distribution over regions."""
    mass = torch.stack([logits, -logits], -2).clamp(min=-20).sigmoid() * area[..., None, :]
    return mass / mass.sum(-1, keepdim=True)


def object_match(theirs: Tensor, objects: Tensor, overlaps: Tensor, own_overlaps: Tensor) -> Tensor:
    """(T, K) in [0, 1]: the cosine between an image's object and each exemplar's, as densities over looks.

    Args:
        theirs: (T, K, R), how common each region's look is in each exemplar's object.
        objects: (T, R), the image's object as a distribution over its regions.
        overlaps, own_overlaps: (T, K) and (T,), how common each object's looks are in that object itself.
    """
    return (theirs * objects[:, None]).sum(2) * (overlaps * own_overlaps[:, None]).rsqrt()


@exact_products
def colour_evidence(comparison: Comparison) -> Tensor:
    """-> (T, evidence, R), as `ColourEvidence` lists it."""
    theirs, own, objects, votes = comparison
    floors, flat = vector(own, _RARE, _UNCOMMON)[:, None], (len(own), -1, own.shape[1] * own.shape[2])
    floored = theirs + floors
    # A mean of logs is high only for what is in every exemplar; a log of the mean, for what is in any.
    in_every = (votes[:, None] @ floored.log().view(flat)).view_as(own)
    in_any = Sides.of((votes[:, None] @ floored.view(flat)).view_as(own).clamp(min=_RARE).log())
    in_own = Sides.of((own + _UNCOMMON).log())
    beyond_the_object = Sides.of(in_every - in_every @ objects[..., None])
    match = Sides.of(in_every).object
    best = ((_BEST_PART_POWER * match).exp() * objects).sum(1, keepdim=True).log() / _BEST_PART_POWER
    alike, in_some_object = (best / 2).exp(), in_any.object - in_any.background
    evidence = ColourEvidence(
        in_every_object=beyond_the_object.object,
        in_every_background=beyond_the_object.background,
        keeps_up=(match - best) * alike,
        in_some_object=in_some_object,
        in_some_object_if_alike=in_some_object * alike,
        in_own_object=in_own.object - in_own.background,
        alike=alike.expand_as(match),
    )
    return torch.stack(evidence, 1)
