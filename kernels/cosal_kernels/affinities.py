"""Affinities between every two rows, whose distances are summed in registers.

Vectors reach the kernels bin by bin, as (B, K, M) and (B, K, N), so that a warp reads neighbouring addresses.
"""

import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 32
_FARTHEST = tl.constexpr(16.0)
_EMPTY = tl.constexpr(1e15)  # stands in for an empty bin's inverse. The product of two still fits float32


@triton.jit
def _tile(row_count: int, column_count: int, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's item of the batch, and its rows and columns there."""
    across = tl.cdiv(column_count, BLOCK)
    tiles = tl.cdiv(row_count, BLOCK) * across
    row = tl.program_id(0) % tiles // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    return (tl.program_id(0) // tiles).to(tl.int64), row, column


@triton.jit(do_not_specialize=["row_count", "column_count", "bins"])
def _gaussian_likeness(
    rows: tl.tensor,
    columns: tl.tensor,
    likeness: tl.tensor,
    row_count: int,
    column_count: int,
    bins: int,
    BLOCK: tl.constexpr,
) -> None:
    item, row, column = _tile(row_count, column_count, BLOCK)
    rows += item * bins * row_count
    columns += item * bins * column_count
    distance = tl.zeros((BLOCK, BLOCK), tl.float32)
    done = 0
    while done < bins:
        gap = tl.load(rows + done * row_count + row, row < row_count, 0.0)
        gap -= tl.load(columns + done * column_count + column, column < column_count, 0.0)
        distance += gap * gap
        done += 1
    inside = (row < row_count) & (column < column_count)
    places = (item * row_count + row) * column_count + column
    tl.store(likeness + places, tl.exp(-tl.minimum(distance, _FARTHEST)), inside)


@triton.jit(do_not_specialize=["row_count", "column_count", "bins"])
def _chi_square_affinity(
    inverse_rows: tl.tensor,
    inverse_columns: tl.tensor,
    affinity: tl.tensor,
    row_count: int,
    column_count: int,
    bins: int,
    row_totals: tl.tensor,
    column_totals: tl.tensor,
    theta: float,
    BLOCK: tl.constexpr,
) -> None:
    """Chi-square is sum(a) + sum(b) - 4 sum(1 / (1/a + 1/b)). Dividing is what takes time, so two bins share it."""
    item, row, column = _tile(row_count, column_count, BLOCK)
    is_row, is_column = row < row_count, column < column_count
    inverse_rows += item * bins * row_count + row
    inverse_columns += item * bins * column_count + column
    overlap = tl.zeros((BLOCK, BLOCK), tl.float32)
    done = 0
    while done < bins:
        first = tl.load(inverse_rows + done * row_count, is_row, _EMPTY)
        first += tl.load(inverse_columns + done * column_count, is_column, _EMPTY)
        second = tl.load(inverse_rows + (done + 1) * row_count, is_row, _EMPTY)
        second += tl.load(inverse_columns + (done + 1) * column_count, is_column, _EMPTY)
        root = tl.rsqrt(first * second)  # far quicker than a division
        overlap += (first + second) * root * root
        done += 2
    totals = tl.load(row_totals + item * row_count + row, is_row, 0.0)
    totals += tl.load(column_totals + item * column_count + column, is_column, 0.0)
    places = (item * row_count + row) * column_count + column
    tl.store(affinity + places, tl.exp(theta * (4 * overlap - totals)), is_row & is_column)


def _every_pair(kernel: triton.JITFunction, rows: Tensor, columns: Tensor, *more: Tensor | float) -> Tensor:
    (batch, row_count, bins), column_count = rows.shape, columns.shape[1]
    affinity = rows.new_empty((batch, row_count, column_count))
    programs = batch * triton.cdiv(row_count, _BLOCK) * triton.cdiv(column_count, _BLOCK)
    tensors = rows.mT.contiguous(), columns.mT.contiguous(), affinity
    launch(kernel, programs, *tensors, row_count, column_count, bins, *more, BLOCK=_BLOCK, num_warps=1)
    return affinity


def _inverses(histograms: Tensor) -> Tensor:
    """Of an even number of bins."""
    if histograms.shape[2] % 2:
        histograms = F.pad(histograms, (0, 1))
    return histograms.clamp(min=1 / _EMPTY.value).reciprocal_()


def chi_square_affinity(rows: Tensor, columns: Tensor, theta: float) -> Tensor:
    totals = (histograms.sum(2).contiguous() for histograms in (rows, columns))
    return _every_pair(_chi_square_affinity, _inverses(rows), _inverses(columns), *totals, theta)


def gaussian_likeness(rows: Tensor, columns: Tensor) -> Tensor:
    return _every_pair(_gaussian_likeness, rows, columns)
