"""Carrying a backbone's coarse patch features over to superpixels, which follow edges."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.runtime.constants import constant

_FIXED_POINT = 1 << 12


def _bilinear_taps(side: int, rows: int, columns: int) -> Tensor:
    """(2, 4 * side * side) int64: for each pixel, the four patches around it and their fixed-point weights."""
    axes = []
    for patches in rows, columns:
        place = ((torch.arange(side, dtype=torch.float64) + 0.5) * patches / side - 0.5).clamp(0, patches - 1)
        before = place.floor()
        axes.append((torch.stack([before, place.ceil()]), torch.stack([1 - place + before, place - before])))
    (y, y_weight), (x, x_weight) = axes
    patch = y[:, None, :, None] * columns + x[None, :, None, :]
    weight = y_weight[:, None, :, None] * x_weight[None, :, None, :] * _FIXED_POINT
    return torch.stack([patch, weight]).round().long().flatten(1)


def pool_patches(planes: Tensor, labels: Tensor, count: int) -> Tensor:
    """The mean of bilinearly enlarged (B, D, h, w) planes in each region of (B, S, S) labels -> (B, count, D).

    The planes are never enlarged: each region's weight on each patch is summed, then applied.
    """
    batch, patches = len(planes), planes.shape[2] * planes.shape[3]
    patch, weight = constant(_bilinear_taps, labels, labels.shape[1], planes.shape[2], planes.shape[3])
    slots = torch.add(patch.view(4, -1), labels.view(batch, 1, -1), alpha=patches).flatten(1)
    shares = labels.new_zeros(batch, count * patches).scatter_add_(1, slots, weight.expand(batch, -1))
    return F.normalize(shares.view(batch, count, patches).float(), p=1, dim=2) @ planes.flatten(2).mT
