"""A round of consensus, in which each image's regions are compared with what the exemplars believe."""

import torch
from torch import Tensor

from cosal_torch.functional.matching.evidence import Comparison, Sides, belief_weights, colour_evidence
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.methods.appearance.looks import likeness_across, likeness_within
from cosal_torch.methods.appearance.prior import Prior
from cosal_torch.methods.appearance.weights import ConsensusWeights, RoundWeights, as_vector

_LEAST_SIZE = 1e-3


class Consensus:
    """Judges T images against the exemplars whose (G, K, R, D) `exemplar_features` are given."""

    def __init__(
        self,
        features: Tensor,
        area: Tensor,
        prior: Prior,
        exemplar_features: Tensor,
        support: SupportWeights,
        weights: ConsensusWeights,
    ) -> None:
        self._area, self._prior, self._jury, self._rounds = area, prior, support, weights.rounds
        self._within = likeness_within(features, weights.scales)
        self._across = likeness_across(features, exemplar_features[support.group], weights.scales)

    def among_exemplars(self, groups: Groups) -> tuple[Tensor, Tensor]:
        """The images are the exemplars -> their (T, R) log odds, and their (G, K, rounds, 2, R) beliefs on the way."""
        logits, published = self._prior.smooth(self._prior.scores), []
        for weights in self._rounds:
            beliefs = belief_weights(logits, self._area)
            published.append(groups.padded(beliefs))
            logits = self._round(logits, beliefs, published[-1], weights)
        return logits, torch.stack(published, 2)

    def against(self, published: Tensor) -> Tensor:
        """-> (T, R) log odds, given what the exemplars believed before each round."""
        logits = self._prior.smooth(self._prior.scores)
        for theirs, weights in zip(published.unbind(2), self._rounds):
            logits = self._round(logits, belief_weights(logits, self._area), theirs, weights)
        return logits

    def _round(self, logits: Tensor, beliefs: Tensor, theirs: Tensor, weights: RoundWeights) -> Tensor:
        comparison = Comparison(
            theirs=theirs[self._jury.group] @ self._across,
            own=beliefs @ self._within,
            objects=Sides.of(beliefs).object,
            votes=self._jury.votes,
        )
        size = ((logits.sigmoid() * self._area).sum(1, keepdim=True) + _LEAST_SIZE).log()
        terms = [*colour_evidence(comparison).unbind(1), size.expand_as(logits), self._prior.scores, logits]
        factors = (*weights.evidence, weights.object_size, weights.prior, weights.last_round)
        return self._prior.smooth(as_vector(factors, logits) @ torch.stack(terms, 1) + weights.bias)
