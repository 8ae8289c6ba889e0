"""The relaxed graph cut: several primal-dual iterations on a tile per launch, all in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

TILE = 64
ITERATIONS_PER_LAUNCH = 8


@triton.jit
def _neighbours(values: tl.tensor, offset: tl.constexpr, axis: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Each pixel's neighbour along an axis, and zero beyond the tile."""
    place = tl.expand_dims(tl.arange(0, TILE), 1 - axis) + offset + tl.zeros((TILE, TILE), tl.int32)
    inside = (place >= 0) & (place < TILE)
    return tl.where(inside, tl.gather(values, tl.where(inside, place, 0), axis), 0.0)


@triton.jit(do_not_specialize=["batch", "height", "width", "iterations"])
def _cut_iterations(
    old: tl.tensor,
    new: tl.tensor,
    gain: tl.tensor,
    right: tl.tensor,
    down: tl.tensor,
    batch: int,
    height: int,
    width: int,
    iterations: int,
    step: float,
    TILE: tl.constexpr,
    HALO: tl.constexpr,
) -> None:
    """The state is (4, B, H, W): labels, extrapolated labels, rightward flow and downward flow.

    What a tile's edge gets wrong spreads inward by a pixel in each iteration, so its halo is computed but not kept.
    """
    kept = TILE - 2 * HALO
    across = tl.cdiv(width, kept)
    tiles = tl.cdiv(height, kept) * across
    row, column = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    y = tl.program_id(0) % tiles // across * kept - HALO + row
    x = tl.program_id(0) % across * kept - HALO + column
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    first_pixel = (tl.program_id(0) // tiles).to(tl.int64) * height * width
    plane, pixel = tl.cast(batch, tl.int64) * height * width, y * width + x
    old += first_pixel
    new += first_pixel

    push = tl.load(gain + first_pixel + pixel, inside, 0.0) * step
    right_limit = tl.load(right + first_pixel + pixel, inside, 0.0) * step
    down_limit = tl.load(down + first_pixel + pixel, inside, 0.0) * step
    labels = tl.load(old + pixel, inside, 0.0)
    ahead = tl.load(old + plane + pixel, inside, 0.0)
    rightward = tl.load(old + 2 * plane + pixel, inside, 0.0)
    downward = tl.load(old + 3 * plane + pixel, inside, 0.0)
    done = 0
    while done < iterations:
        rightward = tl.clamp(rightward + (_neighbours(ahead, 1, 1, TILE) - ahead) / 8, -right_limit, right_limit)
        downward = tl.clamp(downward + (_neighbours(ahead, 1, 0, TILE) - ahead) / 8, -down_limit, down_limit)
        entering = _neighbours(rightward, -1, 1, TILE) + _neighbours(downward, -1, 0, TILE)
        moved = tl.clamp(labels + push + rightward + downward - entering, 0.0, 1.0)
        ahead = 2 * moved - labels
        labels = moved
        done += 1

    is_kept = inside & (row >= HALO) & (row < TILE - HALO) & (column >= HALO) & (column < TILE - HALO)
    tl.store(new + pixel, labels, is_kept)
    tl.store(new + plane + pixel, ahead, is_kept)
    tl.store(new + 2 * plane + pixel, rightward, is_kept)
    tl.store(new + 3 * plane + pixel, downward, is_kept)


def relax_cut(gain: Tensor, right: Tensor, down: Tensor, iterations: int, step: float) -> Tensor:
    batch, height, width = gain.shape
    problem = gain.contiguous(), right.contiguous(), down.contiguous(), batch, height, width
    old = gain.new_zeros((4, *gain.shape))
    old[:2] = gain > 0
    new = torch.empty_like(old)
    kept = TILE - 2 * ITERATIONS_PER_LAUNCH
    programs = batch * triton.cdiv(height, kept) * triton.cdiv(width, kept)
    tiling = {"TILE": TILE, "HALO": ITERATIONS_PER_LAUNCH, "num_warps": 16}
    for done in range(0, iterations, ITERATIONS_PER_LAUNCH):
        count = min(ITERATIONS_PER_LAUNCH, iterations - done)
        launch(_cut_iterations, programs, old, new, *problem, count, step, **tiling)
        old, new = new, old
    return old[0].clone()
