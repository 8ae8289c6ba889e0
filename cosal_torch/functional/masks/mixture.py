"""Gaussian mixtures of the colours under a mask, started by k-means."""

import torch
from torch import Tensor

from cosal_torch.functional.linalg import invert_symmetric
from cosal_torch.functional.matching.codebook import kmeans
from cosal_torch.runtime.constants import constant

_SAMPLES = 512
_ADDED_VARIANCE = (6 / 255) ** 2  # keeps a component of a single colour finite


def _scattered_order(count: int) -> Tensor:
    return (torch.arange(count, dtype=torch.float64) * 0.6180339887498949 % 1).argsort()


def sample_colours(images: Tensor, masks: Tensor) -> Tensor:
    """(B, 3, H, W) images and (B, M, H, W) masks -> (B, M, 512, 3) colours spread evenly under each mask.

    They are the mask's first pixels in one fixed order, so a small change of mask changes few of them.
    """
    order = constant(_scattered_order, images, masks.shape[2] * masks.shape[3])
    running = masks.flatten(2)[..., order].cumsum(2)
    ranks = torch.arange(_SAMPLES, device=images.device) % running[..., -1:].clamp(min=1)
    pixels = order[torch.searchsorted(running, ranks, right=True).clamp_(max=len(order) - 1)]
    return images.flatten(2).mT.gather(1, pixels.flatten(1)[..., None].expand(-1, -1, 3)).view(*pixels.shape, 3)


def fit_mixtures(samples: Tensor, components: int = 10) -> tuple[Tensor, Tensor, Tensor]:
    """(B, S, 3) uint8 -> weights (B, K), means (B, K, 3) and covariances (B, K, 3, 3), on a 0..1 scale."""
    centres = kmeans(samples, components, 3).float()
    nearest = (centres.square().sum(2)[:, None] - 2 * samples.float() @ centres.mT).argmin(2)
    members = (nearest[:, None] == torch.arange(components, device=samples.device)[:, None]).float()
    counts = members.sum(2, keepdim=True)
    colours, shares = samples / 255, members / counts.clamp(min=1)
    means = shares @ colours
    offsets = colours - members.mT @ means
    covariances = (shares @ (offsets[..., :, None] * offsets[..., None, :]).flatten(2)).unflatten(2, (3, 3))
    return counts[..., 0] / samples.shape[1], means, covariances + _ADDED_VARIANCE * torch.eye(3, device=means.device)


def colour_log_likelihood(images: Tensor, masks: Tensor) -> Tensor:
    """How well the colours under each mask explain every pixel, by the likeliest component, up to a constant.

    (B, 3, H, W) uint8 images and (B, M, H, W) bool masks -> (B, M, H, W).
    """
    weights, means, covariances = fit_mixtures(sample_colours(images, masks).flatten(0, 1))
    precisions, determinants = invert_symmetric(covariances, 2)

    # A log density is linear in the products of a colour's channels, so one matrix product scores them all.
    means = means - 0.5
    linear = (precisions * means[:, :, None]).sum(3)
    offset = weights.log() - (determinants.log() + (linear * means).sum(2)) / 2
    squares, crossed = precisions.diagonal(dim1=2, dim2=3), precisions.roll(1, 3).diagonal(dim1=2, dim2=3)
    coefficients = torch.cat([-squares / 2, -crossed, linear], 2).view(len(images), -1, 9)
    colours = images.flatten(2) / 255 - 0.5
    terms = torch.cat([colours * colours, colours * colours.roll(1, 1), colours], 1)
    densities = (coefficients @ terms).add_(offset.view(len(images), -1, 1))
    return densities.unflatten(1, (masks.shape[1], -1)).amax(2).view(masks.shape)
