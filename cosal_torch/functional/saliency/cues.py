"""Single-image cues that a region belongs to an object. Each is scaled to be of the order of one."""

import torch
from torch import Tensor

from cosal_torch.functional.regions.description import Regions
from cosal_torch.functional.regions.graph import decay

_CENTRING = 0.3  # how much of a cue's mean over the image is removed; all of it would hide the object's size


def _image_mean(values: Tensor, area: Tensor) -> Tensor:
    return area[:, None] @ values


def _standardise(values: Tensor, area: Tensor) -> Tensor:
    centred = values - _image_mean(values, area)
    return centred * (_image_mean(centred.square(), area) + 1e-4).rsqrt()


def prior_cues(regions: Regions, likeness: Tensor, enclosure: Tensor, scaled_features: Tensor) -> Tensor:
    """-> (B, R, 13).

    Args:
        likeness: (B, R, R), within each image.
        enclosure: (B, R), how long a random walk from the region takes to leave the image.
        scaled_features: (B, R, D), in which contrast with the background is measured.
    """
    area, position = regions.area[..., None], regions.position
    moments = likeness @ torch.cat([regions.border, area, area * position, area * position.square()], 2)
    on_border, commonness, first, second = moments.split([4, 1, 2, 2], 2)
    centre = first / commonness
    enclosed = (enclosure / enclosure.amax(1, keepdim=True))[..., None]
    outside = (1.001 - enclosed) ** 4 * area
    background = (outside / outside.sum(1, keepdim=True)).mT @ scaled_features
    contrast = ((scaled_features - background).square().sum(2, keepdim=True) + 1e-2).sqrt()
    log_on_border = (on_border + 0.01).log()
    cues = [
        3 * enclosed,
        log_on_border.mean(2, keepdim=True),  # its look is found on every side of the image
        log_on_border[..., 1:2],  # ... on the bottom, where objects stand
        (on_border.mean(2, keepdim=True) + 0.01).log(),  # ... on any side
        commonness.log(),
        10 * (second / commonness - centre.square()).clamp(min=1e-4).sqrt(),  # how widely its look is spread
        10 * (centre.square().sum(2, keepdim=True) + 1e-6).sqrt(),
        20 * position.square(),
        _standardise(regions.features[..., 7:], regions.area),  # fine texture in lightness and in chroma
        3 * contrast / contrast.amax(1, keepdim=True),
    ]
    stacked = torch.cat(cues, 2)
    return stacked - _CENTRING * _image_mean(stacked, regions.area)


def semantic_cues(regions: Regions, similarity: Tensor, attention: Tensor) -> Tensor:
    """-> (B, R, 4), from the (B, R, R) cosine similarity of embeddings and the (B, R) log attention.

    They are the attention, the same spread over similar regions, and two measures of likeness to the border.
    """
    kin = decay(6.5 * (similarity - 1))
    area, attention, border = regions.area[..., None], attention[..., None], regions.border.mean(2, keepdim=True)
    total, spread, on_border = (kin @ torch.cat([area, area * attention, border], 2)).split(1, 2)
    relative = _standardise(torch.cat([attention, spread / total, similarity @ border], 2), regions.area)
    return torch.cat([relative[..., :2], (on_border / total + 0.1).log(), relative[..., 2:]], 2)
