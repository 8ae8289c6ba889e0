"""Losses. Each is a mean over the images that count, by their (T,) weights."""

import torch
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


def correlation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean squared difference between the (N, N) cosines of (B, N, D) unit vectors, which are never formed."""

    def energy(first: Tensor, second: Tensor) -> Tensor:
        return torch.bmm(first.mT, second).square().sum((1, 2))

    gaps = energy(student, student) - 2 * energy(student, teacher) + energy(teacher, teacher)
    return gaps.mean() / student.shape[1] ** 2
