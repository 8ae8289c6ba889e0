"""Arithmetic that superpixels and words share.

Both work on small whole numbers. Float32 holds their products and sums exactly, so their results do not depend on the
device, the batch or the order of additions.
"""

import torch.nn.functional as F
from torch import Tensor


def first_largest(scores: Tensor) -> Tensor:
    """(B, K, P) -> (B, P): argmax over K. Pooling is vectorised on the CPU, where argmax is ten times slower."""
    channels_last = scores[:, :, None].permute(0, 3, 1, 2)
    return F.max_pool2d(channels_last, (scores.shape[1], 1), return_indices=True)[1].flatten(1)


def rounded_mean(sums: Tensor, counts: Tensor) -> Tensor:
    return (2 * sums + counts) // (2 * counts.clamp(min=1))
