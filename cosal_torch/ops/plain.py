"""The plain torch version of each kernel: what the CPU runs, and what the kernels are tested against.

Superpixels and words work on small whole numbers. Float32 holds their products and sums exactly, so those
results do not depend on the device, the batch, TF32 or the order of additions.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

_SCORES_PER_BLOCK = 1 << 19  # keeps a block of float32 scores in the CPU's cache


def _first_largest(scores: Tensor) -> Tensor:
    """(B, K, P) -> (B, P): argmax over K. Pooling is vectorised on the CPU, where argmax is ten times slower."""
    channels_last = scores[:, :, None].permute(0, 3, 1, 2)
    return F.max_pool2d(channels_last, (scores.shape[1], 1), return_indices=True)[1].flatten(1)


def _nearest(vectors: Tensor, words: Tensor) -> Tensor:
    """(B, D, P) vectors and (B, K, D) words -> (B, P) index of the first nearest word."""
    return _first_largest((2 * words @ vectors).sub_(words.square().sum(2, keepdim=True)))


def _rounded_mean(sums: Tensor, counts: Tensor) -> Tensor:
    return (2 * sums + counts) // (2 * counts.clamp(min=1))


def assign_superpixels(colours: Tensor, sums: Tensor, spatial_weight: int) -> tuple[Tensor, Tensor]:
    """One SLIC step: each pixel joins the nearest centre of the 3x3 grid cells around it.

    Args:
        colours: (B, 3, H, W) uint8.
        sums: (B, 6, rows, columns) int32, each superpixel's total colour, y, x and pixel count.
        spatial_weight: what a squared pixel of distance counts against a squared level of colour.

    Returns:
        (B, H, W) int64 labels and their new sums. A cell's middle pixel stays in it, so no superpixel is empty.
    """
    batch, _, height, width = colours.shape
    rows, columns = sums.shape[2:]
    tall, wide = height // rows, width // columns
    y, x = (torch.arange(n, device=colours.device, dtype=torch.float32) for n in (height, width))
    place = torch.stack([*torch.meshgrid(y, x, indexing="ij"), torch.ones_like(colours[0, 0], dtype=torch.float32)])
    pixels = torch.cat([colours, place.expand(batch, -1, -1, -1)], 1)

    cells = torch.arange(rows * columns, device=colours.device, dtype=torch.float32).view(1, 1, rows, columns)
    candidates = F.unfold(F.pad(cells, (1, 1, 1, 1), mode="replicate"), 3)[0].T.long()
    centres = _rounded_mean(sums[:, :5], sums[:, 5:]).flatten(2).mT.float()
    weighted = torch.cat([centres[..., :3], centres[..., 3:] * spatial_weight], 2)
    norms = (centres * weighted).sum(2, keepdim=True)[:, candidates].flatten(0, 1)
    tiles = pixels[:, :5].reshape(batch, 5, rows, tall, columns, wide).permute(0, 2, 4, 1, 3, 5)
    scores = (2 * weighted[:, candidates].flatten(0, 1) @ tiles.reshape(-1, 5, tall * wide)).sub_(norms)
    choice = _first_largest(scores).view(batch, rows * columns, -1)
    choice[:, :, tall // 2 * wide + wide // 2] = 4

    labels = candidates.expand(batch, -1, -1).gather(2, choice).view(batch, rows, columns, tall, wide)
    labels = labels.transpose(2, 3).reshape(batch, height, width)
    totals = torch.zeros_like(sums).flatten(2)
    totals.scatter_add_(2, labels.view(batch, 1, -1).expand(-1, 6, -1), pixels.flatten(2).int())
    return labels, totals.view(sums.shape)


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
        centres = torch.where(sums[..., -1:] > 0, _rounded_mean(sums[..., :-1], sums[..., -1:]), centres)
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


def promote_peaks(maps: Tensor) -> Tensor:
    """Stretch each of (B, H, W) float32 maps, then scale it by (1 - the mean of its other local maxima) squared.

    The margins keep rounding from deciding what is flat, and which pixels of a plateau count.
    """
    levels = maps - maps.amin((1, 2), keepdim=True)
    span = levels.amax((1, 2), keepdim=True)
    levels = levels.mul_(torch.where(span > 1e-4, 1 / span, 0))
    padded = F.pad(levels, (1, 1, 1, 1))
    rows = torch.maximum(padded[:, :-2], padded[:, 2:]).clamp_(min=padded[:, 1:-1])
    around = torch.maximum(rows[..., :-2], rows[..., 2:]).clamp_(min=rows[..., 1:-1])
    # Comparing in place keeps floats, which the CPU handles several times faster than bools.
    peaks = around.sub_(1e-5).clamp_(min=0.03).le_(levels).mul_(levels.clone().lt_(0.999))
    count = peaks.sum((1, 2), keepdim=True).clamp(min=1)
    return levels.mul_((1 - peaks.mul_(levels).sum((1, 2), keepdim=True) / count).square()).contiguous()


def relax_cut(gain: Tensor, right: Tensor, down: Tensor, iterations: int, step: float) -> Tensor:
    """Minimise sum(weight * |u_p - u_q|) - sum(gain * u) over u in [0, 1], by Chambolle and Pock's iteration.

    All are (B, H, W) float32. `right` and `down` weigh each pixel's edge to that neighbour, and are zero in the
    last column and row. `step` is the primal step size. Thresholding the minimiser gives a minimum cut.
    """
    size, width = gain.numel(), gain.shape[2]
    # Edges that leave an image weigh nothing, so the batch can be one flat line whose shifts are plain slices.
    limit = torch.stack([right, down]).view(2, -1) * step
    lower, push = -limit, gain.reshape(-1) * step
    labels = (push > 0).float()
    ahead, flow = F.pad(labels, (0, width)), gain.new_zeros(2, width + size)
    here, to_right, to_below = ahead[:size], ahead[1 : size + 1], ahead[width:]
    out = flow[:, width:]
    out_right, out_down, in_left, in_above = out[0], out[1], flow[0, width - 1 : -1], flow[1, :size]
    moved = torch.empty_like(labels)
    for _ in range(iterations):
        out_right.add_(to_right, alpha=1 / 8)
        out_down.add_(to_below, alpha=1 / 8)
        out.sub_(here, alpha=1 / 8).clamp_(lower, limit)
        torch.add(labels, push, out=moved).add_(out_right).add_(out_down).sub_(in_left).sub_(in_above).clamp_(0, 1)
        torch.lerp(labels, moved, 2, out=here)
        labels, moved = moved, labels
    return labels.view(gain.shape)
