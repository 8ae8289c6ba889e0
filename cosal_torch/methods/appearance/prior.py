"""What is believed of each region before the group is looked at."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.matching.groups import INSIDE, OUTSIDE
from cosal_torch.functional.regions.description import Regions
from cosal_torch.functional.regions.graph import Diffusion, diffusion
from cosal_torch.functional.saliency.cues import prior_cues
from cosal_torch.methods.appearance.looks import likeness_within
from cosal_torch.methods.appearance.weights import MarkWeights, PriorWeights, as_vector
from cosal_torch.ops.affinities import FARTHEST, squared_distances

_LEAST_SQUARED_BARRIER = 4e-3  # keeps the root smooth between equal regions
_WALK_FADING = 1 / 32  # per unit of area, so that even a walled-in walk ends
_RARE_IN_MARKS = 0.05
_JOINING_FADES, _TRACE = 0.1, 1e-6  # a mark spreads almost evenly through its piece, and leaves none elsewhere


class Prior(NamedTuple):
    scores: Tensor
    """(T, R): the log odds that a region is on an object, before smoothing."""
    smooth: Diffusion
    likeness: Tensor
    """(T, R, R)."""


def find_prior(regions: Regions, weights: PriorWeights) -> Prior:
    scaled = regions.features * as_vector(weights.barrier_scales, regions.area)
    distances = squared_distances(scaled, scaled).add_(_LEAST_SQUARED_BARRIER).clamp_(min=1e-3).sqrt_()
    likeness = likeness_within(regions.features, weights.likeness_scales)
    barriers = distances.addcmul(regions.edge, as_vector([weights.edge_barrier], regions.area))
    links = (likeness * weights.distant_links).addcdiv_(regions.contact, barriers.clamp_(0, FARTHEST).exp_())

    leak = regions.border @ as_vector((*weights.leaks, weights.leaks.left_or_right), regions.area)
    enclosure = diffusion(links, regions.area * _WALK_FADING, leak)(torch.ones_like(regions.area))
    scores = prior_cues(regions, likeness, enclosure, scaled) @ as_vector(weights.cues, regions.area) + weights.bias
    return Prior(scores, diffusion(links, regions.area * weights.stiffness), likeness)


def with_marks(prior: Prior, marks: Tensor, regions: Regions, weights: MarkWeights) -> Prior:
    """Add what prompts say. `marks` (T, R, 2) is each region's marked share; an image with none is left alone."""
    most = marks.amax(1, keepdim=True)
    marks, is_marked = marks / most.clamp(min=1e-6), most > 0  # a click marks all of the region that it is on
    mass = marks * regions.area[..., None]
    likeness = prior.likeness @ (mass / mass.sum(1, keepdim=True).clamp(min=1e-9))
    kinship = (likeness + _RARE_IN_MARKS).log() * is_marked
    added = (
        weights.inside * marks[..., INSIDE]
        + weights.outside * marks[..., OUTSIDE]
        + weights.like_inside * kinship[..., INSIDE]
        + weights.like_outside * kinship[..., OUTSIDE]
        + weights.bias * is_marked.any(2)
    )
    # A click marks too little to rule out other salient things by itself.
    penalty = weights.outside * is_marked[..., INSIDE]
    scores = prior.scores + added + penalty * (likeness[..., OUTSIDE] - likeness[..., INSIDE]).relu()
    others = _other_things(prior.smooth(scores) > 0, marks[..., INSIDE], regions, prior.likeness)
    return prior._replace(scores=scores + penalty * others)


def _other_things(is_salient: Tensor, inside: Tensor, regions: Regions, likeness: Tensor) -> Tensor:
    """(T, R) in [0, 1]: salient regions that neither join what is marked `inside`, nor look like what does."""
    held = (is_salient | (inside > 0)).float()
    links = (regions.contact > 0) * held[:, :, None] * held[:, None]
    is_joined = diffusion(links, regions.area * _JOINING_FADES)(inside) > _TRACE
    return held * (1 - (likeness * is_joined[:, None]).amax(2))
