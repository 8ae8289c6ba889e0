"""Carrying an alpha to the size of its photo, level by level. Only tiles that hold an edge go through the network.

Until the last level, exactly clear and exactly opaque are certain: the network may not change them.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.finishing.edges.network import edge_refiner
from cosal_torch.functional.image.colour import round_to_uint8, to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.masks.outlines import without_specks
from cosal_torch.io.images import Size
from cosal_torch.ops.tiles import TileAxis
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.side_by_side import side_by_side

OPAQUE = 255

_CORE, _MARGIN = 36, 6  # pixels: a tile is drawn with a margin all round, which is thrown away
_GREATEST_STEP = 3.5  # from one level to the next
_FAINT = 24  # levels of alpha; a tile that keeps within this of clear, or of opaque, holds no edge
_TILES_ON_CPU, _TILES_ON_GPU = 64, 2048  # at a time
_GPU_BATCH_STEP = 256  # cuDNN plans anew for every size of batch


@lru_cache(maxsize=256)
def _tiles_along(length: int, cell_count: int, device: torch.device) -> tuple[TileAxis, Tensor]:
    """The tiles, which repeat the border's pixels beyond it, and the (tiles, reach) cells that their cores draw on."""
    starts = torch.arange(0, length, _CORE, device=device)[:, None]
    places = (starts + torch.arange(-_MARGIN, _CORE + _MARGIN, device=device)).clamp_(0, length - 1)
    tiles = TileAxis.of(places, length, cell_count)
    shares = tiles.weights[:, _MARGIN:-_MARGIN].sum(1)
    return tiles, tiles.cells.where(shares > 0, tiles.cells.gather(1, shares.argmax(1, keepdim=True)))


def _greatest_in_cores(levels: Tensor, core_rows: Tensor, core_columns: Tensor) -> Tensor:
    """(B, h, w) -> (B, tiles down, tiles across)."""
    for cells in core_rows, core_columns:
        levels = levels.index_select(1, cells.flatten()).unflatten(1, cells.shape).amax(2).mT
    return levels


class _Level:
    """(B, 3, H, W) uint8 photos, and the tiles in which their (B, h, w) uint8 alpha has an edge."""

    def __init__(self, coarse: Tensor, photos: Tensor) -> None:
        self.photos = photos
        down, core_rows = _tiles_along(photos.shape[2], coarse.shape[1], photos.device)
        across, core_columns = _tiles_along(photos.shape[3], coarse.shape[2], photos.device)
        self.has_object, has_background = (
            _greatest_in_cores(side, core_rows, core_columns) > _FAINT for side in (coarse, OPAQUE - coarse)
        )
        self.places = image, row, column = (self.has_object & has_background).nonzero().unbind(1)

        cells = coarse[image[:, None, None], down.cells[row, :, None], across.cells[column, None]] / OPAQUE
        self.rough = (down.weights[row] @ cells @ across.weights[column].mT)[:, None]
        pixels = down.places[row, :, None] * photos.shape[3] + across.places[column, None]
        self.tiles = photos.flatten(2).transpose(0, 1)[:, image[:, None, None], pixels].transpose(0, 1)

    def assembled(self, cores: Tensor) -> Tensor:
        """The tiles' (N, C, core, core) alpha or RGBA -> (B, H, W, C), which is clear or opaque everywhere else."""
        (count, rows, columns), (height, width) = self.has_object.shape, self.photos.shape[2:]
        drawn = cores.new_full((count, rows * _CORE, columns * _CORE, cores.shape[1]), OPAQUE)
        for channel in range(cores.shape[1] - 1):
            drawn[:, :height, :width, channel] = self.photos[:, channel]
        grid = drawn.view(count, rows, _CORE, columns, -1).transpose(2, 3)
        grid *= self.has_object[..., None, None].to(torch.uint8)
        grid[self.places] = cores.permute(0, 2, 3, 1).flatten(2)
        return drawn[:, :height, :width]


def _matted(tiles: Tensor, rough: Tensor, with_colours: bool, slack: int) -> Tensor:
    """-> the tiles' cores, as uint8 alpha or RGBA. What is not certain stays `slack` levels short of it."""
    matte = edge_refiner(tiles.device).matting(tiles.contiguous() / 255, rough, with_colours)
    core = ..., slice(_MARGIN, -_MARGIN), slice(_MARGIN, -_MARGIN)
    alpha, before = to_uint8(matte.alpha[core]).clamp_(slack, OPAQUE - slack), to_uint8(rough[core])
    alpha = before.where((before == 0) | (before == OPAQUE), alpha)
    return alpha if matte.foreground is None else torch.cat([to_uint8(matte.foreground[core]) * (alpha > 0), alpha], 1)


def _batches(tiles: Tensor) -> Iterator[Tensor]:
    if tiles.is_cpu:
        return iter(tiles.split(_TILES_ON_CPU))
    return iter(F.pad(tiles, (0, 0) * 3 + (0, -len(tiles) % _GPU_BATCH_STEP)).split(_TILES_ON_GPU))


def _draw_levels(levels: Sequence[_Level], with_colours: bool, slack: int) -> list[Tensor]:
    """The tiles of all sizes of photo share the network's batches."""
    tiles, rough = torch.cat([level.tiles for level in levels]), torch.cat([level.rough for level in levels])
    if len(tiles):
        calls = [partial(_matted, *batch, with_colours, slack) for batch in zip(_batches(tiles), _batches(rough))]
        cores = torch.cat(side_by_side(calls, tiles.device))
    else:
        cores = tiles.new_empty(0, _channels(with_colours), _CORE, _CORE)
    each = cores[: len(tiles)].split([len(level.tiles) for level in levels])
    return [level.assembled(own) for level, own in zip(levels, each)]


def _channels(with_colours: bool) -> int:
    return 4 if with_colours else 1


def _shrunk(planes: Tensor, size: Size) -> Tensor:
    """(B, C, H, W) uint8, which only the CPU can resize as they are."""
    if planes.is_cpu or planes.shape[2:] == size:
        return resize(planes, size)
    return round_to_uint8(resize(planes.float(), size))


def _no_larger(alpha: Tensor, photos: Tensor) -> Tensor:
    return _shrunk(alpha[:, None], (min(alpha.shape[1], photos.shape[2]), min(alpha.shape[2], photos.shape[3])))[:, 0]


def _pyramid(photos: Tensor, alpha: Tensor) -> list[Tensor]:
    """The photos at each size between their own and the alpha's, in even steps, largest first."""
    height, width = photos.shape[2:]
    ratio = max(height / alpha.shape[1], width / alpha.shape[2])
    count, pyramid = math.ceil(math.log(ratio, _GREATEST_STEP)), [photos]
    for level in range(1, count):
        scale = ratio ** (-level / count)
        pyramid.append(_shrunk(pyramid[-1], (math.ceil(height * scale), math.ceil(width * scale))))
    return pyramid[1:]


@in_float32
def _draw_mattes(alphas: Sequence[Tensor], photos: Sequence[Tensor], with_colours: bool) -> list[Tensor]:
    coarse = list(map(_no_larger, alphas, photos))
    pyramids = list(map(_pyramid, photos, coarse))
    while unfinished := [place for place, pyramid in enumerate(pyramids) if pyramid]:
        levels = [_Level(coarse[place], pyramids[place].pop()) for place in unfinished]
        for place, drawn in zip(unfinished, _draw_levels(levels, with_colours=False, slack=1)):
            coarse[place] = drawn[..., 0]
    return [drawn.contiguous() for drawn in _draw_levels(list(map(_Level, coarse, photos)), with_colours, slack=0)]


def _matte_shapes(alphas: Sequence[Tensor], photos: Sequence[Tensor], with_colours: bool) -> list[Tensor]:
    return [one.new_empty((one.shape[0], *one.shape[2:], _channels(with_colours))) for one in photos]


_MATTES_OPERATOR = ops.as_operator(_draw_mattes, _matte_shapes)


def draw_mattes(alphas: Sequence[Tensor], photos: Sequence[Tensor], with_colours: bool) -> list[Tensor]:
    """Stacks of (B, s, s) uint8 alphas and of their (B, 3, H, W) uint8 photos -> stacks of (B, 1, H, W) uint8 alphas.

    `with_colours` gives (B, 4, H, W) RGBA, with the background's colour taken out, and none under what is clear.
    """
    return [drawn.permute(0, 3, 1, 2) for drawn in _MATTES_OPERATOR(alphas, photos, with_colours)]


def masks_of(mattes: Tensor) -> Tensor:
    """(B, H, W) bool: where alpha is over a half, but for specks, such as the gaps between hairs."""
    return without_specks(mattes[:, -1] > OPAQUE // 2)
