"""Decoding and encoding in parallel. Pillow and torch release the interpreter lock while they work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")


def map_in_threads(
    function: Callable[[_Item], _Outcome], items: Iterable[_Item], threads: int, ahead: int = 64
) -> Iterator[_Outcome]:
    """Like `Executor.map`, but takes at most `ahead` items before their outcomes are used, so memory is bounded."""
    if threads < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[_Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
