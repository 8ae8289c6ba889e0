"""The inner computations that have a Triton kernel, and the one place that picks kernel or plain torch.

Each is a torch operator, so `torch.compile` and fake tensors see one node with a static shape.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from cosal_torch.ops import plain

# `torch.library.custom_op` would import the compiler on first use, which doubles a cold start.
_LIBRARY = torch.library.Library("cosal", "DEF")


def _define(version: Callable[..., Any], outputs: Callable[..., Any]) -> Callable[..., Any]:
    """Register a plain version, its kernel of the same name, and a function that gives its output shapes."""
    name = version.__name__

    def kernel(*arguments: Any) -> Any:
        return getattr(import_module("cosal_kernels"), name)(*arguments)

    _LIBRARY.define(name + torch.library.infer_schema(version, mutates_args=()))
    _LIBRARY.impl(name, version, "CompositeExplicitAutograd")
    if find_spec("triton"):
        _LIBRARY.impl(name, kernel, "CUDA")
    torch.library.register_fake(f"cosal::{name}", outputs, lib=_LIBRARY)
    return getattr(torch.ops.cosal, name).default


def _like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


assign_superpixels = _define(
    plain.assign_superpixels,
    lambda colours, sums, *_: (colours.new_empty(colours[:, 0].shape, dtype=torch.int64), _like(sums)),
)
lloyd = _define(plain.lloyd, lambda samples, starts, iterations: _like(starts))
count_words = _define(
    plain.count_words,
    lambda images, words, labels, regions, side: images.new_empty(
        (images.shape[0], regions, words.shape[1]), dtype=torch.int32
    ),
)
chi_square_affinity = _define(
    plain.chi_square_affinity, lambda rows, columns, theta: rows.new_empty((*rows.shape[:2], columns.shape[1]))
)
relax_cut = _define(plain.relax_cut, lambda gain, *_: _like(gain))
promote_peaks = _define(plain.promote_peaks, _like)
