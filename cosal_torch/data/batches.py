"""Batches of groups whose sizes differ: the images lie in one flat stack, and `lengths` says where groups end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Sampler, Subset

from cosal_torch.io.images import Size
from cosal_torch.io.originals import Original
from cosal_torch.runtime.checks import check_number, group_size_fault


class Member(NamedTuple):
    """Which image this is: its group's index in the dataset, its place in that group, and its file if any."""

    group: int
    place: int
    path: str | None


class Failure(NamedTuple):
    """An image that was left out."""

    member: Member
    cause: str
    alone: bool = False
    """It was read, but had no group."""
    is_damaged: bool = False
    """The fault is in the file itself, rather than in the disk, the memory or the group."""


@dataclass(frozen=True)
class Batch:
    """T images of one or more groups, at the working size. A dataset's item is a batch of one group."""

    images: Tensor
    """(T, 3, S, S) uint8."""
    masks: Tensor | None
    """(T, S, S) bool, if the dataset has masks."""
    lengths: list[int]
    members: list[Member]
    sizes: list[Size]
    """The height and width of each original."""
    failures: list[Failure]
    originals: Sequence[Original] = ()
    """The way back to each, for its edges. Only files are kept, since pixels would be sent between processes."""

    def stacked(self) -> Tensor:
        """The images as (B, N, 3, S, S), which is what `CoSaliency` takes. All groups must be of one length."""
        if len(set(self.lengths)) > 1:
            raise ValueError(f"groups of lengths {sorted(set(self.lengths))} cannot be stacked; use predict")
        return self.images.unflatten(0, (len(self.lengths), self.lengths[0] if self.lengths else 2))

    def without_lone_images(self) -> "Batch":
        """Those that are alone in their group become failures."""
        if 1 not in self.lengths:
            return self
        is_kept = [length > 1 for length in self.lengths for _ in range(length)]
        lone = (member for member, kept in zip(self.members, is_kept) if not kept)
        return Batch(
            self.images[is_kept],
            None if self.masks is None else self.masks[is_kept],
            [length for length in self.lengths if length > 1],
            list(compress(self.members, is_kept)),
            list(compress(self.sizes, is_kept)),
            [*self.failures, *(Failure(member, group_size_fault(1), alone=True) for member in lone)],
            list(compress(self.originals, is_kept)),
        )

    def pin_memory(self) -> "Batch":
        masks = None if self.masks is None else self.masks.pin_memory()
        return replace(self, images=self.images.pin_memory(), masks=masks)

    def to(self, device: torch.device | str) -> "Batch":
        """A copy on `device`. To a GPU, and from pinned memory, it does not block."""
        asynchronous = torch.device(device).type == "cuda"
        masks = None if self.masks is None else self.masks.to(device, non_blocking=asynchronous)
        return replace(self, images=self.images.to(device, non_blocking=asynchronous), masks=masks)


torch.export.register_dataclass(Batch)  # so that its tensors are found when it moves between streams


def collate(batches: Sequence[Batch]) -> Batch:
    """A DataLoader's `collate_fn`."""
    masks = [batch.masks for batch in batches if batch.masks is not None]
    return Batch(
        torch.cat([batch.images for batch in batches]),
        torch.cat(masks) if len(masks) == len(batches) else None,
        list(chain.from_iterable(batch.lengths for batch in batches)),
        list(chain.from_iterable(batch.members for batch in batches)),
        list(chain.from_iterable(batch.sizes for batch in batches)),
        list(chain.from_iterable(batch.failures for batch in batches)),
        list(chain.from_iterable(batch.originals for batch in batches)),
    )


def _group_lengths(dataset: Any) -> list[int]:
    if isinstance(dataset, ConcatDataset):
        return list(chain.from_iterable(map(_group_lengths, dataset.datasets)))
    if isinstance(dataset, Subset):
        lengths = _group_lengths(dataset.dataset)
        return [lengths[index] for index in dataset.indices]
    return dataset.lengths


class GroupBatchSampler(Sampler[list[int]]):
    """Packs whole groups, in `sampler`'s order, into batches of up to `max_images`. A larger group goes alone."""

    def __init__(self, dataset: Dataset[Batch], max_images: int = 256, sampler: Iterable[int] | None = None) -> None:
        check_number("max_images", max_images, 1, whole=True)
        self.lengths, self.max_images = _group_lengths(dataset), max_images
        self.sampler = range(len(self.lengths)) if sampler is None else sampler

    def __iter__(self) -> Iterator[list[int]]:
        batch: list[int] = []
        images = 0
        for index in self.sampler:
            if batch and images + self.lengths[index] > self.max_images:
                yield batch
                batch, images = [], 0
            batch.append(index)
            images += self.lengths[index]
        if batch:
            yield batch

    def __len__(self) -> int:
        """The count for one pass of the sampler; another order may pack differently."""
        return sum(1 for _ in self)
