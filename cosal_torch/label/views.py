"""The pictures that the page shows of a photo. They have no metadata, and are in sRGB."""

import io
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cosal_torch.finishing import pictures
from cosal_torch.finishing.layers import Sketches
from cosal_torch.finishing.pictures import THUMBNAIL_SIDE, Pictures
from cosal_torch.io.images import Size
from cosal_torch.io.originals import Original, shrink
from cosal_torch.io.profiles import to_srgb
from cosal_torch.label.finder import Finder, Shrunk
from cosal_torch.label.findings import Finding, blank_sketch
from cosal_torch.label.support import Support
from cosal_torch.outputs.marks import Marked
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.overriding import at_size, overridden, with_layers_round_mask, with_masks
from cosal_torch.runtime.precision import in_float32

_PREVIEW_SIDE, _GREATEST_SIDE = 640, 4096  # a browser's canvas has a limit
_JPEG_QUALITY = 90


class View(StrEnum):
    CLASSES = "classes"
    INSTANCES = "instances"
    CUTOUT = "cutout"


def _fitted(size: Size, side: int) -> Size:
    height, width = (max(1, round(length * min(1, side / max(size)))) for length in size)
    return height, width


def _image(levels: Tensor) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray((levels.movedim(0, 2) if levels.ndim == 3 else levels).numpy()))


def _encoded(image: Image.Image, file_format: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def _jpeg(levels: Tensor) -> bytes:
    return _encoded(_image(levels), "JPEG", quality=_JPEG_QUALITY)


def _png(image: Image.Image) -> bytes:
    return _encoded(image, "PNG", compress_level=1)


class Subject(NamedTuple):
    """A photo as it stands. In its label maps, a class's number is 1 + its place in `classes`."""

    finder: Finder
    entry: Entry
    classes: tuple[str, ...]
    shrunk: Shrunk
    marked: Marked

    @in_float32
    def photo(self) -> bytes:
        original = self.shrunk.original
        pixels, size = original.read(), _fitted(original.size, _GREATEST_SIDE)
        return _jpeg(to_srgb(pixels.flattened(), pixels.profile) if size == original.size else shrink(pixels, size))

    @in_float32
    def thumbnail(self, finding: Finding | None) -> bytes:
        """The plain photo, until it has a mask."""
        image = self.shrunk.working
        drawn = self._small(finding.sketch(image, self.classes) if finding else blank_sketch(image), THUMBNAIL_SIDE)
        if finding is None and not self.marked.approval:
            drawn = replace(drawn, sketch=drawn.sketch._replace(shapes=None))
        return _jpeg(pictures.thumbnail(drawn))

    @in_float32
    def preview(self, support: Support) -> bytes:
        """A label map that needs no decoding, and so is quick whatever the photo's size."""
        return _png(_image(pictures.label_map(self._small(self._sketch(support), _PREVIEW_SIDE))))

    @in_float32
    def drawn(self, support: Support) -> Pictures:
        """At full size, with its layer of masks."""
        found = Pictures(self.shrunk.original, self._sketch(support))
        if not self.marked.approval:
            key = self.entry.name, support, "masks"
            found.layers = self.finder.recent.get(key, lambda: found.with_layers(["masks"]).layers)
        return self._overridden(found)

    @in_float32
    def view(self, view: View, support: Support) -> bytes:
        drawn, size = self.drawn(support), _fitted(self.shrunk.original.size, _GREATEST_SIDE)
        if view is View.CUTOUT:
            colours, alpha = pictures.cutout(with_layers_round_mask(drawn, ["cutouts"])).split(3)
            return _png(_image(torch.cat([to_srgb(colours, drawn.original.profile), alpha])).resize(size[::-1]))
        numbers = pictures.label_map(drawn) if view is View.CLASSES else pictures.instance_numbers(drawn)
        return _png(_image(at_size(numbers, size)))

    def _sketch(self, support: Support) -> Sketches:
        return blank_sketch(self.shrunk.working) if self.marked.approval else self.finder.sketch(self.entry, support)

    def _small(self, sketch: Sketches, side: int) -> Pictures:
        stand_in = Original(_fitted(self.shrunk.original.size, side))
        return self._overridden(Pictures(stand_in, sketch, small=self.shrunk.for_thumbnails))

    def _overridden(self, found: Pictures) -> Pictures:
        entry = self.entry._replace(labels=self.classes if len(self.classes) > 1 else ())
        return overridden(found, self.marked, entry) if self.marked.overrides_mask else with_masks(found, entry)
