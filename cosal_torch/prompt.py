"""Saying which object is meant."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.io.folders import find_file
from cosal_torch.io.images import Size, Source
from cosal_torch.io.opening import as_encoded
from cosal_torch.io.painted import read_painted_mask
from cosal_torch.methods.stack import Marks

_CLICK_RADIUS = 1 / 96  # of the image's side
_GREATEST_SHARE = 1.5  # a detector's box may pass the edge a little


def _coordinates(name: str, values: Any, form: str, width: int) -> tuple[tuple[float, ...], ...]:
    try:
        rows = np.array(values.cpu() if isinstance(values, Tensor) else values, dtype=float)
    except (TypeError, ValueError):
        rows = np.full(1, math.nan)
    if rows.size and (rows.ndim != 2 or rows.shape[1] != width or not np.isfinite(rows).all()):
        raise ValueError(f"a prompt's {name} must be {form}, got {values!r}")
    return tuple(map(tuple, rows.tolist())) if rows.size else ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Prompt:
    """The object in one image, in pixels of the upright original. The fields may be combined.

    Args:
        mask: an image of any kind, of the same size. It may be painted in any colours.
        box: `(x0, y0, x1, y1)` round the object.
        points: `(x, y)` on the object.
        negatives: `(x, y)` on something else.
    """

    mask: Source | None = None
    box: Sequence[float] | None = None
    points: Sequence[Sequence[float]] = ()
    negatives: Sequence[Sequence[float]] = ()

    def __post_init__(self) -> None:
        if (encoded := as_encoded(self.mask)) is not None:  # a file object could be read only once
            object.__setattr__(
                self, "mask", encoded if isinstance(encoded, bytes) else find_file(Path(), os.fspath(encoded))
            )
        for name in "points", "negatives":
            given = getattr(self, name)
            object.__setattr__(self, name, _coordinates(name, () if given is None else given, "a list of (x, y)", 2))
        if self.box is not None:
            corners = self.box.tolist() if isinstance(self.box, Tensor) else self.box
            boxes = _coordinates("box", [corners], "(x0, y0, x1, y1)", 4)
            if not boxes or boxes[0][2] <= boxes[0][0] or boxes[0][3] <= boxes[0][1]:
                raise ValueError(f"a prompt's box is empty: it must be (x0, y0, x1, y1), got {self.box!r}")
            object.__setattr__(self, "box", boxes[0])
        if self.mask is None and self.box is None and not self.points:
            raise ValueError("a prompt is empty: it needs a mask, a box or a point on the object")

    def check_fits(self, size: Size) -> None:
        height, width = size
        self._check_in_pixels(size)
        image = f"outside its image of {width}x{height} pixels"
        for x, y in (*self.points, *self.negatives):
            if not (0 <= x < width and 0 <= y < height):
                raise ValueError(f"the prompt's point ({x:g}, {y:g}) is {image}")
        if self.box is not None:
            left, top, right, bottom = self.box
            if min(left, top) <= -1 or right >= width + 1 or bottom >= height + 1 or left >= width or top >= height:
                raise ValueError(f"the prompt's box ({left:g}, {top:g}, {right:g}, {bottom:g}) reaches {image}")

    def _check_in_pixels(self, size: Size) -> None:
        fields = {
            "box": np.ravel(self.box or ()),
            "points": np.ravel(self.points),
            "negatives": np.ravel(self.negatives),
        }
        for name, values in fields.items():
            is_corner_click = name != "box" and all(float(value).is_integer() for value in values)
            if len(values) and max(values) <= _GREATEST_SHARE < min(size) and min(values) > -1 and not is_corner_click:
                pixels = f"multiply x by {size[1]} and y by {size[0]}"
                raise ValueError(f"the prompt gives its {name} in shares of the image, 0 to 1, not in pixels: {pixels}")

    def marks(self, size: Size, side: int) -> Tensor:
        """-> (2, side, side) uint8: what is known to be object, and known to be background."""
        self.check_fits(size)
        inside, outside = _clicked(self.points, size, side), _clicked(self.negatives, size, side)
        if self.box is not None:
            outside = outside.maximum(1 - _boxed(self.box, size, side))
        if self.mask is not None:
            drawn = _drawn(self.mask, size, side)
            inside, outside = inside.maximum(drawn), outside.maximum((1 - drawn) * (1 - inside))
        return to_uint8(torch.stack([inside.minimum(1 - outside), outside]))


def _clicked(points: Sequence[Sequence[float]], size: Size, side: int) -> Tensor:
    centres, discs = (torch.arange(side) + 0.5) / side, torch.zeros(side, side)
    for x, y in points:
        distance = torch.hypot(centres[:, None] - (y + 0.5) / size[0], centres - (x + 0.5) / size[1])
        discs[distance <= max(_CLICK_RADIUS, 1 / side)] = 1
    return discs


def _boxed(box: Sequence[float], size: Size, side: int) -> Tensor:
    """1 on the working pixels that the box touches. Its far edges may be the last pixels, or just beyond them."""
    left, top, right, bottom = box
    rows = slice(math.floor(max(top, 0) * side / size[0]), math.ceil((bottom + 1) * side / size[0]))
    columns = slice(math.floor(max(left, 0) * side / size[1]), math.ceil((right + 1) * side / size[1]))
    within = torch.zeros(side, side)
    within[rows, columns] = 1
    return within


def _drawn(source: Source, size: Size, side: int) -> Tensor:
    mask = read_painted_mask(source)
    if mask.shape != size:
        raise ValueError(f"the prompt's mask is {mask.shape[1]}x{mask.shape[0]}, but its image is {size[1]}x{size[0]}")
    if not mask.any():
        raise ValueError("the prompt's mask is empty")
    shares = resize(mask[None, None].float(), (side, side))[0, 0]
    return shares / shares.max()


def check_prompts(prompts: Mapping[int, Prompt], count: int) -> None:
    if not isinstance(prompts, Mapping) or not all(isinstance(prompt, Prompt) for prompt in prompts.values()):
        raise TypeError("prompts must map the places of images to prompts, as in {0: Prompt(box=...)}")
    for place in prompts:
        if not isinstance(place, Integral) or not 0 <= place < count:
            raise ValueError(f"prompts are keyed by an image's place, from 0 to {count - 1}; got {place!r}")


def marks_of(prompts: Mapping[int, Prompt], sizes: Sequence[Size], side: int) -> Marks:
    """The prompts on images of `sizes`, by their places, at the working size."""
    planes, rows = [torch.zeros(2, side, side, dtype=torch.uint8)], torch.zeros(len(sizes), dtype=torch.int64)
    for place, prompt in prompts.items():
        try:
            planes.append(prompt.marks(sizes[place], side))
        except ValueError as error:
            raise ValueError(f"image {place}: {error}") from None
        rows[place] = len(planes) - 1
    return Marks(torch.stack(planes), rows)
