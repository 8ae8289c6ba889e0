"""Cutting out in one pass. Only the blocks that a rim crosses do more than copy."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 128
_HALF = tl.constexpr(0.501)
_LEAST_INSIDE, _MOST_OUTSIDE = tl.constexpr(0.51), tl.constexpr(0.49)


@triton.jit
def _clamp(values: tl.tensor, low: float, high: float) -> tl.tensor:
    return tl.minimum(tl.maximum(values, low), high)


@triton.jit
def _sample(plane: tl.tensor, y: tl.tensor, x: tl.tensor, rows: int, columns: int, step: int) -> tl.tensor:
    """A plane of every `step`th pixel, bilinearly at the pixels (y, x)."""
    top, left, down, across = y // step, x // step, y % step / step, x % step / step
    above, below = plane + top * columns, plane + tl.minimum(top + 1, rows - 1) * columns
    right = tl.minimum(left + 1, columns - 1)
    upper = tl.load(above + left) * (1 - across) + tl.load(above + right) * across
    lower = tl.load(below + left) * (1 - across) + tl.load(below + right) * across
    return upper * (1 - down) + lower * down


@triton.jit
def _coverage(mask: tl.tensor, y: tl.tensor, x: tl.tensor, height: int, width: int, radius: int) -> tl.tensor:
    total = tl.zeros_like(y)
    for down in tl.static_range(-1, 2):
        row = mask + _clamp(y + down * radius, 0, height - 1) * width
        for across in tl.static_range(-1, 2):
            is_inside = tl.load(row + _clamp(x + across * radius, 0, width - 1)) != 0
            total += tl.where(is_inside, (2 - down * down) * (2 - across * across), 0)
    return total / 16


@triton.jit
def _packed(red: tl.tensor, green: tl.tensor, blue: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    """Four levels as the bytes of one word, which is zero where it is clear."""
    word = tl.zeros(red.shape, tl.int32)
    word |= _clamp(red + _HALF, 0.0, 255.0).to(tl.int32)
    word |= _clamp(green + _HALF, 0.0, 255.0).to(tl.int32) << 8
    word |= _clamp(blue + _HALF, 0.0, 255.0).to(tl.int32) << 16
    level = (255 * alpha + _HALF).to(tl.int32)
    return tl.where(level > 0, word | level << 24, 0)


@triton.jit(
    do_not_specialize=["height", "width", "rows", "columns", "step", "image_step", "colour_step", "y_step", "x_step"]
)
def _blend_rims(
    images: tl.tensor,
    masks: tl.tensor,
    rims: tl.tensor,
    nearby: tl.tensor,
    cutouts: tl.tensor,
    noise: float,
    stray_doubt: float,
    height: int,
    width: int,
    rows: int,
    columns: int,
    step: int,
    image_step: int,
    colour_step: int,
    y_step: int,
    x_step: int,
    BLOCK: tl.constexpr,
) -> None:
    pixels, cells = height * width, rows * columns
    image = (tl.program_id(0) // tl.cdiv(pixels, BLOCK)).to(tl.int64)
    pixel = tl.program_id(0) % tl.cdiv(pixels, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    y, x = tl.minimum(pixel // width, height - 1), pixel % width
    mask, planes = masks + image * pixels, nearby + image * 8 * cells
    is_inside = tl.load(mask + y * width + x) != 0
    is_rim = tl.load(rims + image * cells + y // step * columns + x // step) != 0

    colours = images + image * image_step + y.to(tl.int64) * y_step + x.to(tl.int64) * x_step
    red = tl.load(colours, is_inside | is_rim, 0).to(tl.float32)
    green = tl.load(colours + colour_step, is_inside | is_rim, 0).to(tl.float32)
    blue = tl.load(colours + 2 * colour_step, is_inside | is_rim, 0).to(tl.float32)
    cutout = _packed(red, green, blue, is_inside.to(tl.float32))

    if tl.max(is_rim.to(tl.int32), 0) > 0:
        # The ways from the pixel's colour to the object's, and to it from the background's.
        to_red = _sample(planes, y, x, rows, columns, step) - red
        to_green = _sample(planes + cells, y, x, rows, columns, step) - green
        to_blue = _sample(planes + 2 * cells, y, x, rows, columns, step) - blue
        from_red = red - _sample(planes + 4 * cells, y, x, rows, columns, step)
        from_green = green - _sample(planes + 5 * cells, y, x, rows, columns, step)
        from_blue = blue - _sample(planes + 6 * cells, y, x, rows, columns, step)
        variance = _sample(planes + 3 * cells, y, x, rows, columns, step)
        variance += _sample(planes + 7 * cells, y, x, rows, columns, step)

        to_go = to_red * to_red + to_green * to_green + to_blue * to_blue
        come = from_red * from_red + from_green * from_green + from_blue * from_blue
        aligned = to_red * from_red + to_green * from_green + to_blue * from_blue
        along, span = come + aligned, tl.maximum(come + 2 * aligned + to_go, 0.0)
        doubt = noise + variance + stray_doubt * tl.maximum(come - along * along / tl.maximum(span, 1.0), 0.0)
        coverage = _coverage(mask, y, x, height, width, tl.maximum(step // 2, 1))
        share = _clamp((along + doubt * coverage) / (span + doubt), 0.0, 1.0)

        nearness = _coverage(mask, y, x, height, width, step + 1)
        depth = tl.maximum(2 * nearness - 1, 0.0)
        alpha = _clamp(share, depth * depth * depth * depth, tl.minimum(4 * nearness, 1.0))
        alpha = tl.where(is_inside, tl.maximum(alpha, _LEAST_INSIDE), tl.minimum(alpha, _MOST_OUTSIDE))
        moved = _clamp((1 - share) * (aligned + to_go) / tl.maximum(to_go, 1.0), 0.0, 1.0)
        blended = _packed(red + moved * to_red, green + moved * to_green, blue + moved * to_blue, alpha)
        cutout = tl.where(is_rim, blended, cutout)
    tl.store(cutouts + image * pixels + pixel, cutout, pixel < pixels)


def blend_rims(
    images: Tensor, masks: Tensor, rims: Tensor, nearby: Tensor, step: int, noise: float, stray_doubt: float
) -> Tensor:
    batch, height, width = masks.shape
    cutouts = images.new_empty((batch, height, width, 4))
    flags = masks.contiguous().view(torch.uint8), rims.contiguous().view(torch.uint8)
    tensors = images, *flags, nearby.contiguous(), cutouts.view(torch.int32)
    sizes = height, width, *rims.shape[1:], step, *images.stride()
    launch(_blend_rims, batch * triton.cdiv(height * width, _BLOCK), *tensors, noise, stray_doubt, *sizes, BLOCK=_BLOCK)
    return cutouts
