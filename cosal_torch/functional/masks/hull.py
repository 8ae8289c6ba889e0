"""Connected components and convex hulls of binary images. A pixel is the point at its centre."""

import torch
import torch.nn.functional as F
from kornia.contrib import connected_components_union_find
from torch import Tensor

_SLOPES_PER_BLOCK = 1 << 22


def row_extents(points: Tensor) -> Tensor:
    """(..., H, W) bool -> (..., 2, H): each row's reach to the right, x + 1, and to the left, W - x; 0 if empty."""
    reach = torch.arange(1, points.shape[-1] + 1, device=points.device, dtype=torch.int32)
    return torch.stack([(points * reach).amax(-1), (points * reach.flip(0)).amax(-1)], -2)


def components(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The 8-connected components of (B, H, W) bool: each one's image (C,), area (C,) and `row_extents` (C, 2, H).

    Synchronises, since their number depends on the data.
    """
    height, width = points.shape[1:]
    image, y, x = points.nonzero().unbind(1)
    labels = connected_components_union_find(points[:, None])[image, 0, y, x]
    _, component, areas = labels.unique(return_inverse=True, return_counts=True)
    extents = y.new_zeros(2, len(areas) * height)
    extents.scatter_reduce_(1, (component * height + y).expand(2, -1), torch.stack([x + 1, width - x]), "amax")
    return areas.new_zeros(len(areas)).scatter_(0, component, image), areas, extents.view(2, -1, height).movedim(0, 1)


def hull_corners(extents: Tensor) -> Tensor:
    """(..., H) reaches -> bool: the corners of their envelope, where every slope in exceeds every slope out."""
    rows = torch.arange(extents.shape[-1], device=extents.device)
    gaps, filled = rows - rows[:, None], extents > 0
    slopes = (extents[..., None, :] - extents[..., :, None]) / gaps
    slope_in = slopes.masked_fill(~filled[..., None, :] | (gaps >= 0), torch.inf).amin(-1)
    slope_out = slopes.masked_fill_(~filled[..., None, :] | (gaps <= 0), -torch.inf).amax(-1)
    return filled & (slope_in > slope_out)


def _doubled_hull_areas(extents: Tensor, width: int) -> Tensor:
    """(..., 2, H) -> (...) int64, by the trapezoids between neighbouring corners."""
    rows = torch.arange(extents.shape[-1], device=extents.device)
    corners = hull_corners(extents)
    previous = F.pad(torch.where(corners, rows, -1).cummax(-1).values[..., :-1], (1, 0), value=-1)
    sides = extents + extents.gather(-1, previous.clamp(min=0)) - (width + 1)  # measured from the middle column
    return ((rows - previous) * sides * (corners & (previous >= 0))).sum((-2, -1))


def hull_areas(points: Tensor, per_component: bool = False) -> Tensor:
    """(B, H, W) bool -> (B,) area of the convex hull, or the summed areas of one hull per component."""
    batch, height, width = points.shape
    if not per_component:
        return _doubled_hull_areas(row_extents(points), width) / 2
    image, _, extents = components(points)
    filled = extents[:, 0] > 0
    tops, heights = filled.int().argmax(1), filled.sum(1)
    doubled = image.new_zeros(batch)
    # A hull costs its height squared, so components go in classes of like height, cut to their own rows.
    for power in range(1, (height - 1).bit_length() + 1):
        members = ((heights > 1 << power - 1) & (heights <= 1 << power)).nonzero()[:, 0]
        for block in members.split(max(1, _SLOPES_PER_BLOCK >> 2 * power)):
            rows = tops[block, None, None] + torch.arange(1 << power, device=points.device).expand(2, -1)
            own = extents[block].gather(2, rows.clamp(max=height - 1)) * (rows < height)
            doubled.index_add_(0, image[block], _doubled_hull_areas(own, width))
    return doubled / 2
