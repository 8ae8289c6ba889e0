"""Connected pieces by a union-find over the runs in each row, with no help from the host."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 1024


@triton.jit
def _place(pixels: int, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Where this program's image begins, and its pixels there."""
    blocks = tl.cdiv(pixels, BLOCK)
    return (tl.program_id(0) // blocks).to(tl.int64) * pixels, tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _root(parents: tl.tensor, node: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    climbing = wanted
    while tl.max(climbing.to(tl.int32), 0) > 0:
        parent = tl.where(climbing, tl.load(parents + node, climbing, 0), node)
        climbing = parent != node
        node = parent
    return node


@triton.jit(do_not_specialize=["pixels", "width"])
def _join_runs(
    masks: tl.tensor, starts: tl.tensor, parents: tl.tensor, pixels: int, width: int, BLOCK: tl.constexpr
) -> None:
    """A parent always comes before its child. A stale read only costs a retry: the atomic says what was there."""
    image, pixel = _place(pixels, BLOCK)
    parents += image
    has_above = (pixel < pixels) & (pixel >= width)
    here, above = image + pixel, image + pixel - width
    first, second = tl.load(starts + here, has_above, 0), tl.load(starts + above, has_above, 0)
    are_alike = tl.load(masks + here, has_above, 0) == tl.load(masks + above, has_above, 0)
    pending = has_above & are_alike & ((first == pixel) | (second == pixel - width))  # once for each two runs
    while tl.max(pending.to(tl.int32), 0) > 0:
        first, second = _root(parents, first, pending), _root(parents, second, pending)
        earlier, later = tl.minimum(first, second), tl.maximum(first, second)
        pending &= earlier != later
        displaced = tl.atomic_min(parents + later, earlier, pending, sem="relaxed")
        pending &= displaced != later
        first, second = tl.where(pending, displaced, earlier), earlier


@triton.jit(do_not_specialize=["pixels"])
def _name_and_measure(
    starts: tl.tensor, parents: tl.tensor, labels: tl.tensor, areas: tl.tensor, pixels: int, BLOCK: tl.constexpr
) -> None:
    """The last pixel of each run finds its root, for `labels` at the run's start, and adds the run to `areas`."""
    image, pixel = _place(pixels, BLOCK)
    start = tl.load(starts + image + pixel, pixel < pixels, 0)
    is_last = (pixel < pixels) & (tl.load(starts + image + pixel + 1, pixel + 1 < pixels, -1) != start)
    root = _root(parents + image, start, is_last)
    tl.store(labels + image + start, root, is_last)
    tl.atomic_add(areas + image + root, pixel + 1 - start, is_last, sem="relaxed")


def _pieces(masks: Tensor) -> tuple[Tensor, Tensor]:
    """-> (B, H * W) each: every pixel's label, and at each label its piece's area."""
    batch, height, width = masks.shape
    pixels, masks = height * width, masks.contiguous()
    begins = masks != masks.roll(1, 2)
    begins[..., 0] = True
    places = torch.arange(pixels, dtype=torch.int32, device=masks.device).view(height, width)
    starts = (places * begins).cummax(2).values.flatten(1)
    parents, labels, areas = starts.clone(), torch.empty_like(starts), torch.zeros_like(starts)
    programs = batch * triton.cdiv(pixels, _BLOCK)
    launch(_join_runs, programs, masks.view(torch.uint8), starts, parents, pixels, width, BLOCK=_BLOCK, num_warps=8)
    launch(_name_and_measure, programs, starts, parents, labels, areas, pixels, BLOCK=_BLOCK, num_warps=8)
    return labels.gather(1, starts), areas


def label_pieces(masks: Tensor) -> Tensor:
    return _pieces(masks)[0].view(masks.shape)


def flip_specks(masks: Tensor, value: bool, least_area: int) -> Tensor:
    labels, areas = _pieces(masks)
    is_small = (areas < least_area).gather(1, labels).view(masks.shape)
    return masks.masked_fill(is_small, not value).contiguous()
