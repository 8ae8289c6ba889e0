"""The Composite Saliency Indicator: Hu, Xie, Ma, Chia and Rajan, "Salient region detection using weighted
feature maps based on the human visual attention model", 2004."""

from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize, stretch
from cosal_torch.functional.masks.hull import hull_areas
from cosal_torch.functional.saliency.itti_koch import conspicuity_maps
from cosal_torch.runtime.chunks import cached_count, in_cached_blocks
from cosal_torch.runtime.precision import in_float32


class MapClass(IntEnum):
    UNIFORM = 0
    REFERENCE = 1
    RELATED = 2
    UNRELATED = 3


class Fusion(NamedTuple):
    """The fused (B, H, W) map, and each input's (B, M) `MapClass`, weight, hull area and saliency density."""

    map: Tensor
    classes: Tensor
    weights: Tensor
    areas: Tensor
    densities: Tensor


def _histograms(levels: Tensor) -> Tensor:
    """(B, P) uint8 -> (B, 256). `bincount` would synchronise."""
    counts = levels.new_zeros(len(levels), 256, dtype=torch.int64)
    for block in levels.split(cached_count(levels.shape[1], len(levels), levels.device), 1):
        counts.scatter_add_(1, block.long(), counts.new_ones(1).expand_as(block))
    return counts


def salient_points(maps: Tensor) -> Tensor:
    """(B, H, W) in [0, 1] -> bool: above the 8-bit level of maximum entropy (eq. 1). A flat map has none."""
    levels = in_cached_blocks(to_uint8, [maps.flatten()], 1).view(maps.shape).flatten(1)
    counts = _histograms(levels).double()
    is_below = torch.ones(256, 256, dtype=torch.float64, device=maps.device).triu()
    moments = torch.stack([counts, torch.xlogy(counts, counts)])
    size, spread = torch.stack([moments @ is_below, moments @ (1 - is_below)], 1)
    entropy = (size.log() - spread / size).sum(0)
    # Only filled levels compete, and rounding lets the lowest win a tie. An empty side has no entropy at all.
    threshold = (entropy * 1e9).round().nan_to_num(-1.0).masked_fill(counts == 0, -2).argmax(1)
    return (levels > threshold[:, None].to(torch.uint8)).view(maps.shape)


def _neighbourhoods(planes: Tensor) -> Tensor:
    """(B, H, W) -> (B, 9, H * W). On CUDA, `F.unfold` would launch once for each plane."""
    windows = F.pad(planes.float(), (1, 1, 1, 1)).unfold(1, 3, 1).unfold(2, 3, 1)
    return windows.permute(0, 3, 4, 1, 2).flatten(3).flatten(1, 2)


def saliency_density(maps: Tensor, points: Tensor) -> Tensor:
    """Eq. 3, (B,): the points' mean difference from their salient 8-neighbours. A lone point adds nothing."""
    values, salient = _neighbourhoods(maps), _neighbourhoods(points)
    differences = ((values - values[:, 4:5]).abs() * salient).sum(1) / (salient.sum(1) - 1).clamp(min=1)
    return (differences * salient[:, 4]).sum(1) / salient[:, 4].sum(1).clamp(min=1)


def projection_distance(maps: Tensor, others: Tensor) -> Tensor:
    """Eq. 5 between (..., H, W) maps, as a root mean square, so that one threshold serves every size."""
    difference = maps - others
    return torch.cat([difference.mean(-1), difference.mean(-2)], -1).square().mean(-1).sqrt()


@in_float32
def csi_fuse(
    maps: Tensor, *, related_within: float = 0.2, uniform_from: float = 0.8, per_component: bool = False
) -> Fusion:
    """Fuse a (B, M, H, W) stack, keeping the most compact map and those that agree with it.

    A map with no salient point is uniform. If all are uniform, all get the same weight. In eq. 7 an area counts
    as at least one pixel and a density as at least one 8-bit level. The weights have unit length.
    """
    if maps.ndim != 4:
        raise ValueError(f"maps must have shape (B, M, H, W), got {tuple(maps.shape)}")
    batch, count, height, width = maps.shape
    maps = stretch(maps.float())
    points = salient_points(maps.flatten(0, 1))
    areas = hull_areas(points, per_component).view(batch, count)
    densities = saliency_density(maps.flatten(0, 1), points).view(batch, count)

    uniform = (areas >= uniform_from * height * width) | ~points.any((1, 2)).view(batch, count)
    reference = areas.masked_fill(uniform, torch.inf).argmin(1, keepdim=True)
    is_reference = torch.arange(count, device=maps.device) == reference
    distances = projection_distance(maps, maps.take_along_dim(reference[..., None, None], 1))
    classes = torch.where(distances < related_within, int(MapClass.RELATED), int(MapClass.UNRELATED))
    classes = classes.masked_fill(is_reference, int(MapClass.REFERENCE)).masked_fill(uniform, int(MapClass.UNIFORM))

    used = ~uniform & (is_reference | (distances < related_within))
    weights = used / (areas.clamp(min=1) * densities.clamp(min=1 / 255))
    weights = F.normalize(weights + uniform.all(1, keepdim=True), dim=1)
    return Fusion(stretch((maps * weights[..., None, None]).sum(1)), classes, weights, areas, densities)


def csi(images: Tensor) -> Tensor:
    """CSI on Itti's intensity, colour and orientation maps. (B, 3, H, W) -> (B, H, W)."""
    fused = csi_fuse(conspicuity_maps(images)).map
    return stretch(resize(fused[:, None], (images.shape[2], images.shape[3]))[:, 0])
