"""Putting a person's word over a model's: an approved mask replaces the one that was found, and strokes mend it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

from cosal_torch.finishing.classes import ClassMaps
from cosal_torch.finishing.layers import LAYERS, Shapes, draw_round_masks
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.io.images import Pixels, Size
from cosal_torch.outputs import index
from cosal_torch.outputs.approved import ApprovedMask
from cosal_torch.outputs.index import Row
from cosal_torch.outputs.marks import Label, Mark, Marked, Tool, names_of
from cosal_torch.outputs.names import Entry


def at_size(plane: Tensor, size: Size) -> Tensor:
    """An (H, W) uint8 plane of numbers, which must not be blended."""
    return plane if plane.shape == size else F.interpolate(plane[None, None], size, mode="nearest-exact")[0, 0]


def _numbers_of(labels: Sequence[Label], entry: Entry) -> list[int]:
    return [entry.classes.index(name) + 1 for name in names_of(labels, entry.class_name)]


def _painted(label_map: Tensor, strokes: Sequence[Mark], photo_size: Size, entry: Entry) -> Tensor:
    """The map may be smaller than the photo that the strokes were made on."""
    image = Image.fromarray(label_map.numpy()).copy()
    pen, scale = ImageDraw.Draw(image), max(label_map.shape) / max(photo_size)
    for stroke in strokes:
        number = _numbers_of([stroke.label], entry)[0] if stroke.tool is Tool.BRUSH else 0
        path, radius = [(x * scale, y * scale) for x, y in stroke.at], stroke.radius * scale
        pen.line(path, number, max(1, round(2 * radius)))
        for centre in path:
            pen.circle(centre, radius, number)
    return torch.from_numpy(np.array(image))


def _with_label_map(found: Pictures, label_map: Tensor, entry: Entry, alpha: Tensor | None) -> Pictures:
    sketch = found.sketch
    masks = at_size(label_map, (sketch.images.shape[2], sketch.images.shape[3]))[None] > 0
    is_held = label_map.flatten().bincount(minlength=len(entry.classes) + 1)[None, 1:] > 0
    classes = ClassMaps((label_map.clamp(min=1) - 1)[None], is_held.float(), entry.labels) if entry.labels else None
    sketch = sketch._replace(
        maps=masks.float(),
        presence=is_held.any(1).float(),
        shapes=Shapes(masks, sketch.images, alpha=alpha),
        classes=classes,
    )
    return Pictures(found.original, sketch, small=found.small, pixels=found.pixels, layers={"masks": label_map > 0})


def with_masks(found: Pictures, entry: Entry) -> Pictures:
    """With its layer of masks, and its classes numbered by their places among the entry's."""
    classes = found.sketch.classes
    return replace(found, class_numbers=_numbers_of(classes.labels, entry) if classes else ()).with_layers(["masks"])


def overridden(found: Pictures, marked: Marked, entry: Entry) -> Pictures:
    """With its layer of masks, and the entry's classes, which must include all that are marked or were found."""
    if marked.approval:
        approved = ApprovedMask.read(marked.approval)
        numbers = np.array([0, *_numbers_of(marked.approval.labels, entry)], np.uint8)
        label_map = torch.from_numpy(numbers[at_size(approved.label_map(), found.original.size).numpy()])
        alpha = torch.from_numpy(approved.alpha)[None] if approved.alpha.size else None
        settled = _with_label_map(found, label_map, entry, alpha)
        is_whole = approved.instances.shape == found.original.size
        return replace(settled, _instances=approved.as_instances()) if is_whole else settled
    found, shapes = with_masks(found, entry), found.sketch.shapes
    label_map = _painted(found.numbered(found.layers["masks"]), marked.strokes, marked.photo.size, entry)
    return _with_label_map(found, label_map, entry, shapes.alpha if shapes else None)


def with_layers_round_mask(settled: Pictures, names: Collection[str]) -> Pictures:
    """The other layers of what was `overridden`, all of which agree with its mask."""
    assert settled.sketch.shapes is not None
    pixels = Pixels(settled.read().channels[None]) if any(LAYERS[name].shows_photo for name in names) else None
    drawn = draw_round_masks(names, settled.layers["masks"][None], settled.sketch.shapes.alpha, pixels)
    return replace(settled, layers={**settled.layers, **{name: layer[0] for name, layer in drawn.items()}})


def overridden_row(row: Row, settled: Pictures, marked: Marked) -> Row:
    """Its part of the index, in place of the model's `row`."""
    assert settled.sketch.shapes is not None
    presence, extent = float(settled.sketch.presence), index.mask_extents(settled.sketch.shapes.masks)[0].tolist()
    confidence = presence * (1 if marked.approval else float(row["confidence"]))
    row = index.mask_row(extent, settled.original.size, presence, confidence) | index.class_row(settled.sketch.classes)
    return row | ({index.APPROVED: "yes"} if marked.approval else {})
