"""Drawing a mask at full size: the rules are enlarged in registers, and a photo is read only along its outline."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 512


@triton.jit
def _taps(place: tl.tensor, length: int, cells: int) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The two cells around each place along an axis, and the weight of the second."""
    position = tl.maximum((place + 0.5) * cells / length - 0.5, 0.0)
    before = tl.minimum(position.to(tl.int32), cells - 1)
    return before, tl.minimum(before + 1, cells - 1), position - before


@triton.jit(do_not_specialize=["height", "width", "rows", "columns", "image_step", "colour_step", "y_step", "x_step"])
def _draw_masks(
    rules: tl.tensor,
    images: tl.tensor,
    masks: tl.tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
    image_step: int,
    colour_step: int,
    y_step: int,
    x_step: int,
    BLOCK: tl.constexpr,
) -> None:
    pixels = height * width
    image = (tl.program_id(0) // tl.cdiv(pixels, BLOCK)).to(tl.int64)
    pixel = tl.program_id(0) % tl.cdiv(pixels, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    y, x = tl.minimum(pixel // width, height - 1), pixel % width
    top, bottom, down = _taps(y, height, rows)
    left, right, across = _taps(x, width, columns)
    colours = images + image * image_step + y.to(tl.int64) * y_step + x.to(tl.int64) * x_step

    total = tl.zeros((BLOCK,), tl.float32)
    for term in tl.static_range(4):
        plane = rules + (image * 4 + term) * rows * columns
        upper = tl.load(plane + top * columns + left) * (1 - across) + tl.load(plane + top * columns + right) * across
        lower = tl.load(plane + bottom * columns + left) * (1 - across)
        lower += tl.load(plane + bottom * columns + right) * across
        weight = upper * (1 - down) + lower * down
        if term < 3:
            weight *= tl.load(colours + term * colour_step, weight != 0, 0).to(tl.float32)
        total += weight
    tl.store(masks + image * pixels + pixel, (total > 0).to(tl.uint8), pixel < pixels)


def draw_masks(rules: Tensor, images: Tensor) -> Tensor:
    batch, _, height, width = images.shape
    masks = images.new_empty((batch, height, width), dtype=torch.bool)
    tensors = rules.contiguous(), images, masks.view(torch.uint8)
    programs = batch * triton.cdiv(height * width, _BLOCK)
    launch(_draw_masks, programs, *tensors, height, width, *rules.shape[2:], *images.stride(), BLOCK=_BLOCK)
    return masks
