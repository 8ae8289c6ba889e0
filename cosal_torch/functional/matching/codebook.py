"""Visual words: codebooks fitted on a group, and their histograms over regions. All of it is 8-bit."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.runtime.constants import constant

_R2_STEPS = (0.7548776662466927, 0.5698402909980532)  # a sequence of points that is even, and free of any grid


def _patch_places(channels: int, height: int, width: int, side: int, count: int) -> Tensor:
    """(count, channels * side * side) places in a flattened image."""
    index = torch.arange(count, dtype=torch.float64)
    around = torch.arange(side) - side // 2
    y = ((index * _R2_STEPS[0] + 0.5) % 1 * height).long()[:, None, None] + around[:, None]
    x = ((index * _R2_STEPS[1] + 0.5) % 1 * width).long()[:, None, None] + around
    pixels = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    return (torch.arange(channels)[:, None, None] * (height * width) + pixels[:, None]).flatten(1)


def patches_from(images: Tensor, sources: Tensor, side: int) -> Tensor:
    """(T, C, H, W) -> (B, count, C * side * side), from fixed places in the images that (B, count) `sources` name."""
    places = constant(_patch_places, images, *images.shape[1:], side, sources.shape[1])
    places = torch.add(places, sources[..., None], alpha=images.shape[1:].numel())
    return images.flatten().index_select(0, places.flatten()).view(places.shape)


def sample_patches(groups: Tensor, side: int, count: int) -> Tensor:
    """(B, N, C, H, W) -> (B, count, C * side * side), from each group's images in turn."""
    batch, length = groups.shape[:2]
    turns = torch.arange(count, device=groups.device) % length
    return patches_from(groups.flatten(0, 1), torch.arange(batch, device=groups.device)[:, None] * length + turns, side)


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
