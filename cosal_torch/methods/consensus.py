"""The inference that `appearance` and `semantic` share: a prior per image, then rounds of group consensus.

It is differentiable in the coefficients, which is how they are tuned.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.coefficients import Coefficients
from cosal_torch.functional.cues import prior_cues, semantic_cues
from cosal_torch.functional.matching import (
    belief_weights,
    colour_evidence,
    cross_likeness,
    prototypes,
    semantic_evidence,
)
from cosal_torch.functional.region_graph import (
    Diffusion,
    decay,
    diffusion,
    gaussian_likeness,
    negative_squared_distances,
)
from cosal_torch.functional.regions import Regions
from cosal_torch.methods.base import Knowledge


class Semantics(NamedTuple):
    """A backbone's view of each region: (B, R, D) unit embeddings and (B, R) log attention."""

    embeddings: Tensor
    attention: Tensor


class Consensus(NamedTuple):
    """(B, M, R) log odds of the object, the (B, M) match with the exemplars, and what is known of those."""

    logits: Tensor
    match: Tensor
    knowledge: Knowledge


def prior(regions: Regions, semantics: Semantics | None, c: Coefficients[Tensor]) -> tuple[Tensor, Diffusion]:
    """-> the (B, R) log odds that a region is on an object, and the diffusion that smooths such scores."""
    edge_weight, embedding_weight, distant_weight, smoothing = c.graph.abs()
    scaled, compared = regions.features * c.barrier_scales, regions.features * c.likeness_scales
    barriers = (4e-3 - negative_squared_distances(scaled, scaled)).clamp_(min=1e-3).sqrt_()
    barriers = torch.addcmul(barriers, regions.edge, edge_weight / 5)
    if semantics:
        similarity = semantics.embeddings @ semantics.embeddings.mT
        barriers = torch.addcmul(barriers, 1 - similarity, 5 * embedding_weight)
    likeness = gaussian_likeness(compared, compared)
    weights = torch.addcmul(likeness * (distant_weight / 16_000), decay(-barriers), regions.contact)

    enclosure = diffusion(weights, regions.area / 32, regions.border @ c.leaks.abs() / 2)(torch.ones_like(regions.area))
    cues = [prior_cues(regions, likeness, enclosure, scaled)]
    cues += [semantic_cues(regions, similarity, semantics.attention)] if semantics else []
    return torch.cat(cues, 2) @ c.prior[:-1] + c.prior[-1], diffusion(weights, regions.area * 1.6 / smoothing)


def reach_consensus(
    regions: Regions, semantics: Semantics | None, c: Coefficients[Tensor], usable: Tensor, known: Knowledge | None
) -> Consensus:
    """Judge B groups of M images, given flat, against known exemplars; without any, against each other.

    `usable` (B, M) is 1, or 0 for an image that shows nothing and so gets no vote.
    """
    shape = usable.shape
    unary, smooth = prior(regions, semantics, c)
    logits, unary = smooth(unary).unflatten(0, shape), unary.unflatten(0, shape)
    area, features = regions.area.unflatten(0, shape), regions.features.unflatten(0, shape)

    knowledge = dict(known or {"features": features, "usable": usable})
    votes = knowledge["usable"][:, None].expand(*shape, -1)
    votes = votes if known else votes * (1 - torch.eye(shape[1], device=votes.device))
    votes = votes / votes.sum(2, keepdim=True).clamp(min=1)
    matched = regions.features * c.match_scales
    own_likeness = gaussian_likeness(matched, matched).unflatten(0, shape)
    likeness = cross_likeness(knowledge["features"] * c.match_scales, matched.unflatten(0, shape))

    for index, coefficients in enumerate(c.rounds.view(-1, 12 if semantics else 8)):
        # Exemplars publish their beliefs as the rounds go; other images read what was published in that round.
        weights = belief_weights(logits, area)
        own_densities = weights @ own_likeness
        beliefs = knowledge.setdefault(f"beliefs{index}", weights)
        overlaps = knowledge.setdefault(f"overlaps{index}", (own_densities * weights)[:, :, 0].sum(2))
        densities = (beliefs @ likeness).unflatten(3, (shape[1], -1)).movedim(3, 1)
        evidence, match = colour_evidence(densities, own_densities, weights, overlaps, votes)
        size = ((logits.sigmoid() * area).sum(2, keepdim=True) + 1e-3).log()
        terms = [evidence, size.expand_as(logits)[:, :, None]]
        if semantics:
            embeddings = semantics.embeddings.unflatten(0, shape)
            own = prototypes(weights, embeddings)
            published = knowledge.setdefault(f"prototypes{index}", own)
            evidence, match = semantic_evidence(embeddings, weights, own, published, votes)
            terms.append(evidence)
        scores = coefficients[:-1] @ torch.cat([*terms, unary[:, :, None]], 2) + coefficients[-1]
        logits = smooth(scores.flatten(0, 1)).unflatten(0, shape)

    knowledge.setdefault("typical_match", (match * usable).sum(1) / usable.sum(1).clamp(min=1))
    return Consensus(logits, match, knowledge)


def presence_logits(match: Tensor, knowledge: Knowledge, c: Coefficients[Tensor]) -> Tensor:
    """The log odds that images with this (B, M) match hold the object. A varied group sets a lower bar."""
    slope, share, floor, pair_floor = c.presence
    partners = (knowledge["usable"].sum(1) - 1).clamp(min=1)
    bar = share * knowledge["typical_match"] + floor + pair_floor / partners
    return slope * ((match + 1e-3) / bar[:, None]).log()
