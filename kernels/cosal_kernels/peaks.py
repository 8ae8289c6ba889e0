"""Itti's peak normalisation: one program reads a map three times, from cache, and writes it once."""

import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch


@triton.jit(do_not_specialize=["height", "width"])
def _promote_peaks(maps: tl.tensor, promoted: tl.tensor, height: int, width: int, BLOCK: tl.constexpr) -> None:
    size = height * width
    maps += tl.program_id(0).to(tl.int64) * size
    promoted += tl.program_id(0).to(tl.int64) * size

    lows = tl.full((BLOCK,), float("inf"), tl.float32)
    highs = -lows
    start = 0
    while start < size:
        value = tl.load(maps + tl.minimum(start + tl.arange(0, BLOCK), size - 1))
        lows = tl.minimum(lows, value)
        highs = tl.maximum(highs, value)
        start += BLOCK
    low = tl.min(lows, 0)
    span = tl.max(highs, 0) - low
    scale = tl.where(span > 1e-4, 1 / tl.maximum(span, 1e-4), 0.0)

    sums = tl.zeros((BLOCK,), tl.float32)
    counts = tl.zeros((BLOCK,), tl.float32)
    start = 0
    while start < size:
        pixel = start + tl.arange(0, BLOCK)
        y = pixel // width
        x = pixel % width
        around = tl.full((BLOCK,), float("-inf"), tl.float32)
        for neighbour in tl.static_range(9):
            row = tl.minimum(tl.maximum(y + neighbour // 3 - 1, 0), height - 1)
            column = tl.minimum(tl.maximum(x + neighbour % 3 - 1, 0), width - 1)
            around = tl.maximum(around, tl.load(maps + row * width + column))
        level = (tl.load(maps + pixel, pixel < size, 0.0) - low) * scale
        is_peak = (pixel < size) & (level >= (around - low) * scale - 1e-5) & (level > 0.03) & (level < 0.999)
        sums += tl.where(is_peak, level, 0.0)
        counts += is_peak.to(tl.float32)
        start += BLOCK
    lead = 1 - tl.sum(sums, 0) / tl.maximum(tl.sum(counts, 0), 1.0)

    start = 0
    while start < size:
        pixel = start + tl.arange(0, BLOCK)
        tl.store(promoted + pixel, (tl.load(maps + pixel, pixel < size, 0.0) - low) * scale * lead * lead, pixel < size)
        start += BLOCK


def promote_peaks(maps: Tensor) -> Tensor:
    promoted = maps.new_empty(maps.shape)
    launch(_promote_peaks, len(maps), maps.contiguous(), promoted, *maps.shape[1:], BLOCK=1024, num_warps=8)
    return promoted
