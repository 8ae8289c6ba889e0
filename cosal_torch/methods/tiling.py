"""Looking at the overlapping parts of an image as well as at the whole, so that small objects can be seen."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.methods.interface import BOXED, INSIDE, Findings, Method
from cosal_torch.methods.marks import FULL, Marks, obey
from cosal_torch.methods.running import Learnt, find_in_stream
from cosal_torch.runtime.trees import joined, rows_of

_NEARLY_WHOLE = 0.9  # of a marked object, for a tile to be an example of it
_LARGE = 1 / 16  # of a tile's side: the blur that an object must outlast for the whole image to see it better
_OUTLASTS = 0.4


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
    pieces = ops.label_pieces(is_marked[None])[0]
    areas = pieces[is_marked].bincount()
    for window, tile in zip(tiling.windows(canvas.image.shape), tiles_of(canvas, tiling)):
        if (pieces[window][is_marked[window]].bincount(minlength=len(areas)) > _NEARLY_WHOLE * areas).any():
            yield tile


def _merged(canvas: Canvas, tiling: Tiling, whole: Findings, tiles: Findings) -> Findings:
    """One image's. Tiles that hold the object redraw what the whole image shows there, but for large objects."""
    shape = canvas.image.shape[1], canvas.image.shape[2]
    coarse = resize(whole.maps[None], shape)[0, 0]
    fine, is_redrawn = torch.zeros_like(coarse), torch.zeros_like(coarse, dtype=torch.bool)
    for window, found, is_present in zip(tiling.windows(shape), tiles.maps, tiles.presence > 0.5):
        fine[window] = fine[window].maximum(found)
        is_redrawn[window] |= is_present
    is_large = gaussian_blur((coarse > 0.5).float(), _LARGE * tiling.size) > _OUTLASTS
    merged = fine.where(is_redrawn & ~is_large, fine.maximum(coarse))
    if canvas.planes is not None:
        merged = obey(merged, canvas.planes.to(merged.device))
    maps = resize(merged[None, None], (tiling.side, tiling.side))[0].clamp(0, 1)
    return Findings(maps, whole.presence.maximum(tiles.presence.amax()))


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
