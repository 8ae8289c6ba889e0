"""The colour, texture and boundaries of regions, in one pass over the pixels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 256
_MEASURES = tl.constexpr(7)
_MEASURE_SCALE = tl.constexpr(1 << 20)
_STEP_SCALE = tl.constexpr(1 << 8)


@triton.jit
def _add_measure(sums: tl.tensor, measure: tl.tensor, inside: tl.tensor) -> None:
    tl.atomic_add(sums, (measure * _MEASURE_SCALE).to(tl.int64), inside, sem="relaxed")


@triton.jit
def _add_boundary(
    pairs: tl.tensor, steps: tl.tensor, region: tl.tensor, other: tl.tensor, squared_step: tl.tensor, count: int
) -> None:
    crosses = region != other
    step = (tl.sqrt_rn(squared_step) * _STEP_SCALE + 0.5).to(tl.int32)
    tl.atomic_add(pairs + region * count + other, 1, crosses, sem="relaxed")
    tl.atomic_add(pairs + other * count + region, 1, crosses, sem="relaxed")
    tl.atomic_add(steps + region * count + other, step, crosses, sem="relaxed")
    tl.atomic_add(steps + other * count + region, step, crosses, sem="relaxed")


@triton.jit(do_not_specialize=["height", "width", "count"])
def _region_statistics(
    lab: tl.tensor,
    labels: tl.tensor,
    sums: tl.tensor,
    pairs: tl.tensor,
    steps: tl.tensor,
    height: int,
    width: int,
    count: int,
    BLOCK: tl.constexpr,
) -> None:
    pixels = height * width
    image = (tl.program_id(0) // tl.cdiv(pixels, BLOCK)).to(tl.int64)
    unclamped = tl.program_id(0) % tl.cdiv(pixels, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    inside = unclamped < pixels
    pixel = tl.minimum(unclamped, pixels - 1)  # the last pixel has no boundary of its own, so spare lanes add none
    y, x = pixel // width, pixel % width
    to_left, to_right = pixel - (x > 0), pixel + (x < width - 1)
    to_above, to_below = pixel - (y > 0) * width, pixel + (y < height - 1) * width
    labels += image * pixels
    region = tl.load(labels + pixel)
    sums += image * _MEASURES * count + region

    chroma = tl.zeros((BLOCK,), tl.float32)
    right_step = tl.zeros((BLOCK,), tl.float32)
    down_step = tl.zeros((BLOCK,), tl.float32)
    for channel in tl.static_range(3):
        plane = lab + (image * 3 + channel) * pixels
        here, left, right = tl.load(plane + pixel), tl.load(plane + to_left), tl.load(plane + to_right)
        above, below = tl.load(plane + to_above), tl.load(plane + to_below)
        _add_measure(sums + channel * count, here, inside)
        right_step += (right - here) * (right - here)
        down_step += (below - here) * (below - here)
        if channel == 0:
            _add_measure(sums + 3 * count, tl.log(tl.abs(right - left) + 1), inside)
            _add_measure(sums + 4 * count, tl.log(tl.abs(below - above) + 1), inside)
            _add_measure(sums + 5 * count, tl.log(tl.abs(left + right + above + below - 4 * here) + 1), inside)
        else:
            chroma += tl.abs(right - left) + tl.abs(below - above)
    _add_measure(sums + 6 * count, tl.log(chroma + 1), inside)

    pairs += image * count * count
    steps += image * count * count
    _add_boundary(pairs, steps, region, tl.load(labels + to_right), right_step, count)
    _add_boundary(pairs, steps, region, tl.load(labels + to_below), down_step, count)


def region_statistics(lab: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    batch, _, height, width = lab.shape
    sums = labels.new_zeros((batch, _MEASURES.value, count))
    pairs, steps = (labels.new_zeros((batch, count, count), dtype=torch.int32) for _ in range(2))
    tensors = lab.contiguous(), labels.contiguous(), sums, pairs, steps
    programs = batch * triton.cdiv(height * width, _BLOCK)
    launch(_region_statistics, programs, *tensors, height, width, count, BLOCK=_BLOCK)
    return sums, pairs, steps
