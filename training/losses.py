"""Losses. Each is a mean over the images that count, by their (T,) weights."""

import torch.nn.functional as F
from torch import Tensor


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1)


def soft_iou(found: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Along the last axis."""
    shared = (found * truth * known).sum(-1)
    return shared / (((found + truth) * known).sum(-1) - shared + 1e-2)


def mask_loss(logits: Tensor, truth: Tensor, known: Tensor, weights: Tensor) -> Tensor:
    """Of (T, N) log odds: cross-entropy, and the IoU that is missing."""
    entropy = F.binary_cross_entropy_with_logits(logits, truth, known, reduction="none").mean(1)
    return weighted_mean(2 * entropy + 1 - soft_iou(logits.sigmoid(), truth, known), weights)
