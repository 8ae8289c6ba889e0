"""Constant tensors that are built once per device, so that a forward pass copies nothing from the host."""

from collections.abc import Callable, Hashable
from functools import cache

import torch
from torch import Tensor


def constant(build: Callable[..., Tensor], like: Tensor, *arguments: Hashable) -> Tensor:
    """`build(*arguments)` on the device of `like`. Callers must not modify the result."""
    # Traced and fake tensors can neither enter the cache nor mix with the real ones in it.
    if torch.compiler.is_compiling() or type(like) is not Tensor:
        return build(*arguments).to(like.device)
    return _cached(build, like.device, arguments)


@cache  # never evicted, because a captured CUDA graph holds their addresses
def _cached(build: Callable[..., Tensor], device: torch.device, arguments: tuple[Hashable, ...]) -> Tensor:
    return build(*arguments).to(device)


def _from_values(dtype: torch.dtype, *values: float) -> Tensor:
    return torch.tensor(values, dtype=dtype)


def vector(like: Tensor, *values: float, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values as a 1-D tensor on the device of `like`."""
    return constant(_from_values, like, dtype, *values)
