"""One SLIC step: centres, assignment and the next sums in a single pass over the pixels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch


@triton.jit(do_not_specialize=["height", "width", "rows", "columns", "spatial_weight"])
def _assign_superpixels(
    colours: tl.tensor,
    sums: tl.tensor,
    labels: tl.tensor,
    totals: tl.tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
    spatial_weight: int,
    BLOCK: tl.constexpr,
) -> None:
    """One program per grid cell, whose pixels all share nine candidates."""
    cells = rows * columns
    image = (tl.program_id(0) // cells).to(tl.int64)
    row = tl.program_id(0) % cells // columns
    column = tl.program_id(0) % columns
    tall = height // rows
    wide = width // columns
    colours += image * 3 * height * width
    sums += image * 6 * cells
    totals += image * 6 * cells

    slot = tl.arange(0, 16)
    neighbour = tl.minimum(slot, 8)  # the spare slots repeat the last candidate, and lose the tie to it
    candidate_row = tl.minimum(tl.maximum(row + neighbour // 3 - 1, 0), rows - 1)
    candidate = candidate_row * columns + tl.minimum(tl.maximum(column + neighbour % 3 - 1, 0), columns - 1)
    area = tl.load(sums + 5 * cells + candidate)

    start = 0
    while start < tall * wide:
        pixel = start + tl.arange(0, BLOCK)
        inside = pixel < tall * wide
        y = row * tall + pixel // wide
        x = column * wide + pixel % wide
        place = y * width + x
        features = (
            tl.load(colours + place, inside, 0).to(tl.int32),
            tl.load(colours + height * width + place, inside, 0).to(tl.int32),
            tl.load(colours + 2 * height * width + place, inside, 0).to(tl.int32),
            y,
            x,
            tl.full((BLOCK,), 1, tl.int32),
        )
        distance = tl.zeros((BLOCK, 16), tl.int32)
        for axis in tl.static_range(5):
            centre = (2 * tl.load(sums + axis * cells + candidate) + area) // (2 * area)
            offset = features[axis][:, None] - centre[None, :]
            distance += offset * offset * (1 if axis < 3 else spatial_weight)
        choice = tl.where(pixel == tall // 2 * wide + wide // 2, 4, tl.argmin(distance, 1))
        chosen = (choice[:, None] == slot[None, :]) & inside[:, None]

        label = tl.sum(tl.where(chosen, candidate[None, :], 0), 1)
        tl.store(labels + image * height * width + place, label.to(tl.int64), inside)
        for axis in tl.static_range(6):
            total = tl.sum(tl.where(chosen, features[axis][:, None], 0), 0)
            tl.atomic_add(totals + axis * cells + candidate, total, total != 0, sem="relaxed")
        start += BLOCK


def assign_superpixels(colours: Tensor, sums: Tensor, spatial_weight: int, iterations: int) -> tuple[Tensor, Tensor]:
    batch, _, height, width = colours.shape
    rows, columns = sums.shape[2:]
    colours, sums = colours.contiguous(), sums.contiguous()
    labels, sizes = colours.new_empty((batch, height, width), dtype=torch.int64), (height, width, rows, columns)
    for _ in range(iterations):
        totals = torch.zeros_like(sums)
        tensors = colours, sums, labels, totals
        launch(_assign_superpixels, batch * rows * columns, *tensors, *sizes, spatial_weight, BLOCK=64, num_warps=2)
        sums = totals
    return labels, sums
