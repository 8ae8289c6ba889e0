"""Masks as runs of equal pixels along their rows. A photo's mask has far fewer runs than pixels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Runs(NamedTuple):
    """The runs of (B, H, W) masks, on the host. They cover the flattened masks in order, and none leaves its row."""

    shape: torch.Size
    starts: np.ndarray
    lengths: np.ndarray
    values: np.ndarray

    @staticmethod
    def of(masks: Tensor) -> "Runs":
        pixels = masks.cpu().numpy().reshape(-1)
        begins = np.empty_like(pixels)
        np.not_equal(pixels[1:], pixels[:-1], out=begins[1:])
        begins[:: masks.shape[2]] = True
        starts = np.flatnonzero(begins)
        return Runs(masks.shape, starts, np.diff(starts, append=len(pixels)), pixels[starts])

    def first_runs(self, across_corners: bool = False) -> np.ndarray:
        """For each run, the first run of its piece. Pieces are 4-connected, or 8-connected `across_corners`."""
        from scipy.sparse import coo_array  # takes a tenth of a second, which maps alone should not wait for
        from scipy.sparse.csgraph import connected_components

        _, height, width = self.shape
        row, column = np.divmod(self.starts, width)
        # Of two runs that overlap in neighbouring rows, one begins directly over or under the other.
        steps = [(-1, 0), (1, 0), (-1, -1), (1, -1)] if across_corners else [(-1, 0), (1, 0)]
        links = []
        for down, across in steps:
            (run,) = np.nonzero(((row % height + down) // height == 0) & (column + across >= 0))
            other = np.searchsorted(self.starts, self.starts[run] + down * width + across, "right") - 1
            links.append(np.stack([run, other])[:, self.values[run] == self.values[other]])
        ends, count = np.concatenate(links, 1), len(self.starts)
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
        _, pieces = connected_components(graph, directed=False)
        firsts = np.full(count, count)
        np.minimum.at(firsts, pieces, np.arange(count))
        return firsts[pieces]

    def paint(self, values: np.ndarray) -> Tensor:
        """One value for each run -> (B, H, W)."""
        return torch.from_numpy(np.repeat(values, self.lengths)).view(self.shape)
