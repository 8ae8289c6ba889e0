"""Where, and in what precision, the library computes."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch.utils.data import get_worker_info

from cosal_torch.checks import check_choice

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def in_float32(function: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned]:
    """Run without gradients, autocast or another default dtype: exact sums and the FFT need float32."""

    @wraps(function)
    def wrapper(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Returned:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            if (default := torch.get_default_dtype()) == torch.float32:
                return function(*arguments, **options)
            torch.set_default_dtype(torch.float32)
            try:
                return function(*arguments, **options)
            finally:
                torch.set_default_dtype(default)

    return wrapper


def resolve_device(device: torch.device | str | None) -> torch.device:
    """The device to compute on. By default that is CUDA where there is one, but the CPU in a DataLoader worker."""
    in_worker = get_worker_info() is not None
    if device is None:
        return torch.device("cuda" if not in_worker and torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(device)
    except RuntimeError:
        raise ValueError(f"device must be like cpu, cuda or cuda:1; got {device!r}") from None
    check_choice("the device's type", device.type, ("cpu", "cuda"))
    if device.type == "cuda" and in_worker and not torch.cuda.is_initialized():
        raise RuntimeError(
            "CUDA cannot be started inside a DataLoader worker: pass device='cpu' there, or let workers only "
            "decode and compute in the main process with cosal_torch.data.predict"
        )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device} was asked for, but torch finds {torch.cuda.device_count()} CUDA devices")
    return device
