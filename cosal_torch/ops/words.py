"""The plain versions of the kernels on visual words and their histograms."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.whole_numbers import first_largest, rounded_mean

_SCORES_PER_BLOCK = 1 << 19  # keeps a block of float32 scores in the CPU's cache


def _nearest(vectors: Tensor, words: Tensor) -> Tensor:
    """(B, D, P) vectors and (B, K, D) words -> (B, P) index of the first nearest word."""
    return first_largest((2 * words @ vectors).sub_(words.square().sum(2, keepdim=True)))


def lloyd(samples: Tensor, starts: Tensor, iterations: int) -> Tensor:
    """k-means on (B, S, D) uint8 samples from (B, K, D) uint8 starts, with centres rounded to whole numbers.

    A centre that loses all its samples stays where it is.
    """
    batch, count, length = starts.shape
    vectors = samples.mT.float().contiguous()
    counted = F.pad(vectors, (0, 0, 0, 1), value=1).int()
    centres = starts.float()
    for _ in range(iterations):
        nearest = _nearest(vectors, centres)[:, None].expand_as(counted)
        sums = counted.new_zeros(batch, length + 1, count).scatter_add_(2, nearest, counted).mT
        centres = torch.where(sums[..., -1:] > 0, rounded_mean(sums[..., :-1], sums[..., -1:]), centres)
    return centres.to(torch.uint8).contiguous()


def count_words(images: Tensor, words: Tensor, labels: Tensor, regions: int, side: int) -> Tensor:
    """Count, in each region, the pixels whose side x side patch is nearest to each word.

    (B, C, H, W) uint8 images, (B, K, C * side * side) uint8 words and (B, H, W) int64 labels give
    (B, regions, K) int32. Borders are replicated.
    """
    batch, count, length = words.shape
    padded = F.pad(images.float(), (side // 2,) * 4, mode="replicate")
    patches = padded.unfold(2, side, 1).unfold(3, side, 1).permute(0, 1, 4, 5, 2, 3)
    rows = max(8, _SCORES_PER_BLOCK // (batch * count * images.shape[3]))
    centres = words.float()
    nearest = [_nearest(block.reshape(batch, length, -1), centres) for block in patches.split(rows, 4)]
    bins = torch.cat(nearest, 1).add_(labels.flatten(1), alpha=count)
    counts = torch.zeros(batch, regions * count, dtype=torch.int32, device=images.device)
    return counts.scatter_add_(1, bins, counts.new_ones(1).expand_as(bins)).view(batch, regions, count)


def chi_square_affinity(rows: Tensor, columns: Tensor, theta: float) -> Tensor:
    """exp(-theta * chi-square) between (B, M, K) and (B, N, K) float32 histograms -> (B, M, N).

    Chi-square is sum(a) + sum(b) - 4 sum(1 / (1/a + 1/b)). Most bins are empty and add nothing to the last
    sum, so only the rows' filled bins are visited.
    """
    batch, count, bins = rows.shape
    flat = rows.reshape(-1, bins)
    row, filled = flat.nonzero().unbind(1)
    inverse_rows = flat[row, filled].reciprocal()[:, None]
    inverse_columns = columns.mT.reciprocal().reshape(batch * bins, -1).contiguous()
    source = row // count * bins + filled

    step = max(1, _SCORES_PER_BLOCK * len(flat) // max(_SCORES_PER_BLOCK, len(row) * columns.shape[1]))
    firsts = torch.searchsorted(row, torch.arange(len(flat) + step, device=rows.device))
    bounds = firsts[::step].tolist()
    entries = torch.arange(len(row), device=rows.device)
    overlaps = []
    for block, (start, stop) in enumerate(pairwise(bounds)):
        terms = inverse_columns.index_select(0, source[start:stop]).add_(inverse_rows[start:stop]).reciprocal_()
        offsets = firsts[block * step : (block + 1) * step] - start
        overlaps.append(F.embedding_bag(entries[: stop - start], terms, offsets, mode="sum"))
    overlap = torch.cat(overlaps)[: len(flat)].view(batch, count, -1)
    return overlap.mul_(4).sub_(rows.sum(2)[:, :, None]).sub_(columns.sum(2)[:, None]).mul_(theta).exp_()
