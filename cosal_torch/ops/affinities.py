"""The plain versions of the kernels that compare every row of one matrix with every row of another."""

import math
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.runtime.chunks import CACHED_ELEMENTS
from cosal_torch.runtime.precision import exact_products

FARTHEST = 16.0
"""No exponent goes beyond this. Far smaller weights breed subnormal floats, on which a CPU crawls."""

_TO_BASE_TWO = 1 / math.log(2)  # on some CPUs `exp2` is three times as fast as `exp`


@exact_products
def squared_distances(rows: Tensor, columns: Tensor, scale: float = 1.0) -> Tensor:
    """(B, M, D) and (B, N, D) -> (B, M, N), times `scale`, as a single matrix product."""
    # With minus half its squared length and a one appended, each vector's product with another is minus half of it.
    halves = [torch.linalg.vecdot(one, one)[..., None] / -2 for one in ([rows] if rows is columns else [rows, columns])]
    left = F.pad(torch.cat([rows, halves[0]], 2), (0, 1), value=1.0)
    right = torch.cat([F.pad(columns, (0, 1), value=1.0), halves[-1]], 2)
    return (-2 * scale * left) @ right.mT


def gaussian_likeness(rows: Tensor, columns: Tensor) -> Tensor:
    """exp(-squared distance) between (B, M, D) and (B, N, D) float32 features -> (B, M, N)."""
    return squared_distances(rows, columns, -_TO_BASE_TWO).clamp_(-FARTHEST * _TO_BASE_TWO, 0).exp2_()


def chi_square_affinity(rows: Tensor, columns: Tensor, theta: float) -> Tensor:
    """exp(-theta * chi-square) between (B, M, K) and (B, N, K) float32 histograms -> (B, M, N).

    Chi-square is sum(a) + sum(b) - 4 sum(1 / (1/a + 1/b)). Most bins are empty and add nothing to the last
    sum, so only the rows' filled bins are visited.
    """
    batch, count, bins = rows.shape
    flat = rows.reshape(-1, bins)
    places = np.flatnonzero(flat.bool().cpu().numpy())  # several times faster than torch's
    firsts = np.searchsorted(places, np.arange(len(flat) + 1) * bins)
    inverse_rows = flat.flatten()[torch.from_numpy(places)].reciprocal_()[:, None]
    inverse_columns = columns.mT.contiguous().reciprocal().view(batch * bins, -1)
    sources = torch.from_numpy(places // (count * bins) * bins + places % bins).to(rows.device)

    step = max(1, CACHED_ELEMENTS * len(flat) // max(CACHED_ELEMENTS, len(places) * columns.shape[1]))
    entries, offsets = torch.arange(len(places), device=rows.device), torch.from_numpy(firsts).to(rows.device)
    overlaps = []
    for top, bottom in pairwise([*range(0, len(flat), step), len(flat)]):
        start, stop = int(firsts[top]), int(firsts[bottom])
        terms = inverse_columns.index_select(0, sources[start:stop]).add_(inverse_rows[start:stop]).reciprocal_()
        overlaps.append(F.embedding_bag(entries[: stop - start], terms, offsets[top:bottom] - start, mode="sum"))
    overlap = torch.cat(overlaps).view(batch, count, -1)
    overlap.sub_(rows.sum(2)[:, :, None], alpha=1 / 4).sub_(columns.sum(2)[:, None], alpha=1 / 4)
    return overlap.mul_(4 * theta * _TO_BASE_TWO).exp2_()
