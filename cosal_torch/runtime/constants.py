"""Constant tensors that are built once per device, so that a forward pass copies nothing from the host."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

import torch
from torch import Tensor

_ALIVE: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def constant(build: Callable[..., Tensor], like: Tensor, *arguments: Hashable) -> Tensor:
    """`build(*arguments)` on the device of `like`. Callers must not modify the result."""
    # Traced and fake tensors can neither enter the cache nor mix with the real ones in it.
    if torch.compiler.is_compiling() or type(like) is not Tensor:
        return build(*arguments).to(like.device)
    return _cached(build, like.device, arguments)


@lru_cache(maxsize=256)
def _cached(build: Callable[..., Tensor], device: torch.device, arguments: tuple[Hashable, ...]) -> Tensor:
    with torch.inference_mode(False):  # a later caller may want gradients through it
        tensor = build(*arguments).to(device)
    _ALIVE[id(tensor)] = tensor
    return tensor


def cached_constants() -> list[Tensor]:
    """For a CUDA graph to hold on to: it knows only their addresses, and the cache may let them go."""
    return list(_ALIVE.values())


def _from_values(dtype: torch.dtype, *values: float) -> Tensor:
    return torch.tensor(values, dtype=dtype)


def vector(like: Tensor, *values: float, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values as a 1-D tensor on the device of `like`."""
    return constant(_from_values, like, dtype, *values)


def upload(numbers: Sequence[int], like: Tensor) -> Tensor:
    """Whole numbers that change from call to call, on the device of `like`, without waiting for it."""
    if min(numbers) == max(numbers):  # needs no copy at all, so a CUDA graph can capture it
        return torch.full((len(numbers),), numbers[0], device=like.device)
    is_real_gpu = like.is_cuda and type(like) is Tensor
    return torch.tensor(numbers, pin_memory=is_real_gpu).to(like.device, non_blocking=True)
