"""Where an image's overlapping tiles lie. It is resized to a canvas of which each tile is a plain crop."""

import math
from itertools import product
from typing import NamedTuple

_STRIDE = 0.75  # of a tile's side
_ALIGNMENT = 16  # pixels, as for a working size
_STRIP_ASPECT = 3.0  # from here on, squeezing an image into a square hides what is in it
_TILE_ASPECT = 4 / 3  # the most that the tiles of a strip are squeezed
_MOST_ALONG_A_STRIP = 32

Window = tuple[slice, slice]


class Tiling(NamedTuple):
    size: int
    """The side of a tile, which is the method's working size."""
    tiles: int = 1
    """Along each side of an image, or across a strip."""

    @property
    def stride(self) -> int:
        return int(self.size * _STRIDE) // _ALIGNMENT * _ALIGNMENT

    @property
    def side(self) -> int:
        """Of the square canvas, which is also the size of the merged maps."""
        return self._extent(self.tiles)

    def _extent(self, count: int) -> int:
        return self.size + (count - 1) * self.stride

    def strip_shape(self, size: tuple[int, int]) -> tuple[int, int] | None:
        """The canvas of an image of that height and width, if it is a long strip."""
        if (aspect := max(size) / min(size)) < _STRIP_ASPECT:
            return None
        count = 1 + math.ceil((self.side * aspect / _TILE_ASPECT - self.size) / self.stride)
        length = self._extent(min(count, _MOST_ALONG_A_STRIP))
        return (self.side, length) if size[0] < size[1] else (length, self.side)

    def canvas_shape(self, size: tuple[int, int]) -> tuple[int, int] | None:
        """None if an image of that height and width is only looked at whole."""
        return self.strip_shape(size) or ((self.side, self.side) if self.tiles > 1 else None)

    def windows(self, shape: tuple[int, ...]) -> list[Window]:
        """The rows and columns of each tile of a (..., H, W) canvas."""
        down, across = (
            [slice(start, start + self.size) for start in range(0, length - self.size + 1, self.stride)]
            for length in shape[-2:]
        )
        return list(product(down, across))
