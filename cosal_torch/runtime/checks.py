"""Checks of what callers pass in. They run once, at the entry."""

import math
from collections.abc import Collection
from unicodedata import category

import numpy as np
import torch
from torch import Tensor

MAX_PIXELS = 160_000_000
MAX_GROUP_SIZE = 20_000
MAX_CLASSES = 254  # a label map has 8 bits, of which 0 is nothing and 255 means void
_UNPRINTABLE = frozenset({"Cc", "Cs", "Zl", "Zp"})  # control characters, surrogates and line breaks
_OVERSHOOT = 0.15  # how far a bicubic resize can carry floats outside [0, 1]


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


def group_size_fault(count: int, limit: int = MAX_GROUP_SIZE) -> str:
    if count == 1:
        return "this method needs a group of two or more images, got 1; for one image use saliency, or a learned method"
    if not count:
        return "there are no images: a group needs two or more images, or one for a learned method"
    return f"a group may hold at most {limit:,} images, got {count:,}"


def check_group_size(count: int, least: int) -> None:
    if not least <= count <= MAX_GROUP_SIZE:
        raise ValueError(group_size_fault(count))


def check_labels(labels: Collection[object]) -> None:
    for label in labels:
        if not isinstance(label, str) or not label.strip() or not _UNPRINTABLE.isdisjoint(map(category, label)):
            raise ValueError(f"a class's label must be a line of text, got {label!r}")
    if not 0 < len(labels) <= MAX_CLASSES:
        raise ValueError(f"there must be 1 to {MAX_CLASSES} classes, got {len(labels)}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_number(name: str, value: float, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    kind = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    if isinstance(value, bool) or not isinstance(value, kind) or not (low <= value <= high and math.isfinite(value)):
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"{name} must be a {'whole number' if whole else 'number'} {span}, got {value!r}")


def check_weights(name: str, weights: tuple[float, ...]) -> None:
    if len(weights) != 3 or min(weights) < 0 or not abs(sum(weights) - 1) < 1e-3:
        raise ValueError(f"{name} must be three numbers, none negative, that sum to 1; got {weights!r}")
