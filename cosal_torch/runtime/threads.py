"""Decoding and encoding in parallel. Pillow and torch release the interpreter lock while they work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch.utils.data import get_worker_info


def map_in_threads[Item, Outcome](
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int, ahead: int = 64
) -> Iterator[Outcome]:
    """Like `Executor.map`, but takes at most `ahead` items before their outcomes are used, so memory is bounded.

    With no threads, the caller's own does the work.
    """
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def use_cores(count: int) -> None:
    """For a thread that works beside others, within `torch_threads`. Each would otherwise start a team of its own."""
    torch.get_num_threads()  # a thread's first call to torch would undo the next line
    torch.set_num_threads(count)


def own_cores() -> int:
    """This process's share of the cores. `torchrun` sets torch's thread count to one, so that says nothing there."""
    if get_worker_info() is not None:
        return 1
    if "LOCAL_WORLD_SIZE" not in os.environ:
        return torch.get_num_threads()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ["LOCAL_WORLD_SIZE"]))
