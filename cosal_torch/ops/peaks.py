"""The plain version of the kernel that promotes peaks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.runtime.chunks import in_cached_blocks


def promote_peaks(maps: Tensor) -> Tensor:
    """Stretch each of (B, H, W) float32 maps, then scale it by (1 - the mean of its other local maxima) squared.

    The margins keep rounding from deciding what is flat, and which pixels of a plateau count.
    """
    return in_cached_blocks(_promote, [maps.contiguous()], maps.shape[1] * maps.shape[2])


def _promote(maps: Tensor) -> Tensor:
    levels = maps - maps.amin((1, 2), keepdim=True)
    span = levels.amax((1, 2), keepdim=True)
    levels = levels.mul_(torch.where(span > 1e-4, 1 / span, 0))
    padded = F.pad(levels, (1, 1, 1, 1))
    rows = torch.maximum(padded[:, :-2], padded[:, 2:]).clamp_(min=padded[:, 1:-1])
    around = torch.maximum(rows[..., :-2], rows[..., 2:]).clamp_(min=rows[..., 1:-1])
    # Comparing in place keeps floats, which the CPU handles several times faster than bools.
    peaks = around.sub_(1e-5).clamp_(min=0.03).le_(levels).mul_(levels.clone().lt_(0.999))
    count = peaks.sum((1, 2), keepdim=True).clamp(min=1)
    return levels.mul_((1 - peaks.mul_(levels).sum((1, 2), keepdim=True) / count).square())
