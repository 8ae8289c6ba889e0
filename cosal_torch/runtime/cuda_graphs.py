"""Replaying a static forward pass as a CUDA graph, which removes the cost of launching its kernels one by one."""

import threading
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cosal_torch.runtime.constants import cached_constants
from cosal_torch.runtime.streams import hand_over, side_streams

_SHAPES_KEPT = 4  # each graph holds the memory of its whole pass

# A graph has one set of buffers, and graphs share cuBLAS's workspace. So one thread at a time queues its whole pass,
# and all passes go to one stream, which runs them in that order.
_ONE_AT_A_TIME = threading.Lock()


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    argument: Tensor
    outputs: Sequence[Tensor]
    constants: list[Tensor]


@torch.inference_mode(False)  # the buffers are written later, perhaps outside inference mode
@torch.no_grad()
def _capture(function: Callable[[Tensor], Sequence[Tensor]], example: Tensor) -> _Capture:
    """On the current stream, which must not be the default one."""
    argument, stream, graph = example.clone(), torch.cuda.current_stream(), torch.cuda.CUDAGraph()
    function(argument)  # compiles kernels, plans FFTs and copies constants, none of which can be captured
    # Thread-local mode leaves a DataLoader's pinning thread free to call CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = function(argument)
    return _Capture(graph, argument, outputs, cached_constants())


def _addresses(module: nn.Module) -> list[tuple[int, torch.dtype]]:
    return [(tensor.data_ptr(), tensor.dtype) for tensor in chain(module.parameters(), module.buffers())]


class GraphCache:
    """The captures of one function for the most recent input shapes. A copy or pickle starts empty."""

    def __init__(self) -> None:
        self._captures: dict[tuple[torch.Size, torch.device], _Capture] = {}
        self._addresses: list[tuple[int, torch.dtype]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphCache, ()

    def run(self, function: Callable[[Tensor], Sequence[Tensor]], argument: Tensor, weights: nn.Module) -> list[Tensor]:
        """`function(argument)`, in order with the caller's current stream. Any thread and stream may call it."""
        with _ONE_AT_A_TIME, torch.cuda.device(argument.device):
            callers, replaying = torch.cuda.current_stream(), side_streams(argument.device).replaying
            hand_over(argument, replaying, callers.record_event())
            with torch.cuda.stream(replaying):
                capture = self._capture_for(function, argument, weights)
                capture.argument.copy_(argument)
                capture.graph.replay()
                outputs = [output.clone() for output in capture.outputs]
            hand_over(outputs, callers, replaying.record_event())
        return outputs

    def _capture_for(
        self, function: Callable[[Tensor], Sequence[Tensor]], argument: Tensor, weights: nn.Module
    ) -> _Capture:
        """A graph reads `weights` where they lay when it was captured, so it is dropped once they move."""
        if _addresses(weights) != self._addresses:
            self._captures.clear()
        key = argument.shape, argument.device
        if (capture := self._captures.pop(key, None)) is None:
            capture, self._addresses = _capture(function, argument), _addresses(weights)
        self._captures[key] = capture
        if len(self._captures) > _SHAPES_KEPT:
            del self._captures[next(iter(self._captures))]
        return capture
