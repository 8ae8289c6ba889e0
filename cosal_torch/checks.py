"""Checks of what callers pass in. They run once, at the entry."""

import math
from collections.abc import Callable, Collection
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

MAX_PIXELS = 160_000_000
MAX_GROUP_SIZE = 20_000
_OVERSHOOT = 0.15  # how far a bicubic resize can carry floats outside [0, 1]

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


def _values_can_be_read(tensor: Tensor) -> bool:
    if torch.compiler.is_compiling() or not tensor.numel() or tensor.untyped_storage().device.type == "meta":
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def check_values(tensor: Tensor, name: str) -> None:
    """Accept uint8, or floats in [0, 1]. For floats this costs one synchronisation."""
    if tensor.dtype == torch.uint8:
        return
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be uint8 or floats in [0, 1], got {tensor.dtype}")
    if not _values_can_be_read(tensor):
        return
    low, high = torch.stack(tensor.detach().aminmax()).tolist()
    if not math.isfinite(low + high):
        raise ValueError(f"{name} hold NaN or infinity")
    if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
        advice = "undo any mean and std normalisation" if low < -_OVERSHOOT else "divide 0..255 values by 255"
        raise ValueError(f"float {name} must lie in [0, 1], got {low:.3g} to {high:.3g}: {advice}")


def check_pixel_count(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"an image must have 1 to {MAX_PIXELS:,} pixels, got {width}x{height}")


def check_images(images: Tensor, *leading: str) -> None:
    """Accept a tensor of shape (*leading, 3, H, W)."""
    layout = f"({', '.join([*leading, '3, H, W'])})"
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a {layout} tensor, got {type(images).__name__}")
    if images.ndim != len(leading) + 3 or images.shape[-3] != 3:
        last = images.ndim == len(leading) + 3 and images.shape[-1] == 3
        advice = "; channels come before height and width: use .movedim(-1, -3)" if last else ""
        raise ValueError(f"images must have shape {layout}, got {tuple(images.shape)}{advice}")
    check_pixel_count(images.shape[-2], images.shape[-1])
    check_values(images, "images")


def check_maps(maps: Tensor) -> None:
    if maps.ndim != 3 or not maps.shape[1] * maps.shape[2]:
        raise ValueError(f"maps must have shape (B, H, W), got {tuple(maps.shape)}")
    if maps.dtype != torch.bool:
        check_values(maps, "maps")


def group_size_fault(count: int) -> str:
    if count < 2:
        return f"co-saliency needs a group of two or more images, got {count}; for one image use saliency"
    return f"a group may hold at most {MAX_GROUP_SIZE:,} images, got {count:,}"


def check_group_size(count: int) -> None:
    if not 2 <= count <= MAX_GROUP_SIZE:
        raise ValueError(group_size_fault(count))


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_number(name: str, value: float, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    kind = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    if isinstance(value, bool) or not isinstance(value, kind) or not (low <= value <= high and math.isfinite(value)):
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"{name} must be a {'whole ' * whole}number {span}, got {value!r}")


def check_weights(name: str, weights: tuple[float, ...]) -> None:
    if len(weights) != 3 or min(weights) < 0 or not abs(sum(weights) - 1) < 1e-3:
        raise ValueError(f"{name} must be three numbers, none negative, that sum to 1; got {weights!r}")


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
