"""Who the exemplars of each group are, and which of them may judge an image."""

from typing import NamedTuple

from torch import Tensor

from cosal_torch.functional.matching.copies import sameness, vote_shares
from cosal_torch.methods.interface import Groups, SupportWeights
from cosal_torch.methods.stack import Stack

_LAST_RESORT = 1e-6  # the vote of an image's own near-copies, which counts only where there is no other


class SupportSet(NamedTuple):
    signatures: Tensor
    """(G, K, D), by which the exemplars' near-copies are known."""
    shares: Tensor
    """(G, K)."""
    prompted: Tensor | None
    """(G, K) bool."""

    @staticmethod
    def of(exemplars: Stack, groups: Groups) -> "SupportSet":
        signatures, filled = groups.padded(exemplars.signatures), groups.filled()
        shares = vote_shares(signatures, groups.padded(exemplars.shows_something) & filled)
        if (is_prompted := exemplars.is_prompted) is None:
            return SupportSet(signatures, shares, None)
        prompted = groups.padded(is_prompted) & filled
        return SupportSet(signatures, shares.masked_fill(prompted, 1), prompted)

    def weights_for(self, images: Stack, group: Tensor) -> SupportWeights:
        independence = 1 - sameness(images.signatures[:, None], self.signatures[group])[:, 0]
        votes = self.shares[group] * (independence + _LAST_RESORT)
        return SupportWeights(group, votes / votes.sum(1, keepdim=True).clamp(min=1e-12), self.shares, self.prompted)

    def is_shared(self) -> Tensor:
        """(G,): without a prompt or a partner, nothing is."""
        return self.shares.count_nonzero(1) > (1 if self.prompted is None else 0)
