"""Connected components and convex hulls of binary images. A pixel is the point at its centre."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.runs import Runs

_SLOPES_PER_BLOCK = 1 << 22


def row_extents(points: Tensor) -> Tensor:
    """(..., H, W) bool -> (..., 2, H): each row's reach to the right, x + 1, and to the left, W - x; 0 if empty."""
    reach = torch.arange(1, points.shape[-1] + 1, device=points.device, dtype=torch.int32)
    return torch.stack([(points * reach).amax(-1), (points * reach.flip(0)).amax(-1)], -2)


def components(points: Tensor, least_area: float = 0) -> tuple[Tensor, Tensor, Tensor]:
    """The 8-connected components of (B, H, W) bool: each one's image (C,), area (C,) and `row_extents` (C, 2, H).

    They are found on the host, since their number depends on the data. Those of under `least_area` are left out.
    """
    (_, height, width), runs = points.shape, Runs.of(points)
    pieces = runs.first_runs(across_corners=True)
    kept = runs.values & (np.bincount(pieces, runs.lengths)[pieces] >= least_area)
    firsts, component = np.unique(pieces[kept], return_inverse=True)
    (row, x), lengths = np.divmod(runs.starts[kept], width), runs.lengths[kept]
    extents = np.zeros((len(firsts), 2, height), np.int64)
    for side, reach in enumerate([x + lengths, width - x]):
        np.maximum.at(extents[:, side], (component, row % height), reach)
    found = runs.starts[firsts] // (height * width), np.bincount(component, lengths).astype(np.int64), extents
    image, areas, reaches = (torch.from_numpy(one).to(points.device) for one in found)
    return image, areas, reaches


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
