"""Working through a batch in pieces: small enough for the CPU's cache, or for a bounded share of a GPU."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

_IMAGES_ON_CPU = 16
_IMAGES_ON_GPU = 2048
_UNIT_PIXELS = 128 * 128
CACHED_ELEMENTS = 1 << 18
"""How many float32 values stay in a CPU core's cache from one operator to the next."""
OUT_OF_MEMORY = "out of memory"


def pixel_cost(height: int, width: int) -> int:
    """How many 128-pixel images one of this size is worth."""
    return max(1, height * width // _UNIT_PIXELS)


def chunk_budget(device: torch.device) -> int:
    return _IMAGES_ON_CPU if device.type == "cpu" and not torch.compiler.is_compiling() else _IMAGES_ON_GPU


def _run_end(weights: Sequence[int], start: int, most_weight: int, most_items: int) -> int:
    stop, total, last = start + 1, weights[start], min(len(weights), start + most_items)
    while stop < last and total + weights[stop] <= most_weight:
        stop, total = stop + 1, total + weights[stop]
    return stop


def spans(weights: Sequence[int], most_weight: int, most_items: int | None = None) -> Iterator[slice]:
    """Runs of consecutive items that weigh no more than that together. One that is too heavy goes alone."""
    start = 0
    while start < len(weights):
        stop = _run_end(weights, start, most_weight, most_items or len(weights))
        yield slice(start, stop)
        start = stop


def each_chunk[Outcome](
    work: Callable[[slice], Outcome], costs: Sequence[int], device: torch.device
) -> Iterator[tuple[slice, Outcome]]:
    """Call `work` on runs of items whose costs, in 128-pixel images, suit `device`. If it runs short, they halve."""
    start, budget = 0, chunk_budget(device)
    while start < len(costs):
        stop = _run_end(costs, start, budget, len(costs))
        try:
            outcome = work(slice(start, stop))
        except torch.OutOfMemoryError:
            if stop - start == 1:
                raise
            budget = sum(costs[start:stop]) // 2
            continue
        yield slice(start, stop), outcome
        start = stop


def in_chunks(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], device: torch.device, cost: int = 1
) -> list[Tensor]:
    """Apply `function` on `device` to slices of the non-empty inputs, and join its outputs where the inputs live."""

    def work(span: slice) -> Sequence[Tensor]:
        return function(*(tensor[span].to(device) for tensor in inputs))

    count = inputs[0].shape[0]
    outputs: list[Tensor] = []
    for span, parts in each_chunk(work, [cost] * count, device):
        if span.stop - span.start == count:
            return [part.to(inputs[0].device) for part in parts]
        outputs = outputs or [inputs[0].new_empty((count, *part.shape[1:]), dtype=part.dtype) for part in parts]
        for output, part in zip(outputs, parts):
            output[span] = part
    return outputs


def cached_count(items: int, elements_per_item: int, device: torch.device) -> int:
    """How many items to take at a time, so that a CPU's many passes over them stay in its cache. Elsewhere, all."""
    is_on_cpu = device.type == "cpu" and not torch.compiler.is_compiling()
    return max(1, CACHED_ELEMENTS // max(1, elements_per_item) if is_on_cpu else items)


def in_cached_blocks(function: Callable[..., Tensor], inputs: Sequence[Tensor], elements_per_item: int) -> Tensor:
    """`function(*inputs)`, `cached_count` items at a time."""
    step = cached_count(len(inputs[0]), elements_per_item, inputs[0].device)
    if len(inputs[0]) <= step:
        return function(*inputs)
    return torch.cat([function(*block) for block in zip(*(tensor.split(step) for tensor in inputs))])


def is_out_of_memory(error: BaseException) -> bool:
    """On the CPU, torch's allocator raises a bare `RuntimeError`."""
    from_allocator = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return from_allocator or isinstance(error, MemoryError | torch.OutOfMemoryError)
