"""The co-multilayer graph and its normalised SimRank (Li and Ngan, eqs. 4 to 8)."""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.runtime.precision import exact_products


def chi_square_affinity(rows: Tensor, columns: Tensor, theta: float) -> Tensor:
    """exp(-theta * chi-square distance) between (B, M, K) and (B, N, K) histograms -> (B, M, N)."""
    return ops.chi_square_affinity(rows.float(), columns.float(), theta)


def level_weights(levels: list[Tensor], theta: float) -> list[Tensor]:
    """(B, nodes, K) histograms per level, coarse to fine -> each level's weights on its own nodes and the next's."""
    reaches = [torch.cat(levels[place : place + 2], 1) for place in range(len(levels))]
    # The finer nodes are the sparser, and the affinity is cheapest with the sparser side first.
    return [chi_square_affinity(reach, level, theta).mT for level, reach in zip(levels, reaches)]


def multilayer_graph(levels: list[Tensor], theta: float) -> Tensor:
    """`level_weights` as one (B, all nodes, all nodes) matrix."""
    starts = [0, *accumulate(level.shape[1] for level in levels)]
    blocks = zip(starts, level_weights(levels, theta))
    return torch.cat([F.pad(block, (start, starts[-1] - start - block.shape[2])) for start, block in blocks], 1)


def _step(walk: Tensor, blocks: list[Tensor], inverse_degrees: Tensor) -> Tensor:
    """Move (B, count, nodes reached) walks on by one edge. Only the levels that they have reached take part."""
    walk = walk * inverse_degrees[:, None, : walk.shape[2]]
    moved, start = walk[..., :0], 0
    for block in blocks:
        if start < walk.shape[2]:
            arrivals = walk[..., start : start + block.shape[1]] @ block
            arrivals[..., : moved.shape[2] - start] += moved[..., start:]
            moved, start = torch.cat([moved[..., :start], arrivals], 2), start + block.shape[1]
    return moved


@exact_products
def layered_simrank(blocks: list[Tensor], count: int, decay: float = 0.8, iterations: int = 3) -> Tensor:
    """Similarities among the first `count` nodes of the first of `level_weights` -> (B, count, count).

    Iterates S <- decay * P (S + I) P^T from zero, P being the weights normalised by row. That is a sum over
    walks, so only the rows asked for are computed.
    """
    degrees = torch.cat([block.sum(2) for block in blocks], 1)
    inverse_degrees = torch.where(degrees > 0, degrees.reciprocal(), 0)  # no walk leaves an isolated node
    walk = blocks[0][:, :count] * inverse_degrees[:, :count, None]
    scores = decay * walk @ walk.mT
    for length in range(2, iterations + 1):
        walk = _step(walk, blocks, inverse_degrees)
        scores = scores.add(walk @ walk.mT, alpha=decay**length)
    return scores


def simrank(weights: Tensor, count: int, decay: float = 0.8, iterations: int = 3) -> Tensor:
    """`layered_simrank` of any (B, V, V) weights."""
    return layered_simrank([weights], count, decay, iterations)


def best_matches(scores: Tensor) -> Tensor:
    """(B, 2R, 2R) SimRank of two images' regions -> (B, 2, R): each region's best normalised score in the other."""
    regions = scores.shape[1] // 2
    own = scores.diagonal(dim1=1, dim2=2).clamp(min=torch.finfo(scores.dtype).tiny)
    across = scores[:, :regions, regions:] / torch.maximum(own[:, :regions, None], own[:, None, regions:])
    return torch.stack([across.amax(2), across.amax(1)], 1)
