"""The co-multilayer graph and its normalised SimRank (Li and Ngan, eqs. 4 to 8)."""

from itertools import accumulate

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.runtime.precision import exact_products


def chi_square_affinity(rows: Tensor, columns: Tensor, theta: float) -> Tensor:
    """exp(-theta * chi-square distance) between (B, M, K) and (B, N, K) histograms -> (B, M, N)."""
    return ops.chi_square_affinity(rows.float(), columns.float(), theta)


def multilayer_graph(levels: list[Tensor], theta: float) -> Tensor:
    """(B, nodes, K) histograms per level, coarse to fine -> (B, all nodes, all nodes) weights.

    A node draws on its own level and on the next finer one.
    """
    nodes = torch.cat(levels, 1)
    starts = [0, *accumulate(level.shape[1] for level in levels), nodes.shape[1]]
    weights = nodes.new_zeros(nodes.shape[0], nodes.shape[1], nodes.shape[1])
    for first, finer, end in zip(starts, starts[1:], starts[2:]):
        # The last rows are the sparsest, and the affinity is cheapest with the sparser side first.
        weights[:, first:finer, first:end] = chi_square_affinity(nodes[:, first:end], nodes[:, first:finer], theta).mT
    return weights


@exact_products
def simrank(weights: Tensor, count: int, decay: float = 0.8, iterations: int = 3) -> Tensor:
    """Similarities among the first `count` nodes of (B, V, V) weights -> (B, count, count).

    Iterates S <- decay * P (S + I) P^T from zero, P being the weights normalised by row. That is a sum over
    walks, so only the rows asked for are computed.
    """
    degree = weights.sum(2)
    inverse_degree = torch.where(degree > 0, degree.reciprocal(), 0)  # no walk leaves an isolated node
    walk = weights[:, :count] * inverse_degree[:, :count, None]
    scores = decay * walk @ walk.mT
    for length in range(2, iterations + 1):
        walk = (walk * inverse_degree[:, None]) @ weights
        scores = scores.add(walk @ walk.mT, alpha=decay**length)
    return scores


def best_matches(scores: Tensor) -> Tensor:
    """(B, 2R, 2R) SimRank of two images' regions -> (B, 2, R): each region's best normalised score in the other."""
    regions = scores.shape[1] // 2
    own = scores.diagonal(dim1=1, dim2=2).clamp(min=torch.finfo(scores.dtype).tiny)
    across = scores[:, :regions, regions:] / torch.maximum(own[:, :regions, None], own[:, None, regions:])
    return torch.stack([across.amax(2), across.amax(1)], 1)
