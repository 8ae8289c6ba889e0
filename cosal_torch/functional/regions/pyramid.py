"""The nested region pyramid: superpixels merged with their neighbours, many pairs at a time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.regions.slic import adjacency, region_sums, superpixels
from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import exact_products

_KEPT_PER_ROUND = 0.7  # a round can at most halve the regions; gentler rounds stay closer to merging one by one
_POSITION_WEIGHT = 32.0  # the Lab distance that the image's side counts for


class RegionPyramid(NamedTuple):
    """`labels` (B, H, W) are superpixels; `parents[level]` (B, superpixels) is the region each belongs to."""

    labels: Tensor
    parents: list[Tensor]


@exact_products
def merge_regions(sums: Tensor, touching: Tensor, count: int, side: int) -> Tensor:
    """Merge (B, R, 6) superpixel sums down to `count` >= R / 2 regions -> (B, R) new index of each.

    Every region proposes to join the neighbour with the least Ward cost, and the cheapest proposals are taken.
    They form a forest, so each removes exactly one region.
    """
    regions = sums.shape[1]
    index = torch.arange(regions, device=sums.device)
    area = sums[..., 5].float()
    scale = vector(sums, 1, 1, 1, _POSITION_WEIGHT / side, _POSITION_WEIGHT / side)
    # On whole numbers the distances are exact, hence symmetric, which is what rules out cycles of proposals.
    means = (sums[..., :5] / area[..., None] * scale * 4 + 0.501).floor()
    norms = means.square().sum(2)
    distance = (-2 * means @ means.mT).add_(norms[:, :, None]).add_(norms[:, None])
    inverse = area.reciprocal()
    cost = distance.add_(1).div_(inverse[:, :, None] + inverse[:, None]).masked_fill_(~touching, torch.inf)
    least, target = cost.min(2)

    repeated = (target.gather(1, target) == index) & (index < target)
    taken = least.masked_fill(repeated, torch.inf).argsort(dim=1, stable=True)[:, : regions - count]
    root = index.expand_as(target).scatter(1, taken, target.gather(1, taken))
    for _ in range((regions - count).bit_length()):
        root = root.gather(1, root)
    return ((root == index).cumsum(1) - 1).gather(1, root)


def region_pyramid(lab: Tensor, sizes: tuple[int, ...] = (1, 40, 100, 200)) -> RegionPyramid:
    """Nested partitions of (B, 3, H, W) Lab images into exactly `sizes` regions, coarse to fine."""
    labels, sums = superpixels(lab)
    batch, count = sums.shape[:2]
    touching = adjacency(labels, count)
    parent = torch.arange(count, device=lab.device).expand(batch, -1)
    parents: list[Tensor] = []
    for size in reversed(sizes):
        rounds = math.ceil(math.log(size / count, _KEPT_PER_ROUND)) if size > 1 else 0
        for remaining in range(rounds, 0, -1):
            count = round(count * (size / count) ** (1 / remaining))
            merged = merge_regions(sums, touching, count, max(lab.shape[2:]))
            parent, sums = merged.gather(1, parent), region_sums(sums, merged, count)
            links = region_sums(region_sums(touching.int().mT, merged, count).mT, merged, count)
            touching = (links > 0) & ~torch.eye(count, dtype=torch.bool, device=lab.device)
        parents.insert(0, parent if size > 1 else torch.zeros_like(parent))
    return RegionPyramid(labels, parents)
