"""Affinities between every two rows, whose distances are summed in registers."""

import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 32
_FARTHEST = tl.constexpr(16.0)


@triton.jit(do_not_specialize=["row_count", "column_count", "bins"])
def _affinity(
    rows: tl.tensor,
    columns: tl.tensor,
    affinity: tl.tensor,
    row_count: int,
    column_count: int,
    bins: int,
    theta: float,
    IS_CHI_SQUARE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Vectors come bin by bin, as (B, K, M) and (B, K, N), so that a warp reads neighbouring addresses."""
    across = tl.cdiv(column_count, BLOCK)
    tiles = tl.cdiv(row_count, BLOCK) * across
    item = (tl.program_id(0) // tiles).to(tl.int64)
    row = tl.program_id(0) % tiles // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    rows += item * bins * row_count
    columns += item * bins * column_count

    distance = tl.zeros((BLOCK, BLOCK), tl.float32)
    done = 0
    while done < bins:
        a = tl.load(rows + done * row_count + row, row < row_count, 0.0)
        b = tl.load(columns + done * column_count + column, column < column_count, 0.0)
        gap = a - b
        if IS_CHI_SQUARE:
            gap *= tl.rsqrt(a + (b + 1e-30))  # far quicker than dividing its square
        distance += gap * gap
        done += 1
    if not IS_CHI_SQUARE:
        distance = tl.minimum(distance, _FARTHEST)
    inside = (row < row_count) & (column < column_count)
    tl.store(affinity + (item * row_count + row) * column_count + column, tl.exp(-theta * distance), inside)


def _compare(rows: Tensor, columns: Tensor, theta: float, is_chi_square: bool) -> Tensor:
    (batch, row_count, bins), column_count = rows.shape, columns.shape[1]
    affinity = rows.new_empty((batch, row_count, column_count))
    programs = batch * triton.cdiv(row_count, _BLOCK) * triton.cdiv(column_count, _BLOCK)
    tensors = rows.mT.contiguous(), columns.mT.contiguous(), affinity
    options = {"IS_CHI_SQUARE": is_chi_square, "BLOCK": _BLOCK, "num_warps": 1}
    launch(_affinity, programs, *tensors, row_count, column_count, bins, theta, **options)
    return affinity


def chi_square_affinity(rows: Tensor, columns: Tensor, theta: float) -> Tensor:
    return _compare(rows, columns, theta, is_chi_square=True)


def gaussian_likeness(rows: Tensor, columns: Tensor) -> Tensor:
    return _compare(rows, columns, 1.0, is_chi_square=False)
