"""The inner computations that have a Triton kernel, and the one place that picks kernel or plain torch.

Each is a torch operator, so `torch.compile` and fake tensors see one node with a static shape.
"""

import os
import shutil
import sysconfig
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cosal_torch.ops import affinities, masks, peaks, regions, rims, words

PLAIN_VERSIONS: dict[str, Callable[..., Any]] = {}
"""By name. `cosal_kernels` has a launcher of each name, with the same arguments."""

_OLDEST_CARD = (7, 5)  # the oldest that the kernels are compiled for in the tests

# `torch.library.custom_op` would import the compiler on first use, which doubles a cold start.
_LIBRARY = torch.library.Library("cosal", "DEF")


def triton_can_build() -> bool:
    """Triton builds each launcher with a C compiler and Python's headers. Slim containers have neither."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    headers = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    return find_spec("triton") is not None and any(map(shutil.which, compilers)) and headers.is_file()


_TRITON_CAN_BUILD = triton_can_build()
_failed_kernels: list[str] = []


@cache
def _suits_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and _TRITON_CAN_BUILD and torch.cuda.get_device_capability(device) >= _OLDEST_CARD


def uses_kernels(device: torch.device) -> bool:
    return not _failed_kernels and _suits_kernels(device)


def run_kernel_or_plain(name: str, *arguments: Any) -> Any:
    """Once one kernel has failed to build or launch, none is tried again: the cause is most often common to all."""
    if uses_kernels(arguments[0].device):
        try:
            return getattr(import_module("cosal_kernels"), name)(*arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton, its C compiler and the driver each have their own types
            _failed_kernels.append(name)
            if len(_failed_kernels) == 1:
                fault = f"the Triton kernel {name} failed, so plain torch is used from here on, which is slower"
                warnings.warn(f"{fault}. The cause: {type(error).__name__}: {error}", RuntimeWarning, stacklevel=2)
    return PLAIN_VERSIONS[name](*arguments)


IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
"""What each operator runs where it has no kernel."""


def as_operator(function: Callable[..., Any], outputs: Callable[..., Any]) -> Callable[..., Any]:
    """Register `function`, with one that gives its output shapes. The shapes within it are then free to vary."""
    name = function.__name__.lstrip("_")
    IMPLEMENTATIONS[name] = function
    _LIBRARY.define(name + torch.library.infer_schema(function, mutates_args=()))
    _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cosal::{name}", outputs, lib=_LIBRARY)
    return getattr(torch.ops.cosal, name).default


def _define(plain: Callable[..., Any], outputs: Callable[..., Any]) -> Callable[..., Any]:
    """Register a plain version, and its kernel of the same name."""
    name, operator = plain.__name__, as_operator(plain, outputs)
    PLAIN_VERSIONS[name] = plain
    if _TRITON_CAN_BUILD:
        _LIBRARY.impl(name, partial(run_kernel_or_plain, name), "CUDA")
    return operator


def _like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def _region_statistics(lab: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    pairs = labels.new_empty((lab.shape[0], count, count), dtype=torch.int32)
    return labels.new_empty((lab.shape[0], regions.MEASURES, count)), pairs, _like(pairs)


def _every_pair(rows: Tensor, columns: Tensor, *_: float) -> Tensor:
    return rows.new_empty((*rows.shape[:2], columns.shape[1]))


def _word_counts(images: Tensor, codebooks: Tensor, labels: Tensor, count: int, side: int) -> Tensor:
    return images.new_empty((images.shape[0], count, codebooks.shape[1]), dtype=torch.int32)


assign_superpixels = _define(
    regions.assign_superpixels, lambda colours, sums, *_: (_like(colours[:, 0], torch.int64), _like(sums))
)
region_statistics = _define(regions.region_statistics, _region_statistics)
lloyd = _define(words.lloyd, lambda samples, starts, iterations: _like(starts))
count_words = _define(words.count_words, _word_counts)
chi_square_affinity = _define(affinities.chi_square_affinity, _every_pair)
gaussian_likeness = _define(affinities.gaussian_likeness, _every_pair)
promote_peaks = _define(peaks.promote_peaks, _like)
relax_cut = _define(masks.relax_cut, lambda gain, *_: _like(gain))
label_pieces = _define(masks.label_pieces, lambda planes: _like(planes, torch.int32))
flip_specks = _define(masks.flip_specks, lambda planes, *_: _like(planes))
draw_masks = _define(masks.draw_masks, lambda rules, images: _like(images[:, 0], torch.bool))
blend_rims = _define(rims.blend_rims, lambda images, masks, *_: images.new_empty((*masks.shape, 4)))
