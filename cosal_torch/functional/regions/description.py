"""Describing an image as a graph of superpixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import rgb_to_lab
from cosal_torch.functional.regions.slic import SUPERPIXELS, superpixels
from cosal_torch.ops.regions import MEASURE_SCALE, STEP_SCALE

LAB_UNIT = 20  # the Lab distance that counts as one in a feature
_NEUTRAL_CHROMA = 10  # below this a hue is mostly noise, and its direction fades


class Features[Value](NamedTuple):
    """What describes a region's look, in the order of `Regions.features`, or a number for each."""

    lightness: Value
    green_to_red: Value
    blue_to_yellow: Value
    hue_redness: Value
    """The direction of its colour, which shadows leave alone."""
    hue_yellowness: Value
    change_across: Value
    """The mean log gradient of lightness."""
    change_down: Value
    fine_detail: Value
    """The mean log Laplacian of lightness."""
    colour_detail: Value
    """The mean log gradient of colour."""


IS_COLOUR = Features(0, 1, 1, 1, 1, 0, 0, 0, 1)


class Regions(NamedTuple):
    """R regions in each of B images. Lengths are shares of the image's side, and areas of its area."""

    area: Tensor
    """(B, R)."""
    position: Tensor
    """(B, R, 2): y and x from the middle of the image."""
    border: Tensor
    """(B, R, 4): its length along the top, bottom, left and right border."""
    features: Tensor
    """(B, R, 9): as `Features` lists them."""
    contact: Tensor
    """(B, R, R): the length of the boundary between two regions."""
    edge: Tensor
    """(B, R, R): the mean Lab step across that boundary."""


def describe_regions(images: Tensor) -> tuple[Tensor, Regions]:
    """(B, 3, S, S) square images -> their (B, S, S) superpixel labels, and a description of those."""
    side, count = images.shape[2], SUPERPIXELS
    lab = rgb_to_lab(images)
    labels, sums = superpixels(lab)
    measures, pairs, steps = ops.region_statistics(lab, labels, count)
    means = measures.mT / (sums[..., 5:] * float(MEASURE_SCALE))
    hue = means[..., 1:3] * (means[..., 1:3].square().sum(2, keepdim=True) + _NEUTRAL_CHROMA**2).rsqrt()
    rims = torch.stack([labels[:, 0], labels[:, -1], labels[:, :, 0], labels[:, :, -1]], 2)
    return labels, Regions(
        area=sums[..., 5] / side**2,
        position=(sums[..., 3:5] / sums[..., 5:] + 0.5) / side - 0.5,
        border=rims.new_zeros(len(images), count, 4).scatter_add_(1, rims, torch.ones_like(rims)) / side,
        features=torch.cat([means[..., :3] / LAB_UNIT, hue, means[..., 3:]], 2),
        contact=pairs / side,
        edge=steps / pairs.clamp(min=1).mul_(STEP_SCALE),
    )
