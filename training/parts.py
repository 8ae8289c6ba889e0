"""Model-labelled parts, such as heads, wheels and trousers: clusters of DINOv2's features within one class's masks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import rgb_to_lab
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.regions.slic import paint, region_means, superpixels
from cosal_torch.models.layers import enlarged, summing_to_one, to_planes, unit
from cosal_torch.models.patches import cluster

_MOST_PARTS, _PHOTOS_OF_A_PART = 8, 2
_OWN_LOOK = 0.7  # how much of each object's mean is removed, so that clusters follow parts rather than photos
_SETTLINGS = 5
_SUPERPIXEL_GRID = 32


def number_parts(photos: Tensor, features: Tensor, masks: Tensor) -> Tensor:
    """(N, S, S, 3) photos of a class, (N, g, g, D) features and (N, s, s) masks -> (N, s, s) numbers from one.

    A number means the same part in every photo. A class with more photos gets more parts.
    """
    count = min(_MOST_PARTS, round(math.sqrt(len(photos) / _PHOTOS_OF_A_PART)))
    tokens = unit(features.flatten(1, 2))
    cover = F.adaptive_avg_pool2d(masks.float(), features.shape[1]).flatten(1)
    tokens = tokens - _OWN_LOOK * torch.bmm(summing_to_one(cover)[:, None], tokens)
    tokens = unit(_without_sides(tokens, summing_to_one(cover)))
    inside = tokens[cover >= cover.amax(1, keepdim=True) / 2][None]
    centres = inside[:, torch.linspace(0, inside.shape[1] - 1, count).long()]
    for _ in range(_SETTLINGS):
        centres = cluster(inside, centres)[0]
    likeness = to_planes(tokens @ centres[0].T)
    return torch.stack([_outlined(*one, side=masks.shape[1]) for one in zip(photos, likeness)]) * masks


def _without_sides(tokens: Tensor, cover: Tensor) -> Tensor:
    """Remove the direction that tells an object's left from its right, since photos are mirrored."""
    side = math.isqrt(cover.shape[1])
    across = torch.arange(cover.shape[1], device=cover.device) % side
    offsets = across - (cover * across).sum(1, keepdim=True)
    sideways = unit(torch.einsum("np,npd->d", cover * offsets.sign(), tokens))
    return tokens - (tokens @ sideways)[..., None] * sideways


def _outlined(photo: Tensor, likeness: Tensor, side: int) -> Tensor:
    """Each superpixel goes to the likest part, which gives parts the photo's own edges."""
    labels, _ = superpixels(rgb_to_lab(resize_images(photo.permute(2, 0, 1)[None], side)), _SUPERPIXEL_GRID)
    means = region_means(enlarged(likeness[None], side), labels, _SUPERPIXEL_GRID**2)
    return paint(means.argmax(2) + 1, labels)[0].to(torch.uint8)
