"""What a camera does to a scene: sharpening, noise and JPEG."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resample
from cosal_torch.runtime.constants import constant
from training.edge_examples.sampling import blurred, chance, log_uniform, uniform

_BLOCK = 8


def _to_ycbcr() -> Tensor:
    return torch.tensor([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def _to_rgb() -> Tensor:
    return _to_ycbcr().inverse()


def _block_cosines(side: int) -> Tensor:
    """The orthonormal DCT of each block along an axis, as one matrix."""
    steps = torch.arange(_BLOCK)
    cosines = F.normalize(torch.cos(math.pi / _BLOCK * (steps + 0.5) * steps[:, None]), dim=1)
    return torch.block_diag(*[cosines] * (side // _BLOCK))


def _quantisation_steps(side: int) -> Tensor:
    """Close to the standard table, at quality 50."""
    frequency = torch.arange(side) % _BLOCK
    return (12 + 8 * (frequency + frequency[:, None] - 1).relu()) / 255


def _quantised(planes: Tensor, coarseness: Tensor) -> Tensor:
    cosines = constant(_block_cosines, planes, planes.shape[-1])
    steps = coarseness * constant(_quantisation_steps, planes, planes.shape[-1])
    return cosines.T @ ((cosines @ planes @ cosines.T / steps).round_() * steps) @ cosines


def _compressed(images: Tensor) -> Tensor:
    """As by JPEG at qualities 60 to 97, with colour at half size."""
    luma, chroma = (constant(_to_ycbcr, images) @ images.flatten(2)).view(images.shape).split([1, 2], 1)
    coarseness = log_uniform(images, 0.06, 0.8)
    chroma = resample(_quantised(F.avg_pool2d(chroma, 2), 1.5 * coarseness), images.shape[2:])
    planes = torch.cat([_quantised(luma, coarseness), chroma], 1)
    return (constant(_to_rgb, images) @ planes.flatten(2)).view(images.shape)


def photographed(images: Tensor) -> Tensor:
    """(B, 3, S, S) in [0, 1], where S is a multiple of 16."""
    images = images + (images - blurred(images, 1.0)) * (uniform(images, 0, 0.8) * chance(images, 0.25))
    images = (images + torch.randn_like(images) * (log_uniform(images, 0.002, 0.04) * chance(images, 0.5))).clamp_(0, 1)
    images = images.where(chance(images, 0.35), _compressed(images))
    return (255 * images).round_().clamp_(0, 255) / 255
