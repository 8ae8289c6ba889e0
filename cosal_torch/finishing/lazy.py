"""Sequences whose items are made each time they are asked for, since all of them at once might not fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import torch


class LazySequence[Item](Sequence[Item]):
    """`make` yields the items at the given indices, which lets it work ahead. A pickle holds a plain list."""

    def __init__(self, make: Callable[[range], Iterator[Item]], indices: range) -> None:
        self._make, self._indices = make, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Item]:
        return self._make(self._indices)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "LazySequence[Item]": ...
    def __getitem__(self, index: int | slice) -> "Item | LazySequence[Item]":
        if isinstance(index, slice):
            return LazySequence(self._make, self._indices[index])
        place = self._indices[index]
        (item,) = self._make(range(place, place + 1))
        return item

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"<{len(self)} items, each made when it is asked for>"


torch.serialization.add_safe_globals([list])  # `torch.load` builds lists anyway, but does not know the type by name
