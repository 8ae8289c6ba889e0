"""How groups lie in a flat stack of images, how their support images are weighed, and the planes of their prompts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.runtime.constants import upload

INSIDE, OUTSIDE, BOXED = 0, 1, 2
"""The planes of (T, 3, S, S) `marks`, in [0, 1]: what prompts say is object, is background, and lies within a box."""


class Groups(NamedTuple):
    """Where G groups lie in a flat stack, one after another."""

    lengths: Sequence[int]
    counts: Tensor
    """(G,): the lengths, on the device."""
    starts: Tensor
    """(G,)."""
    group: Tensor
    """(T,): each image's."""
    slots: Tensor | None
    """(G, K): the image in each slot, unless the groups are all of one length."""

    @staticmethod
    def of(lengths: Sequence[int], like: Tensor) -> "Groups":
        counts = upload(lengths, like)
        group = torch.repeat_interleave(counts, output_size=sum(lengths))
        starts, slots = counts.cumsum(0) - counts, None
        if 0 < min(lengths) < max(lengths):
            slots = starts[:, None] + torch.arange(max(lengths), device=like.device) % counts[:, None]
        return Groups(lengths, counts, starts, group, slots)

    def places(self) -> Tensor:
        """(T,): each image's place in its group."""
        return torch.arange(len(self.group), device=self.group.device) - self.starts[self.group]

    def filled(self) -> Tensor:
        """(G, K) bool."""
        return torch.arange(max(self.lengths), device=self.counts.device) < self.counts[:, None]

    def padded(self, flat: Tensor) -> Tensor:
        """(T, ...) -> (G, K, ...). Empty slots repeat the group's images."""
        return flat.unflatten(0, (len(self.lengths), -1)) if self.slots is None else flat[self.slots]


class SupportWeights(NamedTuple):
    """Which exemplars judge each of T images."""

    group: Tensor
    """(T,): the row of the knowledge that applies."""
    votes: Tensor
    """(T, K), summing to one. Neither the image nor its near-copies have a say, unless nothing else has."""
    shares: Tensor
    """(G, K): one for each photo, split among its near-copies. Zero for empty slots and blank images."""
    prompted: Tensor | None
    """(G, K) bool: those with a mask, a box or a click on the object, if any has."""
    counter_examples: Tensor | None = None
    """(G, K) bool: those that are known to lack the object, if any is. They keep their shares and votes."""
