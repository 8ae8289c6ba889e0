"""SLIC superpixels (Achanta et al., PAMI 2012), and moving values between pixels and regions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import lab_to_uint8

GRID = 16
SUPERPIXELS = GRID * GRID
_FIXED_POINT = 1 << 20


def superpixels(lab: Tensor, grid: int = GRID, compactness: float = 12.0, iterations: int = 4) -> tuple[Tensor, Tensor]:
    """Split (B, 3, H, W) Lab images into grid x grid regions, none empty, that follow their edges.

    Returns (B, H, W) int64 labels and (B, grid * grid, 6) int32 sums: of L, a + 128, b + 128, y, x and 1.
    Regions are not forced to be connected, which lets them keep thin structures.
    """
    batch, _, height, width = lab.shape
    if height % grid or width % grid:
        raise ValueError(f"a grid of {grid} superpixels must divide the image size, got {height}x{width}")
    colours = lab_to_uint8(lab)
    y, x = (torch.arange(n, device=lab.device, dtype=torch.int32) for n in (height, width))
    place = torch.stack([*torch.meshgrid(y, x, indexing="ij"), torch.ones_like(x).expand(height, -1)])
    pixels = torch.cat([colours, place.expand(batch, -1, -1, -1)], 1)
    sums = pixels.view(batch, 6, grid, height // grid, grid, width // grid).sum(3, dtype=torch.int32)
    sums = sums.sum(4, dtype=torch.int32)
    spatial_weight = max(1, round(compactness**2 * grid**2 / (height * width)))
    for _ in range(iterations):
        labels, sums = ops.assign_superpixels(colours, sums, spatial_weight)
    return labels, sums.flatten(2).mT


def region_sums(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """Add up (B, P, C) integer values by their (B, P) labels -> (B, count, C). Integer sums repeat on CUDA."""
    sums = values.new_zeros(values.shape[0], values.shape[2], count)
    return sums.scatter_add_(2, labels[:, None].expand(-1, values.shape[2], -1), values.mT).mT


def region_means(planes: Tensor, labels: Tensor, count: int) -> Tensor:
    """(B, C, H, W) floats and (B, H, W) labels -> (B, count, C). Summed in fixed point, to repeat on CUDA."""
    fixed = F.pad((planes.flatten(2) * _FIXED_POINT).long(), (0, 0, 0, 1), value=_FIXED_POINT)
    sums = region_sums(fixed.mT, labels.flatten(1), count)
    return sums[..., :-1] / sums[..., -1:].clamp(min=1)


def paint(values: Tensor, labels: Tensor) -> Tensor:
    """Give each pixel of (B, H, W) labels its region's entry in (B, R) values."""
    return values.gather(1, labels.flatten(1)).view(labels.shape)


def adjacency(labels: Tensor, count: int) -> Tensor:
    """(B, H, W) labels -> (B, count, count) bool: do two different regions touch?"""
    scaled = labels * count
    across, down = scaled[:, :, 1:] + labels[:, :, :-1], scaled[:, 1:] + labels[:, :-1]
    touching = labels.new_zeros(labels.shape[0], count * count, dtype=torch.bool)
    touching = touching.scatter_(1, across.flatten(1), True).scatter_(1, down.flatten(1), True).view(-1, count, count)
    return (touching | touching.mT) & ~torch.eye(count, dtype=torch.bool, device=labels.device)
