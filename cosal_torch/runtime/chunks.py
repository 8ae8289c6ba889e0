"""Working through a batch in pieces: small enough for the CPU's cache, or for a bounded share of a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_IMAGES_ON_CPU = 8
_IMAGES_ON_GPU = 256


def in_chunks(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], device: torch.device, cost: int = 1
) -> list[Tensor]:
    """Apply `function` on `device` to slices of the non-empty inputs, and join its outputs where the inputs live.

    `cost` is how many 128-pixel images an item is worth. If the GPU runs short, the slices are halved.
    """
    cache_sized = device.type == "cpu" and not torch.compiler.is_compiling()
    step = max(1, (_IMAGES_ON_CPU if cache_sized else _IMAGES_ON_GPU) // cost)
    count, start = inputs[0].shape[0], 0
    outputs: list[Tensor] = []
    while start < count:
        try:
            parts = function(*(tensor[start : start + step].to(device) for tensor in inputs))
        except torch.OutOfMemoryError:
            if min(step, count - start) == 1:
                raise
            step = min(step, count - start) // 2
            continue
        if step >= count:
            return [part.to(inputs[0].device) for part in parts]
        outputs = outputs or [inputs[0].new_empty((count, *part.shape[1:]), dtype=part.dtype) for part in parts]
        for output, part in zip(outputs, parts):
            output[start : start + step] = part
        start += step
    return outputs
