"""Keeping what is slow to make, within a number of bytes."""

import hashlib
import threading
from collections.abc import Callable, Hashable, MutableMapping
from contextlib import suppress
from typing import Any

from cachetools import LRUCache, RRCache
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from cosal_torch.runtime.trees import joined, moved_to, rows_of


def _bytes_in(tree: object) -> int:
    return sum(leaf.untyped_storage().nbytes() for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))


class _Cache:
    """Of trees of tensors, for several threads. Two that miss the same key both make its value."""

    def __init__(self, kept: MutableMapping[Hashable, Any]) -> None:
        self._kept, self._lock = kept, threading.Lock()

    def _get(self, key: Hashable) -> Any:
        with self._lock:
            return self._kept.get(key)

    def _put(self, key: Hashable, value: object) -> None:
        with self._lock, suppress(ValueError):  # it is larger than the whole cache
            self._kept[key] = value


class RecentCache(_Cache):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(LRUCache(most_bytes, _bytes_in))

    def get[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        if (value := self._get(key)) is None:
            self._put(key, value := make())
        return value


def _content_key(row: Tensor) -> bytes:
    return hashlib.sha1(row.cpu().contiguous().numpy().data, usedforsecurity=False).digest()


class FeatureCache(_Cache):
    """It forgets at random. A pass over more photos than fit would drop each from an LRU just before its turn."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__(RRCache(most_bytes, getsizeof=_bytes_in))

    def around[Features](self, compute: Callable[..., Features]) -> Callable[..., Features]:
        """`compute` takes stacks of images, or None, and treats each row alone. It is then given only new rows."""

        def cached(*stacks: Tensor | None) -> Features:
            assert stacks[0] is not None
            rows = zip(*(map(_content_key, stack) for stack in stacks if stack is not None))
            keys = [(compute.__name__, *row) for row in rows]
            each = list(map(self._get, keys))
            if missing := [row for row, features in enumerate(each) if features is None]:
                computed = moved_to(compute(*rows_of(stacks, (missing,))), "cpu")
                for place, row in enumerate(missing):
                    # A view would keep its whole batch alive.
                    each[row] = tree_map_only(Tensor, Tensor.clone, rows_of(computed, slice(place, place + 1)))
                    self._put(keys[row], each[row])
            return moved_to(joined(each), stacks[0].device)

        return cached
