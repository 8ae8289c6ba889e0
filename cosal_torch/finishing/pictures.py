"""The pictures that can be made of one image. `registry.PICTURES` names the functions that give them in 8 bits."""

import colorsys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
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
from cosal_torch.finishing.splitting import split_objects
from cosal_torch.functional.image.colour import round_to_uint8, to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.masks.outlines import draw_outlines, outline_rules
from cosal_torch.io.images import Pixels, Size
from cosal_torch.io.originals import Original
from cosal_torch.ops.runs import Runs

THUMBNAIL_SIDE = 240

_FIRST_HUE, _HUE_STEP, _SATURATION = 0.94, 0.382, 0.85  # steps of the golden angle keep any few classes apart
_WASH = 0.3  # of its class's colour, over an object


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
    class_numbers: Sequence[int] = ()
    """What its classes are numbered in a label map, if not from one in their order."""
    _instances: Instances | None = None

    def read(self) -> Pixels:
        """On the host. The file is decoded at most once."""
        self.pixels = self.pixels or self.original.read()
        return self.pixels

    def with_layers(self, names: Collection[str], stencils: Stencils | None = None) -> "Pictures":
        """A copy that has them, on the sketch's device. Pass `stencils` if they were worked out with others'."""
        if self.sketch.classes and "overlays" in names:
            names = [*names, "masks"]
        if not (names := [name for name in dict.fromkeys(names) if name not in self.layers]):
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

    def numbered(self, masks: Tensor) -> Tensor:
        """An (H, W) bool mask of this image -> uint8: 0 for nothing, or else the number of each pixel's class."""
        if (classes := self.sketch.classes) is None:
            return masks.view(torch.uint8) * (self.class_numbers or [1])[0]
        numbers = classes.places.new_tensor(self.class_numbers or range(1, len(classes.labels) + 1))
        return F.interpolate(numbers[classes.places.long()][None], masks.shape, mode="nearest-exact")[0, 0] * masks

    def instances(self) -> Instances:
        """It needs the layer of masks."""
        if self._instances is None:
            masks = [own for _, own in _each_class(label_map(self))] if self.sketch.classes else []
            self._instances = _together([self._instances_in(own) for own in masks or [self.layers["masks"]]])
        return self._instances

    def _instances_in(self, mask: Tensor) -> Instances:
        sketch, instance_ids = self.sketch, None
        if sketch.shapes is not None and sketch.shapes.instance_ids is not None:
            instance_ids = sketch.shapes.instance_ids[0]
        elif sketch.follows_edges:
            instance_ids = split_objects(sketch.images[0], sketch.maps[0], mask).to(mask.device)
        return find_instances(mask, sketch.maps[0], float(sketch.presence), instance_ids)

    def instance_classes(self) -> np.ndarray:
        """The number of each instance's class."""
        instances = self.instances()
        numbers = np.zeros(len(instances.scores) + 1, np.int64)
        numbers[instances.numbers] = label_map(self).cpu().numpy().ravel()[instances.runs.starts]
        return numbers[1:]

    def detections(self, device: torch.device) -> dict[str, Tensor]:
        detections = self.instances().as_detections(device)
        if self.sketch.classes:
            detections["labels"] = torch.from_numpy(self.instance_classes()).to(device)
        return detections


def _each_class(numbers: Tensor) -> Iterator[tuple[int, Tensor]]:
    """The number and the mask of each class that is in a label map."""
    present = numbers.flatten().bincount()[1:].nonzero()[:, 0] + 1
    return ((number, numbers == number) for number in present.tolist())


def _together(parts: Sequence[Instances]) -> Instances:
    """The instances of masks that do not overlap, as one list, best first."""
    if len(parts) == 1:
        return parts[0]
    scores = np.concatenate([part.scores for part in parts])
    best_first = np.argsort(-scores, kind="stable")
    ranks = np.split(best_first.argsort() + 1, np.cumsum([len(part.scores) for part in parts])[:-1])
    painted = (part.runs.paint(np.append(0, own).astype(np.int32)[part.numbers]) for part, own in zip(parts, ranks))
    runs = Runs.of(reduce(torch.add, painted))
    return Instances(runs, runs.values.astype(np.int64), scores[best_first])


def _in_class_colours(overlay: Tensor, numbers: Tensor) -> Tensor:
    """Wash and outline each class of a (3, H, W) overlay in a colour of its own."""
    for number, mask in _each_class(numbers):
        shares = colorsys.hsv_to_rgb((_FIRST_HUE + (number - 1) * _HUE_STEP) % 1, _SATURATION, 1)
        colour = [round(255 * share) for share in shares]
        washed = round_to_uint8(overlay.float().lerp(overlay.new_tensor(colour).float()[:, None, None], _WASH))
        overlay = outlined(washed[None], mask[None], colour)[0].where(mask, overlay)
    return overlay


def grey_map(pictures: Pictures) -> Tensor:
    return pictures.layers["maps"]


def binary_mask(pictures: Pictures) -> Tensor:
    return pictures.layers["masks"].view(torch.uint8) * 255


def cutout(pictures: Pictures) -> Tensor:
    return pictures.layers["cutouts"]


def label_map(pictures: Pictures) -> Tensor:
    return pictures.numbered(pictures.layers["masks"])


def overlay(pictures: Pictures) -> Tensor:
    plain = pictures.layers["overlays"]
    return _in_class_colours(plain, label_map(pictures)) if pictures.sketch.classes else plain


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
    original, square = pictures.original, pictures.small
    images, shapes = pictures.sketch.images, pictures.sketch.shapes
    if square is None:
        square = original.read_shrunk(THUMBNAIL_SIDE).to(images.device) if original.source else images[0]
    small = to_uint8(resize(square[None] / 255, _thumbnail_size(original.size)))
    if shapes is None:
        return small[0]
    masks = draw_outlines(outline_rules(shapes.masks, shapes.guides), small)
    plain = outlined(small, masks)[0]
    return _in_class_colours(plain, pictures.numbered(masks[0])) if pictures.sketch.classes else plain
