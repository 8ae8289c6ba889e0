"""Keeping a GPU busy while the host reads its results."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

_Item = TypeVar("_Item")
_Moved = TypeVar("_Moved")
_Outcome = TypeVar("_Outcome")


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        yield from chain.from_iterable(map(_tensors_in, value.values() if isinstance(value, dict) else value))
    elif type(value).__module__.startswith("cosal_torch."):
        yield from _tensors_in(vars(value))


def _hand_over(value: Any, stream: torch.cuda.Stream, ready: torch.cuda.Event) -> None:
    """Let `stream` use tensors that another made: it waits for them, and their memory is not reused under it."""
    stream.wait_event(ready)
    for tensor in _tensors_in(value):
        if tensor.is_cuda:
            tensor.record_stream(stream)


def overlapped(
    items: Iterable[_Item],
    move: Callable[[_Item], _Moved],
    compute: Callable[[_Moved], _Outcome],
    device: torch.device,
) -> Iterator[_Outcome]:
    """`compute(move(item))` for each item. On CUDA the next is under way before one is yielded.

    Moving and computing each have a stream of their own, so reading an outcome waits for that one alone.
    """
    if device.type != "cuda":
        yield from map(compute, map(move, items))
        return
    copying, computing = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def start(item: _Item) -> tuple[_Outcome, torch.cuda.Event]:
        copying.wait_stream(torch.cuda.current_stream(device))  # which made the weights, and perhaps the item
        with torch.cuda.stream(copying):
            moved = move(item)
        _hand_over(moved, computing, copying.record_event())
        with torch.cuda.stream(computing):
            return compute(moved), computing.record_event()

    for started, _ in pairwise(chain(map(start, items), [None])):
        assert started is not None
        outcome, ready = started
        _hand_over(outcome, torch.cuda.current_stream(device), ready)
        yield outcome
