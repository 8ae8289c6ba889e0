"""Looking at the overlapping parts of an image as well as at the whole, so that small objects can be seen."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.functional.matching.groups import BOXED, INSIDE
from cosal_torch.functional.regions.components import Components
from cosal_torch.methods.interface import Findings, Method
from cosal_torch.methods.marks import FULL, Marks, obey
from cosal_torch.methods.running import Learnt, find_in_stream
from cosal_torch.runtime.trees import joined, rows_of

_NEARLY_WHOLE = 0.9  # of a marked object, for a tile to be an example of it
_LARGE = 0.012  # of an image: a thing that the whole image is enough to see, unless it is a squeezed strip
_CONFIRMED = 0.25  # of a large thing in the tiles, that the whole image must show too
_RESOLVED = 0.15  # of a blur in the whole image, that small things in the tiles must fill to take its place


class Canvas(NamedTuple):
    """An image at the size of its tiles."""

    image: Tensor
    """(3, H, W) uint8."""
    planes: Tensor | None
    """(3, H, W) uint8 marks, if it has any."""


def tiles_of(canvas: Canvas, tiling: Tiling) -> list[Canvas]:
    return [rows_of(canvas, (..., *window)) for window in tiling.windows(canvas.image.shape)]


def stacked(tiles: Sequence[Canvas]) -> tuple[Tensor, Marks | None]:
    images = torch.stack([tile.image for tile in tiles])
    planes = {place: tile.planes for place, tile in enumerate(tiles) if tile.planes is not None}
    return images, Marks.of(planes, len(tiles), images.device)


def exemplar_tiles(canvas: Canvas, tiling: Tiling) -> Iterator[Canvas]:
    """Those that hold some marked object whole. A piece of a large one would teach its parts."""
    assert canvas.planes is not None
    is_marked = canvas.planes[[INSIDE, BOXED]].amax(0) > FULL // 2
    objects = Components.of(is_marked)
    for window, tile in zip(tiling.windows(canvas.image.shape), tiles_of(canvas, tiling)):
        is_within = torch.zeros_like(is_marked)
        is_within[window] = True
        if (is_marked & (objects.means(is_within) > _NEARLY_WHOLE)).any():
            yield tile


def merge_scales(coarse: Tensor, fine: Tensor) -> Tensor:
    """The (H, W) maps of a whole image and of its tiles -> one. Each has the last word on things of its own size."""
    in_whole, in_tiles = coarse > 0.5, fine > 0.5
    things = Components.of(in_tiles)
    is_small = things.areas < _LARGE * max(fine.shape) ** 2
    is_resolved = in_whole & (Components.of(in_whole).means(in_tiles & is_small) > _RESOLVED)
    is_doubted = in_tiles & ~is_small & (things.means(in_whole) < _CONFIRMED)
    return torch.where(is_doubted, coarse, fine.where(is_resolved, fine.maximum(coarse)))


def _merged(canvas: Canvas, tiling: Tiling, whole: Findings, tiles: Findings) -> Findings:
    """One image's. A tile adds to its presence only if something that the tile found is kept."""
    shape = canvas.image.shape[1], canvas.image.shape[2]
    fine, windows = tiles.maps.new_zeros(shape), tiling.windows(shape)
    for window, found in zip(windows, tiles.maps * (tiles.presence > 0.5)[:, None, None]):
        fine[window] = fine[window].maximum(found)
    merged = merge_scales(resize(whole.maps[None], shape)[0, 0], fine)
    if canvas.planes is not None:
        merged = obey(merged, canvas.planes.to(merged.device))
    is_kept = torch.stack([merged[window].minimum(found).amax() > 0.5 for window, found in zip(windows, tiles.maps)])
    maps = resize(merged[None, None], (tiling.side, tiling.side))[0].clamp(0, 1)
    return Findings(maps, whole.presence.maximum((tiles.presence * is_kept).amax()))


def find_in_tiles(
    method: Method, tiling: Tiling, canvases: Sequence[Canvas], objects: Sequence[Learnt], wholes: Sequence[Findings]
) -> Iterator[Findings]:
    """For each object, add what the tiles show to what the whole images did. The maps are of the tiling's side."""
    tiles = [tiles_of(canvas, tiling) for canvas in canvases]
    images, marks = stacked(list(chain(*tiles)))
    for whole, found in zip(wholes, find_in_stream(method, images, objects, method.device, marks)):
        by_image = zip(*(field.split([len(own) for own in tiles]) for field in found))
        yield joined(
            [
                _merged(canvas, tiling, rows_of(whole, slice(row, row + 1)), Findings(*own))
                for row, (canvas, own) in enumerate(zip(canvases, by_image))
            ]
        )
