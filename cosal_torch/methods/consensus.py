"""The inference that `appearance` and `semantic` share: a prior per image, rounds of group consensus, and presence.

It is differentiable in the coefficients, which is how they are tuned.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.coefficients import Coefficients
from cosal_torch.functional.matching.evidence import (
    Comparison,
    belief_weights,
    colour_evidence,
    cross_likeness,
    densities,
    object_match,
    prototypes,
    semantic_evidence,
)
from cosal_torch.functional.regions.description import Regions
from cosal_torch.functional.regions.graph import (
    Diffusion,
    decay,
    diffusion,
    gaussian_likeness,
    negative_squared_distances,
)
from cosal_torch.functional.saliency.cues import prior_cues, semantic_cues
from cosal_torch.methods.base import Knowledge


class Semantics(NamedTuple):
    """A backbone's view of each region: (B, R, D) unit embeddings and (B, R) log attention."""

    embeddings: Tensor
    attention: Tensor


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


class Consensus:
    """Judges B groups of M images, described flat, against `known` exemplars; without any, against each other.

    Images that are the exemplars publish what they believe in `knowledge` as they go, and any others read it there.
    `usable` (B, M) is 1, or 0 for an image that shows nothing and so has no vote.
    """

    def __init__(self, regions: Regions, semantics: Semantics | None, usable: Tensor, known: Knowledge | None) -> None:
        self.regions, self.semantics, self.usable = regions, semantics, usable
        self.area, self.features = self._grouped(regions.area), self._grouped(regions.features)
        self.knowledge = dict(known or {"features": self.features, "usable": usable})
        votes = self.knowledge["usable"][:, None].expand(*usable.shape, -1)
        votes = votes if known else votes * (1 - torch.eye(usable.shape[1], device=usable.device))
        self.votes = votes / votes.sum(2, keepdim=True).clamp(min=1)

    def object_logits(self, c: Coefficients[Tensor]) -> Tensor:
        """-> the (B, M, R) log odds that a region is on the common object."""
        unary, smooth = prior(self.regions, self.semantics, c)
        logits, unary = self._grouped(smooth(unary)), self._grouped(unary)
        likeness = self._likeness(c.match_scales)
        for index, coefficients in enumerate(c.rounds.view(-1, 12 if self.semantics else 8)):
            weights = belief_weights(logits, self.area)
            size = ((logits.sigmoid() * self.area).sum(2, keepdim=True) + 1e-3).log()
            terms = [colour_evidence(self._compare(weights, *likeness, index)), size.expand_as(logits)[:, :, None]]
            if self.semantics:
                embeddings = self._grouped(self.semantics.embeddings)
                own, published = self._publish_prototypes(weights, embeddings, index)
                terms.append(semantic_evidence(embeddings, weights, own, published, self.votes))
            scores = coefficients[:-1] @ torch.cat([*terms, unary[:, :, None]], 2) + coefficients[-1]
            logits = self._grouped(smooth(scores.flatten(0, 1)))
        return logits

    def presence_logits(self, logits: Tensor, c: Coefficients[Tensor]) -> Tensor:
        """-> the (B, M) log odds that the object found matches the exemplars'. A varied group sets a lower bar."""
        objects = belief_weights(logits, self.area)[:, :, :1]
        if self.semantics:
            own, published = self._publish_prototypes(objects, self._grouped(self.semantics.embeddings), "final")
            match = (self.votes * (own[:, :, 0] @ published[:, :, 0].mT)).sum(2).relu()
        else:
            match = object_match(self._compare(objects, *self._likeness(c.presence_scales), "final"))
        voters = self.knowledge["usable"].sum(1, keepdim=True).clamp(min=2)
        typical = self.knowledge.setdefault("typical_match", (match * self.usable).sum(1, keepdim=True) / voters)
        slope, share, floor, pair_floor = c.presence.abs()
        return slope * ((match + 1e-3) / (share * typical + (floor + pair_floor / (voters - 1)) / 10)).log()

    def _grouped(self, flat: Tensor) -> Tensor:
        return flat.unflatten(0, self.usable.shape)

    def _likeness(self, scales: Tensor) -> tuple[Tensor, Tensor]:
        """Of each image's regions with each other, and with the exemplars'."""
        scaled = self.regions.features * scales
        across = cross_likeness(self.knowledge["features"] * scales, self._grouped(scaled))
        return self._grouped(gaussian_likeness(scaled, scaled)), across

    def _compare(self, weights: Tensor, within: Tensor, across: Tensor, step: int | str) -> Comparison:
        own = weights @ within
        beliefs = self.knowledge.setdefault(f"beliefs_{step}", weights)
        overlaps = self.knowledge.setdefault(f"overlaps_{step}", (own * weights)[:, :, 0].sum(2))
        return Comparison(densities(beliefs, across), own, weights[:, :, :1], overlaps, self.votes)

    def _publish_prototypes(self, weights: Tensor, embeddings: Tensor, step: int | str) -> tuple[Tensor, Tensor]:
        own = prototypes(weights, embeddings)
        return own, self.knowledge.setdefault(f"prototypes_{step}", own)
