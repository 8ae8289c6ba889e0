"""Replaying a static forward pass as a CUDA graph, which removes the cost of launching its kernels one by one."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cosal_torch.runtime.constants import cached_constants

_SHAPES_KEPT = 4  # each graph holds the memory of its whole pass


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    argument: Tensor
    outputs: Sequence[Tensor]
    constants: list[Tensor]


@torch.inference_mode(False)  # the buffers are written later, perhaps outside inference mode
@torch.no_grad()
def _capture(function: Callable[[Tensor], Sequence[Tensor]], example: Tensor) -> _Capture:
    argument, stream, graph = example.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(argument)  # compiles kernels, plans FFTs and copies constants, none of which can be captured
    torch.cuda.current_stream().wait_stream(stream)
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
        """A graph reads `weights` where they lay when it was captured, so it is dropped once they move."""
        if _addresses(weights) != self._addresses:
            self._captures.clear()
        key = argument.shape, argument.device
        with torch.cuda.device(argument.device):
            if (capture := self._captures.pop(key, None)) is None:
                capture, self._addresses = _capture(function, argument), _addresses(weights)
            self._captures[key] = capture
            if len(self._captures) > _SHAPES_KEPT:
                del self._captures[next(iter(self._captures))]
            capture.argument.copy_(argument)
            capture.graph.replay()
            return [output.clone() for output in capture.outputs]
