"""Nearest words on tensor cores. Half precision holds 8-bit values, and float32 their dot products, exactly."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 64
_PIXELS_PER_PROGRAM = 1024  # enough to pay for loading the codebook


@triton.jit
def _load_codebook(
    words: tl.tensor, count: int, length: int, WORDS: tl.constexpr, LENGTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A (LENGTH, WORDS) tile and its squared norms, infinite for the padding so that it is never nearest."""
    element, word = tl.arange(0, LENGTH)[:, None], tl.arange(0, WORDS)[None, :]
    values = tl.load(words + word * length + element, (word < count) & (element < length), 0).to(tl.float32)
    return values.to(tl.float16), tl.where(tl.arange(0, WORDS) < count, tl.sum(values * values, 0), float("inf"))


@triton.jit
def _nearest(vectors: tl.tensor, codebook: tl.tensor, norms: tl.tensor) -> tl.tensor:
    return tl.argmin(norms[None, :] - 2 * tl.dot(vectors.to(tl.float16), codebook), 1)


@triton.jit(do_not_specialize=["sample_count", "count", "length"])
def _sum_by_nearest(
    samples: tl.tensor,
    centres: tl.tensor,
    sums: tl.tensor,
    sample_count: int,
    count: int,
    length: int,
    WORDS: tl.constexpr,
    LENGTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Adds each sample to its nearest centre's row of `sums`, whose last column counts them."""
    problem = (tl.program_id(0) // tl.cdiv(sample_count, BLOCK)).to(tl.int64)
    sample = tl.program_id(0) % tl.cdiv(sample_count, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    element = tl.arange(0, LENGTH)[None, :]
    inside = (sample < sample_count)[:, None] & (element < length)
    vectors = tl.load(samples + problem * sample_count * length + sample[:, None] * length + element, inside, 0)
    codebook, norms = _load_codebook(centres + problem * count * length, count, length, WORDS, LENGTH)
    row = _nearest(vectors, codebook, norms) * (length + 1)
    sums += problem * count * (length + 1)
    tl.atomic_add(sums + row[:, None] + element, vectors.to(tl.int32), inside, sem="relaxed")
    tl.atomic_add(sums + row + length, 1, sample < sample_count, sem="relaxed")


@triton.jit(do_not_specialize=["size", "length"])
def _move_centres(centres: tl.tensor, sums: tl.tensor, size: int, length: int, BLOCK: tl.constexpr) -> None:
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = element // length * (length + 1)
    members = tl.load(sums + row + length, element < size, 0)
    total = tl.load(sums + row + element % length, element < size, 0)
    tl.store(centres + element, ((2 * total + members) // (2 * tl.maximum(members, 1))).to(tl.uint8), members > 0)


@triton.jit(do_not_specialize=["height", "width", "regions", "count"])
def _count_words(
    images: tl.tensor,
    words: tl.tensor,
    labels: tl.tensor,
    counts: tl.tensor,
    height: int,
    width: int,
    regions: int,
    count: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    WORDS: tl.constexpr,
    LENGTH: tl.constexpr,
    SPAN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Gathers patches straight from the image, so neither they nor their distances reach memory."""
    pixels = height * width
    length = CHANNELS * SIDE * SIDE
    image = (tl.program_id(0) // tl.cdiv(pixels, SPAN)).to(tl.int64)
    first = tl.program_id(0) % tl.cdiv(pixels, SPAN) * SPAN
    images += image * CHANNELS * pixels
    codebook, norms = _load_codebook(words + image * count * length, count, length, WORDS, LENGTH)
    element = tl.arange(0, LENGTH)[None, :]

    for start in range(0, SPAN, BLOCK):
        pixel = first + start + tl.arange(0, BLOCK)
        inside = pixel < pixels
        y = tl.minimum(tl.maximum((pixel // width)[:, None] + element // SIDE % SIDE - SIDE // 2, 0), height - 1)
        x = tl.minimum(tl.maximum((pixel % width)[:, None] + element % SIDE - SIDE // 2, 0), width - 1)
        patches = tl.load(images + element // (SIDE * SIDE) * pixels + y * width + x, element < length, 0)
        word = _nearest(patches, codebook, norms)
        region = tl.load(labels + image * pixels + pixel, inside, 0)
        tl.atomic_add(counts + (image * regions + region) * count + word, 1, inside, sem="relaxed")


def _tiling(count: int, length: int) -> dict[str, int]:
    """Tile sizes for a codebook. `tl.dot` needs powers of two from 16."""
    words, padded = (max(16, triton.next_power_of_2(size)) for size in (count, length))
    return {"WORDS": words, "LENGTH": padded, "BLOCK": _BLOCK, "num_warps": 8 if padded > 32 else 4}


def lloyd(samples: Tensor, starts: Tensor, iterations: int) -> Tensor:
    batch, count, length = starts.shape
    samples, centres = samples.contiguous(), starts.clone(memory_format=torch.contiguous_format)
    programs, tiling = batch * triton.cdiv(samples.shape[1], _BLOCK), _tiling(count, length)
    for _ in range(iterations):
        sums = starts.new_zeros((batch, count, length + 1), dtype=torch.int32)
        launch(_sum_by_nearest, programs, samples, centres, sums, samples.shape[1], count, length, **tiling)
        launch(_move_centres, triton.cdiv(centres.numel(), 512), centres, sums, centres.numel(), length, BLOCK=512)
    return centres


def count_words(images: Tensor, words: Tensor, labels: Tensor, regions: int, side: int) -> Tensor:
    batch, channels, height, width = images.shape
    count, length = words.shape[1:]
    counts = images.new_zeros((batch, regions, count), dtype=torch.int32)
    tensors = images.contiguous(), words.contiguous(), labels.contiguous(), counts
    programs = batch * triton.cdiv(height * width, _PIXELS_PER_PROGRAM)
    shape = {"CHANNELS": channels, "SIDE": side, "SPAN": _PIXELS_PER_PROGRAM, **_tiling(count, length)}
    launch(_count_words, programs, *tensors, height, width, regions, count, **shape)
    return counts
