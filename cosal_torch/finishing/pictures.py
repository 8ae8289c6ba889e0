"""The pictures that can be made of one image. `registry.PICTURES` names the functions that give them in 8 bits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cosal_torch.finishing.instances import Instances, find_instances
from cosal_torch.finishing.layers import (
    LAYERS,
    Sketches,
    Stencils,
    draw_layers,
    need_photos,
    outlined,
    with_alpha,
)
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.masks.outlines import draw_outlines, outline_rules
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Pixels, Size
from cosal_torch.io.originals import Original

THUMBNAIL_SIDE = 240


@dataclass
class Pictures:
    """One image's result, with whatever has been made of it at full size."""

    original: Original
    sketch: Sketches
    """Of this image alone."""
    window: Sequence[int] = ()
    """The xyxy edges of a crop."""
    small: Tensor | None = None
    """The image at `THUMBNAIL_SIDE`, if that was kept from its first decoding."""
    pixels: Pixels | None = None
    layers: Mapping[str, Tensor] = field(default_factory=dict)
    _instances: Instances | None = None

    def read(self) -> Pixels:
        """On the host. The file is decoded at most once."""
        self.pixels = self.pixels or self.original.read()
        return self.pixels

    def with_layers(self, names: Collection[str], stencils: Stencils | None = None) -> "Pictures":
        """A copy that has them, on the sketch's device. Pass `stencils` if they were worked out with others'."""
        if not (names := [name for name in names if name not in self.layers]):
            return replace(self)
        has_original = self.original.source is not None
        if stencils is None or not has_original:
            stencils = Stencils.of(self.sketch, names, [self.original.profile] if has_original else None)
        drawing, pixels = replace(self), None
        shows_photo = any(LAYERS[name].shows_photo for name in names)
        if shows_photo or (has_original and need_photos(names, self.sketch.follows_edges)):
            pixels = Pixels(drawing.read().channels[None].to(stencils.maps.device))
        drawn = draw_layers(names, stencils, self.original.size, pixels)
        drawing.layers = {**self.layers, **{name: layer[0] for name, layer in drawn.items()}}
        return drawing

    def instances(self) -> Instances:
        """It needs the layer of masks."""
        if self._instances is None:
            _, maps, presence, shapes, _ = self.sketch
            instance_ids = None if shapes is None or shapes.instance_ids is None else shapes.instance_ids[0]
            self._instances = find_instances(self.layers["masks"], maps[0], float(presence), instance_ids)
        return self._instances


def grey_map(pictures: Pictures) -> Tensor:
    return pictures.layers["maps"]


def binary_mask(pictures: Pictures) -> Tensor:
    return pictures.layers["masks"].view(torch.uint8) * 255


def cutout(pictures: Pictures) -> Tensor:
    return pictures.layers["cutouts"]


def trimmed_cutout(pictures: Pictures) -> Tensor:
    """One clear pixel if there is no object."""
    rgba = cutout(pictures)
    left, top, right, bottom = mask_boxes(rgba[3] > 0).long().tolist()
    return rgba[:, top : bottom + 1, left : right + 1]


def overlay(pictures: Pictures) -> Tensor:
    return pictures.layers["overlays"]


def weighted(pictures: Pictures) -> Tensor:
    return pictures.layers["weighted"]


def crop(pictures: Pictures) -> Tensor:
    left, top, right, bottom = pictures.window
    pixels = Pixels(pictures.read().channels[:, top:bottom, left:right])
    return with_alpha(pixels.colours, pixels.alpha)


def instance_numbers(pictures: Pictures) -> Tensor:
    """Each pixel's object, counted from one, best first. Any beyond 254 share that number, since 255 means void."""
    instances = pictures.instances()
    return instances.runs.paint(instances.numbers.clip(max=254).astype("uint8"))[0]


def _thumbnail_size(size: Size) -> Size:
    height, width = (max(1, round(length * THUMBNAIL_SIDE / max(size))) for length in size)
    return height, width


def thumbnail(pictures: Pictures) -> Tensor:
    """A small overlay in sRGB, or without a mask the small photo."""
    original, (images, _, _, shapes, _), square = pictures.original, pictures.sketch, pictures.small
    if square is None:
        square = original.read_shrunk(THUMBNAIL_SIDE).to(images.device) if original.source else images[0]
    small = to_uint8(resize(square[None] / 255, _thumbnail_size(original.size)))
    if shapes is None:
        return small[0]
    return outlined(small, draw_outlines(outline_rules(shapes.masks, shapes.guides), small))[0]
