"""The plain versions of the kernels on visual words."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.whole_numbers import nearest_choice, rounded_mean, slots_for
from cosal_torch.runtime.chunks import CACHED_ELEMENTS, in_cached_blocks

_MIDDLE = 128
_PROBE_SIDE = 64
_LEAST_ROWS = 32  # of an image at a time; with fewer, setting up each product costs more than the cache saves


def _centred(levels: Tensor) -> Tensor:
    """uint8 -> int8, less `_MIDDLE`, which changes no distance."""
    return (levels ^ _MIDDLE).view(torch.int8)


@cache
def _has_exact_int8() -> bool:
    """Without VNNI, oneDNN's sums saturate. It may have been told not to use the CPU's, so this tries it."""
    if not torch.cpu.get_capabilities().get("avx512_vnni"):
        return False
    extreme = torch.full((_PROBE_SIDE, _PROBE_SIDE), _MIDDLE - 1, dtype=torch.int8, device="cpu")
    return bool((torch._int_mm(extreme, extreme) == _PROBE_SIDE * (_MIDDLE - 1) ** 2).all())


def _nearest_in_int8(vectors: Tensor, words: Tensor) -> Tensor:
    """A CPU with VNNI multiplies these five times as fast as floats."""
    batch, count, length = words.shape
    slots = slots_for(count)
    dtype = torch.int32 if 3 * _MIDDLE**2 * length * slots < 2**31 else torch.int64
    own = words.to(dtype).square().sum(2, dtype=dtype) * slots + torch.arange(count, dtype=dtype, device=words.device)
    products = words.new_empty((batch, count, vectors.shape[2]), dtype=torch.int32)
    for left, right, out in zip(words, vectors, products):
        torch._int_mm(left, right, out=out)
    keys = products.to(dtype)
    return nearest_choice(torch.add(own[..., None], keys, alpha=-2 * slots, out=keys)).long()


def _nearest_in_floats(vectors: Tensor, words: Tensor) -> Tensor:
    """float32 holds these sums exactly."""
    words = words.float()
    closeness = (words @ vectors.float()).sub_(words.square().sum(2, keepdim=True), alpha=0.5)
    # Unlike `argmax`, pooling is vectorised, over vectors that lie innermost as if they were channels.
    planes = closeness[:, :, None].permute(0, 3, 1, 2)
    return F.max_pool2d_with_indices(planes, (words.shape[1], 1))[1].flatten(1)


def _nearest(vectors: Tensor, words: Tensor) -> Tensor:
    """(B, D, P) vectors and (B, K, D) words, both int8 -> (B, P) int64 index of the first nearest word."""
    has_int8 = words.is_cpu and torch.backends.mkldnn.enabled and _has_exact_int8()
    return (_nearest_in_int8 if has_int8 else _nearest_in_floats)(vectors, words)


def lloyd(samples: Tensor, starts: Tensor, iterations: int) -> Tensor:
    """k-means on (B, S, D) uint8 samples from (B, K, D) uint8 starts, with centres rounded to whole numbers.

    A centre that loses all its samples stays where it is.
    """
    batch, count, length = starts.shape
    counted = F.pad(samples.mT, (0, 0, 0, 1), value=1).int().contiguous()
    vectors, centres = _centred(samples.mT.contiguous()), starts.contiguous()
    for _ in range(iterations):
        nearest = in_cached_blocks(_nearest, [vectors, _centred(centres)], count * samples.shape[1])
        sums = counted.new_zeros(batch, length + 1, count).scatter_add_(2, nearest[:, None].expand_as(counted), counted)
        means = rounded_mean(sums[:, :-1], sums[:, -1:]).to(torch.uint8)
        centres = torch.where(sums[:, -1:] > 0, means, centres.mT).mT.contiguous()
    return centres


def count_words(images: Tensor, words: Tensor, labels: Tensor, regions: int, side: int) -> Tensor:
    """Count, in each region, the pixels whose side x side patch is nearest to each word.

    (B, C, H, W) uint8 images, (B, K, C * side * side) uint8 words and (B, H, W) int64 labels give
    (B, regions, K) int32. Borders are replicated.
    """
    batch, count, length = words.shape
    padded = F.pad(_centred(images), (side // 2,) * 4, mode="replicate")
    patches = padded.unfold(2, side, 1).unfold(3, side, 1).permute(0, 1, 4, 5, 2, 3)

    def nearest_words(patches: Tensor, words: Tensor) -> Tensor:
        rows = max(_LEAST_ROWS, CACHED_ELEMENTS // (count * images.shape[3]))
        strips = (strip.reshape(len(words), length, -1).contiguous() for strip in patches.split(rows, 4))
        return torch.cat([_nearest(strip, words) for strip in strips], 1)

    bins = in_cached_blocks(nearest_words, [patches, _centred(words.contiguous())], count * labels[0].numel())
    bins.add_(labels.flatten(1), alpha=count)
    counts = torch.zeros(batch, regions * count, dtype=torch.int32, device=images.device)
    return counts.scatter_add_(1, bins, counts.new_ones(1).expand_as(bins)).view(batch, regions, count)
