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
_GRAINS = (0.8, 2.0)  # each photo is divided twice, into these multiples of its class's parts
_OWN_LOOK = 0.7  # how much of each object's mean is removed, so that clusters follow parts rather than photos
_SETTLINGS = 5
_SUPERPIXEL_GRID, _BATCH = 32, 32


def number_parts(photos: Tensor, features: Tensor, masks: Tensor) -> Tensor:
    """(N, S, S, 3) photos of a class, (N, g, g, D) features and (N, s, s) masks -> (N, grains, s, s) numbers from one.

    A number means the same part in every photo. A class with more photos gets more parts.
    """
    count = min(_MOST_PARTS, math.sqrt(len(photos) / _PHOTOS_OF_A_PART))
    tokens = unit(features.flatten(1, 2))
    cover = F.adaptive_avg_pool2d(masks.float(), features.shape[1]).flatten(1)
    tokens = tokens - _OWN_LOOK * torch.bmm(summing_to_one(cover)[:, None], tokens)
    tokens = unit(_without_sides(tokens, summing_to_one(cover)))
    inside = tokens[cover >= cover.amax(1, keepdim=True) / 2]
    likenesses = [to_planes(tokens @ _centres(inside, round(grain * count)).T) for grain in _GRAINS]
    batches = zip(*(each.split(_BATCH) for each in (photos, *likenesses)))
    return torch.cat([_outlined(some, planes, masks.shape[1]) for some, *planes in batches]) * masks[:, None]


def _centres(tokens: Tensor, count: int) -> Tensor:
    centres = tokens[None, torch.linspace(0, len(tokens) - 1, count).long()]
    for _ in range(_SETTLINGS):
        centres = cluster(tokens[None], centres)[0]
    return centres[0]


def _without_sides(tokens: Tensor, cover: Tensor) -> Tensor:
    """Remove the direction that tells an object's left from its right, since photos are mirrored."""
    side = math.isqrt(cover.shape[1])
    across = torch.arange(cover.shape[1], device=cover.device) % side
    offsets = across - (cover * across).sum(1, keepdim=True)
    sideways = unit(torch.einsum("np,npd->d", cover * offsets.sign(), tokens))
    return tokens - (tokens @ sideways)[..., None] * sideways


def _outlined(photos: Tensor, likenesses: list[Tensor], side: int) -> Tensor:
    """Each superpixel goes to the likest part, which gives parts the photo's own edges."""
    labels, _ = superpixels(rgb_to_lab(resize_images(photos.permute(0, 3, 1, 2), side)), _SUPERPIXEL_GRID)
    means = (region_means(enlarged(one, side), labels, _SUPERPIXEL_GRID**2) for one in likenesses)
    return torch.stack([paint(one.argmax(2) + 1, labels) for one in means], 1).to(torch.uint8)
