"""SLIC superpixels (Achanta et al., PAMI 2012), and moving values between pixels and regions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import lab_to_uint8
from cosal_torch.runtime.constants import constant

GRID = 16
SUPERPIXELS = GRID * GRID
_FIXED_POINT = 1 << 20


def _place_sums(tall: int, wide: int, grid: int) -> Tensor:
    """(3, grid, grid): the total y, x and pixel count of each cell."""
    y, x = (torch.arange(grid * length).view(grid, length).sum(1) for length in (tall, wide))
    return torch.stack(torch.broadcast_tensors(y[:, None] * wide, x * tall, torch.tensor(tall * wide))).int()


def superpixels(lab: Tensor, grid: int = GRID, compactness: float = 12.0, iterations: int = 4) -> tuple[Tensor, Tensor]:
    """Split (B, 3, H, W) Lab images into grid x grid regions, none empty, that follow their edges.

    Returns (B, H, W) int64 labels and (B, grid * grid, 6) int32 sums: of L, a + 128, b + 128, y, x and 1.
    Regions are not forced to be connected, which lets them keep thin structures.
    """
    batch, _, height, width = lab.shape
    if height % grid or width % grid:
        raise ValueError(f"a grid of {grid} superpixels must divide the image size, got {height}x{width}")
    colours = lab_to_uint8(lab)
    cells = colours.unflatten(3, (grid, -1)).unflatten(2, (grid, -1))
    places = constant(_place_sums, lab, height // grid, width // grid, grid).expand(batch, -1, -1, -1)
    sums = torch.cat([cells.sum(3, dtype=torch.int32).sum(4, dtype=torch.int32), places], 1)
    spatial_weight = max(1, round(compactness**2 * grid**2 / (height * width)))
    labels, sums = ops.assign_superpixels(colours, sums, spatial_weight, iterations)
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
