"""Synthetic groups, so that timing needs no files."""

import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize


def scenes(batch: int, count: int, side: int, seed: int = 0) -> Tensor:
    """(batch, count, 3, side, side) uint8: in each group, one textured disc on a different background per image."""
    generator = torch.Generator().manual_seed(seed)

    def texture(images: int, contrast: float) -> Tensor:
        total = torch.rand(images, 3, 1, 1, generator=generator) * 0.7 + 0.15
        for cells in 3, 8, 24, 64:
            noise = torch.randn(images, 4, cells, cells, generator=generator)
            total = total + resize(noise[:, :1] + noise[:, 1:] / 3, (side, side)) * (contrast / cells**0.3)
        return total

    groups = torch.empty(batch, count, 3, side, side, dtype=torch.uint8)
    axis = torch.linspace(0, 1, side)
    for group in groups:
        shared = texture(1, 0.12)
        for images in group.split(32):
            y, x, radius = torch.rand(3, len(images), 1, 1, 1, generator=generator)
            inside = (axis[:, None] - 0.3 - 0.4 * y) ** 2 + (axis - 0.3 - 0.4 * x) ** 2 < (0.18 + 0.1 * radius) ** 2
            images.copy_(to_uint8(torch.where(inside, shared, texture(len(images), 0.1))))
    return groups
