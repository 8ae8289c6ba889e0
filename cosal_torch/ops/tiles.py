"""Enlarging a coarse plane a tile at a time, so that only some tiles need be."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class TileAxis(NamedTuple):
    """The tiles along one axis of an image, and how they sample that axis of a plane of cells."""

    places: Tensor
    """(tiles, side): each tile's pixels."""
    cells: Tensor
    """(tiles, reach): all that the tile's bilinear samples can draw on."""
    weights: Tensor
    """(tiles, side, reach)."""

    @staticmethod
    def of(places: Tensor, length: int, cell_count: int) -> "TileAxis":
        scale = cell_count / length
        positions = ((places + 0.5) * scale - 0.5).clamp_(0, cell_count - 1)
        reach = math.ceil((places.shape[1] - 1) * scale) + 2
        cells = positions[:, :1].long() + torch.arange(reach, device=places.device)
        weights = (1 - (positions[..., None] - cells[:, None]).abs_()).relu_()
        return TileAxis(places, cells.clamp_(max=cell_count - 1), weights)

    def coverage(self, cell_count: int) -> Tensor:
        """(tiles, cell_count): above zero where the tile draws on the cell."""
        return self.weights.new_zeros(len(self.cells), cell_count).scatter_add_(1, self.cells, self.weights.sum(1))
