"""Visual words: codebooks fitted on a group, and their histograms over regions. All of it is 8-bit."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.runtime.constants import constant


def content_order(groups: Tensor) -> Tensor:
    """(B, N, C, H, W) uint8 -> (B, N): an order of each group's images that depends only on their pixels."""
    rows = groups.flatten(2, 3).sum(3, dtype=torch.int32).long()
    tie_break = (rows * torch.arange(rows.shape[2], device=groups.device)).sum(2)
    tie_break = tie_break + groups[..., : groups.shape[4] // 2].sum((2, 3, 4), dtype=torch.int32)
    return (rows.sum(2) * 2**30 + tie_break % 2**30).argsort(dim=1, stable=True)


def _patch_offsets(images: int, height: int, width: int, side: int, count: int) -> Tensor:
    """(3, count, side * side) image, y and x. The points are an R2 sequence: even, and free of any grid."""
    index = torch.arange(count, dtype=torch.float64)
    around = torch.arange(side) - side // 2
    y = ((index * 0.7548776662466927 + 0.5) % 1 * height).long()[:, None, None] + around[:, None]
    x = ((index * 0.5698402909980532 + 0.5) % 1 * width).long()[:, None, None] + around
    owner = (index.long() % images)[:, None, None]
    return torch.stack(torch.broadcast_tensors(owner, y.clamp(0, height - 1), x.clamp(0, width - 1))).flatten(2)


def sample_patches(groups: Tensor, side: int, count: int) -> Tensor:
    """(B, N, C, H, W) -> (B, count, C * side * side), from fixed places in the images, taken in turn."""
    image, y, x = constant(_patch_offsets, groups, groups.shape[1], *groups.shape[3:], side, count)
    return groups.transpose(1, 2)[:, :, image, y, x].transpose(1, 2).flatten(2)


def kmeans(samples: Tensor, count: int, iterations: int = 4) -> Tensor:
    """(B, S, D) uint8 samples -> (B, count, D) uint8 centres, started from the first `count` samples."""
    return ops.lloyd(samples, samples[:, :count], iterations)


def converged_kmeans(groups: Tensor, side: int, count: int) -> Tensor:
    """The paper's codebook: k-means over every patch of (B, N, C, H, W), to convergence, one group at a time."""
    from fast_pytorch_kmeans import KMeans

    codebooks = []
    for group, starts in zip(groups, sample_patches(groups, side, count)):
        patches = F.unfold(F.pad(group / 255, (side // 2,) * 4, mode="replicate"), side).mT.flatten(0, 1)
        solver = KMeans(count, max_iter=300)
        solver.fit(patches, starts / 255)
        codebooks.append(solver.centroids)
    return (torch.stack(codebooks) * 255).round().to(torch.uint8)


def word_histograms(images: Tensor, words: Tensor, labels: Tensor, regions: int) -> Tensor:
    """(B, C, H, W) uint8 images, (B, K, C * side * side) words and (B, H, W) labels -> (B, regions, K) counts."""
    side = round((words.shape[2] // images.shape[1]) ** 0.5)
    return ops.count_words(images, words, labels, regions, side)
