"""Describing an image as a graph of superpixels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import rgb_to_lab
from cosal_torch.functional.regions.slic import SUPERPIXELS, region_means, superpixels


class Regions(NamedTuple):
    """R regions in each of B images. Lengths are shares of the image's side, and areas of its area."""

    area: Tensor
    """(B, R)."""
    position: Tensor
    """(B, R, 2): y and x from the middle of the image."""
    border: Tensor
    """(B, R, 4): its length along the top, bottom, left and right border."""
    features: Tensor
    """(B, R, 9): Lab, hue direction, and four measures of texture."""
    contact: Tensor
    """(B, R, R): the length of the boundary between two regions."""
    edge: Tensor
    """(B, R, R): the mean Lab step across that boundary."""


def texture_energy(lab: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, 4, H, W): log of the x and y gradient and Laplacian of L, and of the chroma gradient."""
    padded = F.pad(lab, (1, 1, 1, 1), mode="replicate")
    left, right, above, below = (
        padded[..., 1:-1, :-2],
        padded[..., 1:-1, 2:],
        padded[..., :-2, 1:-1],
        padded[..., 2:, 1:-1],
    )
    across, down = (right - left).abs_(), (below - above).abs_()
    laplacian = (left[:, 0] + right[:, 0]).add_(above[:, 0]).add_(below[:, 0]).sub_(lab[:, 0], alpha=4).abs_()
    chroma = (across[:, 1:] + down[:, 1:]).sum(1)
    return torch.stack([across[:, 0], down[:, 0], laplacian, chroma], 1).add_(1).log_()


def boundaries(lab: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """-> (B, count, count) each: how many pixel pairs join two different regions, and their mean Lab step."""
    # One integer sum carries both: the number of pairs in the low 24 bits, their steps in 1/256 above.
    packed = labels.new_zeros(len(labels), count * count)
    for axis in 1, 2:
        length = labels.shape[axis] - 1
        pairs = torch.add(labels.narrow(axis, 1, length), labels.narrow(axis, 0, length), alpha=count)
        steps = lab.diff(dim=axis + 1).square_().sum(1).sqrt_().mul_(256).round_().long()
        packed.scatter_add_(1, pairs.flatten(1), steps.mul_(1 << 24).add_(1).flatten(1))
    packed[:, :: count + 1] = 0
    packed = packed.view(-1, count, count)
    packed = packed + packed.mT
    pairs = (packed & (1 << 24) - 1).float()
    return pairs, (packed >> 24).float().div_(pairs.clamp(min=1).mul_(256))


def describe_regions(images: Tensor) -> tuple[Tensor, Regions]:
    """(B, 3, S, S) square images -> their (B, S, S) superpixel labels, and a description of those."""
    side, count = images.shape[2], SUPERPIXELS
    lab = rgb_to_lab(images)
    labels, sums = superpixels(lab)
    means = region_means(torch.cat([lab, texture_energy(lab)], 1), labels, count)
    hue = means[..., 1:3] * (means[..., 1:3].square().sum(2, keepdim=True) + 100).rsqrt()
    rims = torch.stack([labels[:, 0], labels[:, -1], labels[:, :, 0], labels[:, :, -1]], 2)
    pairs, edge = boundaries(lab, labels, count)
    return labels, Regions(
        area=sums[..., 5] / side**2,
        position=(sums[..., 3:5] / sums[..., 5:] + 0.5) / side - 0.5,
        border=rims.new_zeros(len(images), count, 4).scatter_add_(1, rims, torch.ones_like(rims)) / side,
        features=torch.cat([means[..., :3] / 20, hue, means[..., 3:]], 2),
        contact=pairs.div_(side),
        edge=edge,
    )
