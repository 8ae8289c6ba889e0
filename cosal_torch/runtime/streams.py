"""Keeping a GPU busy while the host reads its results."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


class SideStreams(NamedTuple):
    copying: torch.cuda.Stream
    computing: torch.cuda.Stream
    replaying: torch.cuda.Stream
    """For capturing and replaying CUDA graphs."""


@cache
def _streams_of(index: int) -> SideStreams:
    return SideStreams(*(torch.cuda.Stream(index) for _ in SideStreams._fields))


def side_streams(device: torch.device) -> SideStreams:
    """The same ones on every call, since each new stream gets a pool of memory of its own."""
    return _streams_of(torch.cuda.current_device() if device.index is None else device.index)


def hand_over(value: object, stream: torch.cuda.Stream, ready: torch.cuda.Event) -> None:
    """Let `stream` use tensors that another made: it waits for them, and their memory is not reused under it."""
    stream.wait_event(ready)
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor) and leaf.is_cuda:
            leaf.record_stream(stream)


def overlapped[Item, Moved, Outcome](
    items: Iterable[Item],
    move: Callable[[Item], Moved],
    compute: Callable[[Moved], Outcome],
    device: torch.device,
) -> Iterator[Outcome]:
    """`compute(move(item))` for each item. On CUDA the next is under way before one is yielded.

    Moving and computing each have a stream of their own, so reading an outcome waits for that one alone.
    """
    if device.type != "cuda":
        yield from map(compute, map(move, items))
        return
    copying, computing, _ = side_streams(device)

    def start(item: Item) -> tuple[Outcome, torch.cuda.Event]:
        copying.wait_stream(torch.cuda.current_stream(device))  # which made the weights, and perhaps the item
        with torch.cuda.stream(copying):
            moved = move(item)
        hand_over(moved, computing, copying.record_event())
        with torch.cuda.stream(computing):
            return compute(moved), computing.record_event()

    for started, _ in pairwise(chain(map(start, items), [None])):
        assert started is not None
        outcome, ready = started
        hand_over(outcome, torch.cuda.current_stream(device), ready)
        yield outcome
