"""Nearest words on tensor cores. Half precision holds 8-bit values, and float32 their dot products, exactly.

Vectors are compared a slice at a time, so that the largest codebook fits the shared memory of the smallest card.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK, _SLICE = 64, 16


@triton.jit
def _add_closeness(
    closeness: tl.tensor, vectors: tl.tensor, words: tl.tensor, element: tl.tensor, WORDS: tl.constexpr
) -> tl.tensor:
    """Add one slice's part of each vector's product with each word."""
    return tl.dot(vectors.to(tl.float16), tl.load(words + element[:, None] * WORDS + tl.arange(0, WORDS)), closeness)


@triton.jit
def _starting_closeness(norms: tl.tensor, BLOCK: tl.constexpr, WORDS: tl.constexpr) -> tl.tensor:
    """With the products, it is minus half the squared distance, but for a term that is the same for every word."""
    return tl.broadcast_to(tl.load(norms + tl.arange(0, WORDS))[None, :] * -0.5, (BLOCK, WORDS))


@triton.jit
def _nearest(closeness: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    """Two plain reductions take fewer instructions than `argmax`."""
    return tl.min(tl.where(closeness == tl.max(closeness, 1)[:, None], tl.arange(0, WORDS)[None, :], WORDS), 1)


@triton.jit(do_not_specialize=["sample_count", "count"])
def _sum_by_nearest(
    samples: tl.tensor,
    centres: tl.tensor,
    norms: tl.tensor,
    sums: tl.tensor,
    sample_count: int,
    count: int,
    LENGTH: tl.constexpr,
    WORDS: tl.constexpr,
    SLICE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Adds each sample to its nearest centre's row of `sums`, whose last column counts them."""
    problem = (tl.program_id(0) // tl.cdiv(sample_count, BLOCK)).to(tl.int64)
    sample = tl.program_id(0) % tl.cdiv(sample_count, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    exists = sample < sample_count
    samples += problem * sample_count * LENGTH + sample[:, None] * LENGTH
    centres += problem * tl.cdiv(LENGTH, SLICE) * SLICE * WORDS

    closeness = _starting_closeness(norms + problem * WORDS, BLOCK, WORDS)
    for start in range(0, LENGTH, SLICE):
        element = start + tl.arange(0, SLICE)
        vectors = tl.load(samples + element[None, :], exists[:, None] & (element[None, :] < LENGTH), 0)
        closeness = _add_closeness(closeness, vectors, centres, element, WORDS)

    rows = sums + (problem * count + _nearest(closeness, WORDS)) * (LENGTH + 1)
    for start in range(0, LENGTH, SLICE):
        column = start + tl.arange(0, SLICE)[None, :]
        inside = exists[:, None] & (column < LENGTH)
        tl.atomic_add(rows[:, None] + column, tl.load(samples + column, inside, 0).to(tl.int32), inside, sem="relaxed")
    tl.atomic_add(rows + LENGTH, 1, exists, sem="relaxed")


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
    norms: tl.tensor,
    labels: tl.tensor,
    counts: tl.tensor,
    height: int,
    width: int,
    regions: int,
    count: int,
    SIDE: tl.constexpr,
    LENGTH: tl.constexpr,
    WORDS: tl.constexpr,
    SLICE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Gathers patches straight from the image, so neither they nor their distances reach memory."""
    pixels = height * width
    image = (tl.program_id(0) // tl.cdiv(pixels, BLOCK)).to(tl.int64)
    pixel = tl.program_id(0) % tl.cdiv(pixels, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    images += image * (LENGTH // (SIDE * SIDE)) * pixels
    words += image * tl.cdiv(LENGTH, SLICE) * SLICE * WORDS

    closeness = _starting_closeness(norms + image * WORDS, BLOCK, WORDS)
    for start in range(0, LENGTH, SLICE):
        element = start + tl.arange(0, SLICE)
        channel, down, across = element // (SIDE * SIDE), element // SIDE % SIDE - SIDE // 2, element % SIDE - SIDE // 2
        y = tl.minimum(tl.maximum((pixel // width)[:, None] + down[None, :], 0), height - 1)
        x = tl.minimum(tl.maximum((pixel % width)[:, None] + across[None, :], 0), width - 1)
        patches = tl.load(images + channel[None, :] * pixels + y * width + x, element[None, :] < LENGTH, 0)
        closeness = _add_closeness(closeness, patches, words, element, WORDS)

    region = tl.load(labels + image * pixels + pixel, pixel < pixels, 0)
    slot = (image * regions + region) * count + _nearest(closeness, WORDS)
    tl.atomic_add(counts + slot, 1, pixel < pixels, sem="relaxed")


def _tiling(count: int, length: int) -> dict[str, int]:
    """Tile sizes for a codebook. `tl.dot` needs powers of two from 16."""
    words = max(16, triton.next_power_of_2(count))
    return {"LENGTH": length, "WORDS": words, "SLICE": _SLICE, "BLOCK": _BLOCK, "num_warps": 4, "num_stages": 1}


def _as_tiles(words: Tensor) -> tuple[Tensor, Tensor]:
    """(B, K, D) uint8 -> (B, D, K) halves and (B, K) squared norms, padded with words that are never nearest."""
    batch, count, length = words.shape
    slots = _tiling(count, length)["WORDS"]
    halves = words.new_zeros((batch, triton.cdiv(length, _SLICE) * _SLICE, slots), dtype=torch.float16)
    halves[:, :length, :count] = words.mT
    norms = halves.float().square_().sum(1)
    norms[:, count:] = torch.inf
    return halves, norms


def lloyd(samples: Tensor, starts: Tensor, iterations: int) -> Tensor:
    batch, count, length = starts.shape
    samples, centres = samples.contiguous(), starts.clone(memory_format=torch.contiguous_format)
    programs, tiling = batch * triton.cdiv(samples.shape[1], _BLOCK), _tiling(count, length)
    for _ in range(iterations):
        sums = starts.new_zeros((batch, count, length + 1), dtype=torch.int32)
        launch(_sum_by_nearest, programs, samples, *_as_tiles(centres), sums, samples.shape[1], count, **tiling)
        launch(_move_centres, triton.cdiv(centres.numel(), 512), centres, sums, centres.numel(), length, BLOCK=512)
    return centres


def count_words(images: Tensor, words: Tensor, labels: Tensor, regions: int, side: int) -> Tensor:
    batch, _, height, width = images.shape
    count, length = words.shape[1:]
    counts = images.new_zeros((batch, regions, count), dtype=torch.int32)
    tensors = images.contiguous(), *_as_tiles(words), labels.contiguous(), counts
    programs = batch * triton.cdiv(height * width, _BLOCK)
    launch(_count_words, programs, *tensors, height, width, regions, count, SIDE=side, **_tiling(count, length))
    return counts
