"""Saying which object is meant."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cosal_torch.io.folders import find_file
from cosal_torch.io.images import Size, Source
from cosal_torch.io.opening import as_encoded
from cosal_torch.io.painted import Paint, read_painted_classes
from cosal_torch.runtime.checks import check_labels

_GREATEST_SHARE = 1.5  # a detector's box may pass the edge a little


def _coordinates(name: str, values: Any, form: str, width: int) -> tuple[tuple[float, ...], ...]:
    try:
        rows = np.array(values.cpu() if isinstance(values, Tensor) else values, dtype=float)
    except (TypeError, ValueError):
        rows = np.full(1, math.nan)
    if rows.size and (rows.ndim != 2 or rows.shape[1] != width or not np.isfinite(rows).all()):
        raise ValueError(f"a prompt's {name} must be {form}, got {values!r}")
    return tuple(map(tuple, rows.tolist())) if rows.size else ()


def _boxes(name: str, values: Any, form: str) -> tuple[tuple[float, ...], ...]:
    boxes = _coordinates(name, values, form, 4)
    for box in boxes:
        if box[2] <= box[0] or box[3] <= box[1]:
            raise ValueError(f"a prompt's box is empty: it must be (x0, y0, x1, y1), got {box!r}")
    return boxes


@dataclass(frozen=True, kw_only=True, eq=False)
class Prompt:
    """What is known of one image, in pixels of the upright original. The fields may be combined, but for `absent`.

    Args:
        mask: an image of any kind, of the same size. It may be painted in any colours.
        box: `(x0, y0, x1, y1)` round the object.
        boxes: several of those.
        points: `(x, y)` on the object.
        negatives: `(x, y)` on something else.
        absent: the image does not hold the object.
        label: the name of the class that all this is about.
    """

    mask: Source | None = None
    box: Sequence[float] | None = None
    boxes: Sequence[Sequence[float]] = ()
    points: Sequence[Sequence[float]] = ()
    negatives: Sequence[Sequence[float]] = ()
    absent: bool = False
    label: str | None = None

    def __post_init__(self) -> None:
        if (encoded := as_encoded(self.mask)) is not None:  # a file object could be read only once
            object.__setattr__(
                self, "mask", encoded if isinstance(encoded, bytes) else find_file(Path(), os.fspath(encoded))
            )
        for name in "points", "negatives":
            given = getattr(self, name)
            object.__setattr__(self, name, _coordinates(name, () if given is None else given, "a list of (x, y)", 2))
        listed = () if self.boxes is None else self.boxes
        object.__setattr__(self, "boxes", _boxes("boxes", listed, "a list of (x0, y0, x1, y1)"))
        if self.box is not None:
            corners = self.box.tolist() if isinstance(self.box, Tensor) else self.box
            if not (boxes := _boxes("box", [corners], "(x0, y0, x1, y1)")):
                raise ValueError(f"a prompt's box is empty: it must be (x0, y0, x1, y1), got {self.box!r}")
            object.__setattr__(self, "box", boxes[0])
        if self.label is not None:
            check_labels([self.label])
        if not isinstance(self.absent, bool | np.bool_):
            raise ValueError(f"a prompt's absent must be true or false, got {self.absent!r}")
        if self.absent and self.is_positive:
            raise ValueError("a prompt says that the object is absent, and also marks it; keep one")
        if not (self.is_positive or self.negatives or self.absent):
            raise ValueError("a prompt is empty: it needs a mask, a box, a point, a negative or absent=True")

    @staticmethod
    def by_colour(mask: Source, labels: Mapping[str | int, str] | None = None) -> list["Prompt"]:
        """A labelled prompt for each colour of a painted mask, or each class number.

        `labels` names them, as in `{"red": "cup", "#0000ff": "saucer"}`. Without it, each is named after its colour.
        """
        known = {Paint.named(colour): label for colour, label in (labels or {}).items()}
        parts = _painted_classes(Prompt(mask=mask))
        if labels and (unnamed := [paint for paint in parts if not any(map(paint.matches, known))]):
            raise ValueError(f"the mask's colour {unnamed[0]} has no label; there are {', '.join(map(str, known))}")
        return [Prompt(mask=part, label=_label_for(paint, known)) for paint, part in parts.items()]

    @property
    def all_boxes(self) -> tuple[Sequence[float], ...]:
        return (*self.boxes,) if self.box is None else (self.box, *self.boxes)

    @property
    def is_positive(self) -> bool:
        """Whether it marks the object itself."""
        return self.mask is not None or bool(self.all_boxes or self.points)

    def check_fits(self, size: Size) -> None:
        height, width = size
        self._check_in_pixels(size)
        image = f"outside its image of {width}x{height} pixels"
        for x, y in (*self.points, *self.negatives):
            if not (0 <= x < width and 0 <= y < height):
                raise ValueError(f"the prompt's point ({x:g}, {y:g}) is {image}")
        for left, top, right, bottom in self.all_boxes:
            if min(left, top) <= -1 or right >= width + 1 or bottom >= height + 1 or left >= width or top >= height:
                raise ValueError(f"the prompt's box ({left:g}, {top:g}, {right:g}, {bottom:g}) reaches {image}")

    def _check_in_pixels(self, size: Size) -> None:
        fields = {
            "box": np.ravel(self.all_boxes),
            "points": np.ravel(self.points),
            "negatives": np.ravel(self.negatives),
        }
        for name, values in fields.items():
            is_corner_click = name != "box" and all(float(value).is_integer() for value in values)
            if len(values) and max(values) <= _GREATEST_SHARE < min(size) and min(values) > -1 and not is_corner_click:
                pixels = f"multiply x by {size[1]} and y by {size[0]}"
                raise ValueError(f"the prompt gives its {name} in shares of the image, 0 to 1, not in pixels: {pixels}")


class ShrunkPrompt(Prompt):
    """One whose `mask` is an (h, w) bool tensor that covers the whole image, at any size."""


PromptsByPlace = Mapping[int, Prompt | Sequence[Prompt]]


def _painted_classes(prompt: Prompt) -> dict[Paint, Tensor]:
    assert prompt.mask is not None
    if not (parts := read_painted_classes(prompt.mask)):
        raise ValueError("the prompt's mask is empty")
    return parts


def _label_for(paint: Paint, known: dict[Paint, str]) -> str:
    """A colour that is new joins the `known` ones, so that it has one name in every mask."""
    for other, label in known.items():
        if paint.matches(other):
            return label
    known[paint] = str(paint)
    return known[paint]


def labelled_by_colour[Key](prompts: Mapping[Key, Sequence[Prompt]]) -> Mapping[Key, Sequence[Prompt]]:
    """If a mask without a label has several colours, each colour of all such masks becomes a class."""
    painted = {
        one: _painted_classes(one) for one in chain(*prompts.values()) if one.mask is not None and one.label is None
    }
    if all(len(parts) == 1 for parts in painted.values()):
        return prompts
    known: dict[Paint, str] = {}

    def split(prompt: Prompt) -> list[Prompt]:
        if prompt not in painted:
            return [prompt]
        return [replace(prompt, mask=part, label=_label_for(paint, known)) for paint, part in painted[prompt].items()]

    return {key: [part for one in listed for part in split(one)] for key, listed in prompts.items()}


def labels_in(prompts: Iterable[Sequence[Prompt]]) -> tuple[str, ...]:
    """In the order in which they first appear."""
    return tuple(dict.fromkeys(one.label for one in chain(*prompts) if one.label is not None))


def has_positive(prompts: Iterable[Sequence[Prompt]]) -> bool:
    return any(one.is_positive for one in chain(*prompts))


def listed_prompts(given: object) -> tuple[Prompt, ...]:
    """One image's prompt, or its list of them."""
    listed = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(one, Prompt) for one in listed):
        raise TypeError("prompts must map each image to a prompt or a list of them, as in Prompt(box=...)")
    if not listed:
        raise ValueError("an image's list of prompts is empty; to say that it lacks the object, use absent")
    for denial in (one for one in listed if one.absent):
        if any(one.is_positive and denial.label in (None, one.label) for one in listed):
            raise ValueError(f"one prompt says that {denial.label or 'the object'} is absent, and another marks it")
    return listed


def check_classes(prompts: Iterable[Sequence[Prompt]]) -> None:
    """Of one group. Negatives and counter-examples need no label: they then hold for every class."""
    labels = labels_in(prompts := list(prompts))
    if not labels:
        return
    check_labels(labels)
    marked = {one.label for one in chain(*prompts) if one.is_positive}
    if None in marked:
        raise ValueError(f"a prompt marks an object without a label, while others have one, such as {labels[0]!r}")
    if unmarked := [label for label in labels if label not in marked]:
        raise ValueError(f"no prompt marks the class {unmarked[0]!r}: it needs a mask, a box or a point")


def checked_prompts(prompts: PromptsByPlace | None) -> Mapping[int, Sequence[Prompt]]:
    """One group's, each image's as a list."""
    if not prompts:
        return {}
    if not isinstance(prompts, Mapping):
        raise TypeError("prompts must map the places of images to prompts, as in {0: Prompt(box=...)}")
    listed: Mapping[int, Sequence[Prompt]] = {place: listed_prompts(given) for place, given in prompts.items()}
    listed = labelled_by_colour(listed) if labels_in(listed.values()) else listed
    check_classes(listed.values())
    return listed


def check_places(prompts: Iterable[object], count: int) -> None:
    for place in prompts:
        if not isinstance(place, Integral) or not 0 <= int(place) < count:
            raise ValueError(f"prompts are keyed by an image's place, from 0 to {count - 1}; got {place!r}")
