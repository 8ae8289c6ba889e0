"""Single-image cues that a region belongs to an object. A region's look is its colour and texture."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.regions.description import Regions
from cosal_torch.runtime.precision import exact_products

_CENTRING = 0.3  # how much of a cue's mean over the image is removed; all of it would hide the object's size
_RARE_ON_BORDER = 0.01  # a look that is rarer there says no more than "absent"
_BOTTOM = 1


class PriorCues[Value](NamedTuple):
    """The cues, in the order that `prior_cues` stacks them, or a weight for each."""

    enclosed: Value
    """How long a random walk from the region takes to leave the image. Objects are walled in by their outline."""
    on_every_side: Value
    """Its look is found on all four sides of the image, as a background's is."""
    on_bottom: Value
    """... on the bottom, which objects may touch too."""
    on_any_side: Value
    common: Value
    """How much of the image has its look."""
    spread_vertically: Value
    """How widely its look is spread. An object's is compact."""
    spread_horizontally: Value
    look_off_centre: Value
    """How far from the middle its look is centred."""
    high_or_low: Value
    """How far from the middle the region itself lies, squared."""
    to_one_side: Value
    fine_detail: Value
    """What is in focus has more of it than the rest of the image."""
    colour_detail: Value
    contrast: Value
    """How far its look is from that of the least enclosed regions."""


def _image_mean(values: Tensor, area: Tensor) -> Tensor:
    return area[:, None] @ values


def _standardise(values: Tensor, area: Tensor) -> Tensor:
    centred = values - _image_mean(values, area)
    return centred * (_image_mean(centred.square(), area) + 1e-4).rsqrt()


def _contrast_with_outside(features: Tensor, enclosed: Tensor, area: Tensor) -> Tensor:
    outside = (1.001 - enclosed) ** 4 * area
    background = (outside / outside.sum(1, keepdim=True))[:, None] @ features
    contrast = ((features - background).square().sum(2) + 1e-2).sqrt()
    return contrast / contrast.amax(1, keepdim=True)


@exact_products
def prior_cues(regions: Regions, likeness: Tensor, enclosure: Tensor, scaled_features: Tensor) -> Tensor:
    """-> (B, R, cues), as `PriorCues` lists them.

    Args:
        likeness: (B, R, R), within each image.
        enclosure: (B, R), how long a random walk from the region takes to leave the image.
        scaled_features: (B, R, D), in which contrast with the background is measured.
    """
    area, position = regions.area[..., None], regions.position
    moments = likeness @ torch.cat([regions.border, area, area * position, area * position.square()], 2)
    on_border, commonness, first, second = moments.split([4, 1, 2, 2], 2)
    centre = first / commonness
    spread = (second / commonness - centre.square()).clamp(min=1e-4).sqrt()
    enclosed = enclosure / enclosure.amax(1, keepdim=True)
    log_on_border, off_centre = (on_border + _RARE_ON_BORDER).log(), position.square()
    relative = _standardise(regions.features[..., 7:], regions.area)
    cues = PriorCues(
        enclosed=enclosed,
        on_every_side=log_on_border.mean(2),
        on_bottom=log_on_border[..., _BOTTOM],
        on_any_side=(on_border.mean(2) + _RARE_ON_BORDER).log(),
        common=commonness[..., 0].log(),
        spread_vertically=spread[..., 0],
        spread_horizontally=spread[..., 1],
        look_off_centre=(centre.square().sum(2) + 1e-6).sqrt(),
        high_or_low=off_centre[..., 0],
        to_one_side=off_centre[..., 1],
        fine_detail=relative[..., 0],
        colour_detail=relative[..., 1],
        contrast=_contrast_with_outside(scaled_features, enclosed, regions.area),
    )
    stacked = torch.stack(cues, 2)
    return stacked - _CENTRING * _image_mean(stacked, regions.area)
