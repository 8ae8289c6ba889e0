"""One SLIC step: the assignment and the next sums in a single pass over the pixels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 64
_OWN_CELL, _FARTHEST = tl.constexpr(4), tl.constexpr(2**31 - 1)


@triton.jit
def _neighbour(row: tl.tensor, column: tl.tensor, rows: int, columns: int, place: tl.tensor) -> tl.tensor:
    """The cell at that place of the nine round one. Those beyond the grid repeat its border."""
    row = tl.minimum(tl.maximum(row + place // 3 - 1, 0), rows - 1)
    return row * columns + tl.minimum(tl.maximum(column + place % 3 - 1, 0), columns - 1)


@triton.jit(do_not_specialize=["height", "width", "rows", "columns", "spatial_weight"])
def _assign_superpixels(
    colours: tl.tensor,
    centres: tl.tensor,
    labels: tl.tensor,
    totals: tl.tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
    spatial_weight: int,
    BLOCK: tl.constexpr,
) -> None:
    """A program's pixels are of one grid cell, so they share nine candidates."""
    cells, tall, wide = rows * columns, height // rows, width // columns
    blocks = tl.cdiv(tall * wide, BLOCK)
    cell = tl.program_id(0) // blocks
    image, row, column = (cell // cells).to(tl.int64), cell % cells // columns, cell % columns
    colours += image * 3 * height * width
    centres += image * 5 * cells

    pixel = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = pixel < tall * wide
    y, x = row * tall + pixel // wide, column * wide + pixel % wide
    place = y * width + x
    features = (
        tl.load(colours + place, inside, 0).to(tl.int32),
        tl.load(colours + height * width + place, inside, 0).to(tl.int32),
        tl.load(colours + 2 * height * width + place, inside, 0).to(tl.int32),
        y,
        x,
        tl.full((BLOCK,), 1, tl.int32),
    )
    least, choice = tl.full((BLOCK,), _FARTHEST, tl.int32), tl.zeros((BLOCK,), tl.int32)
    for neighbour in tl.static_range(9):
        centre = centres + _neighbour(row, column, rows, columns, neighbour) * 5
        distance = tl.zeros((BLOCK,), tl.int32)
        for axis in tl.static_range(5):
            offset = features[axis] - tl.load(centre + axis)
            distance += offset * offset * (1 if axis < 3 else spatial_weight)
        choice = tl.where(distance < least, neighbour, choice)
        least = tl.minimum(distance, least)
    choice = tl.where(pixel == tall // 2 * wide + wide // 2, _OWN_CELL, choice)
    label = _neighbour(row, column, rows, columns, choice)
    tl.store(labels + image * height * width + place, label.to(tl.int64), inside)

    slot = tl.arange(0, 64)  # six for each candidate, so that one atomic adds them all
    sums = tl.zeros((64,), tl.int32)
    for neighbour in tl.static_range(9):
        is_chosen = inside & (choice == neighbour)
        for axis in tl.static_range(6):
            total = tl.sum(tl.where(is_chosen, features[axis], 0), 0)
            sums = tl.where(slot == neighbour * 6 + axis, total, sums)
    targets = (image * 6 + slot % 6) * cells + _neighbour(row, column, rows, columns, slot // 6)
    tl.atomic_add(totals + targets, sums, sums != 0, sem="relaxed")


def assign_superpixels(colours: Tensor, sums: Tensor, spatial_weight: int, iterations: int) -> tuple[Tensor, Tensor]:
    batch, _, height, width = colours.shape
    rows, columns = sums.shape[2:]
    colours, labels = colours.contiguous(), colours.new_empty((batch, height, width), dtype=torch.int64)
    programs = batch * rows * columns * triton.cdiv((height // rows) * (width // columns), _BLOCK)
    for _ in range(iterations):
        centres = torch.add(sums[:, 5:], sums[:, :5], alpha=2) // (2 * sums[:, 5:].clamp(min=1))
        sums = sums.new_zeros(sums.shape)
        tensors = colours, centres.permute(0, 2, 3, 1).contiguous(), labels, sums
        launch(
            _assign_superpixels,
            programs,
            *tensors,
            height,
            width,
            rows,
            columns,
            spatial_weight,
            BLOCK=_BLOCK,
            num_warps=1,
        )
    return labels, sums
