"""Who the exemplars of each group are, and which of them may judge an image."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.matching.copies import sameness, vote_shares
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.methods.stack import Stack

_LAST_RESORT = 1e-6  # the vote of an image's own near-copies, which counts only where there is no other
_ROUNDING = 1e-6


def _if_any(flags: Tensor) -> Tensor | None:
    return flags if flags.any() else None


class SupportSet(NamedTuple):
    signatures: Tensor
    """(G, K, D), by which the exemplars' near-copies are known."""
    shares: Tensor
    """(G, K)."""
    prompted: Tensor | None
    """(G, K) bool, if any exemplar has a mask, a box or a click on the object."""
    counter_examples: Tensor | None = None
    """(G, K) bool, if any is one."""

    @staticmethod
    def of(exemplars: Stack, groups: Groups) -> "SupportSet":
        signatures, filled = groups.padded(exemplars.signatures), groups.filled()
        shares = vote_shares(signatures, groups.padded(exemplars.shows_something) & filled)
        if (marks := exemplars.marks) is None:
            return SupportSet(signatures, shares, None)
        marked, prompted, absent = (
            groups.padded(flags) & filled for flags in (marks.is_marked, marks.is_positive, marks.is_absent)
        )
        return SupportSet(signatures, shares.masked_fill(marked, 1), _if_any(prompted), _if_any(absent))

    def weights_for(self, images: Stack, group: Tensor) -> SupportWeights:
        independence = 1 - sameness(images.signatures[:, None], self.signatures[group])[:, 0]
        votes = self.shares[group] * (independence + _LAST_RESORT)
        votes = votes / votes.sum(1, keepdim=True).clamp(min=1e-12)
        return SupportWeights(group, votes, self.shares, self.prompted, self.counter_examples)

    def is_counter_example(self, images: Stack, group: Tensor) -> Tensor:
        """(T,): whether each is the very image that was given as one. A near-copy might hold the object."""
        if self.counter_examples is None:
            return torch.zeros_like(images.shows_something)
        differences = (self.signatures[group] - images.signatures[:, None]).abs().amax(2)
        return ((differences < _ROUNDING) & self.counter_examples[group]).any(1)

    def is_shared(self, least_images: int) -> Tensor:
        """(G,): whether there is a prompt, or enough images that may hold the object."""
        members = self.shares if self.counter_examples is None else self.shares * ~self.counter_examples
        has_enough = members.count_nonzero(1) >= least_images
        return has_enough if self.prompted is None else has_enough | self.prompted.any(1)
