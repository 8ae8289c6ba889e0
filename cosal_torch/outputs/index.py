"""`index.csv`: a row for each image."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import torch
from torch import Tensor

from cosal_torch.finishing.classes import ClassMaps
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Size

NAME = "index.csv"
FIRST_COLUMNS = ("group", "file", "status", "presence", "box")
MASK_COLUMNS = ("width", "height", "area", "confidence")
APPROVED = "approved"

_SEPARATOR = "\0"  # which no file name can hold
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

Row = dict[str, str]


def numbers(values: Iterable[float]) -> str:
    return " ".join(str(round(value)) for value in values)


def mask_extents(masks: Tensor) -> Tensor:
    """(T, s, s) bool -> (T, 5), as shares of each image: the xyxy edges of its mask, then its area."""
    boxes, side = mask_boxes(masks), masks.shape[2]
    areas = masks.view(torch.uint8).sum((1, 2), dtype=torch.int32)
    return torch.cat([boxes[:, :2] / side, (boxes[:, 2:] + 1) / side, areas[:, None] / side**2], 1)


def extent_row(extent: Sequence[float], size: Size) -> Row:
    """The box and area come from the working mask, so they cost no full-size work, and are the same in every job."""
    (left, top, right, bottom, area), (height, width) = extent, size
    left, top = min(round(left * width), width - 1), min(round(top * height), height - 1)
    box = numbers([left, top, max(left, right * width - 1), max(top, bottom * height - 1)])
    return {
        "box": box if area else "",
        "width": str(width),
        "height": str(height),
        "area": numbers([area * width * height]),
    }


def mask_row(extent: Sequence[float], size: Size, presence: float, confidence: float) -> Row:
    return {"presence": f"{presence:.3f}", "confidence": f"{confidence:.3f}", **extent_row(extent, size)}


def class_columns(labels: Iterable[str]) -> list[str]:
    columns = [f"presence-{label}" for label in dict.fromkeys(labels)]
    return ["class", *columns] if columns else []


def class_row(classes: ClassMaps | None) -> Row:
    """Of one image: the class that it holds most surely, if any, and its presence of each."""
    if classes is None:
        return {}
    presence = classes.presence[0].tolist()
    surest = classes.labels[presence.index(max(presence))] if max(presence) > 0.5 else ""
    return dict(zip(class_columns(classes.labels), [surest, *(f"{one:.3f}" for one in presence)]))


def holds_object(row: Row) -> bool:
    return float(row.get("presence") or 0) > 0.5


def is_approved(row: Row) -> bool:
    return bool(row.get(APPROVED))


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


class Index:
    """A job may have a million rows, so each is held as one string."""

    def __init__(self, more_columns: Sequence[str] = ()) -> None:
        self.columns, self._lines = (*FIRST_COLUMNS, *more_columns), list[str]()

    def add(self, row: Row) -> None:
        self._lines.append(_SEPARATOR.join([row.get(name, "") for name in self.columns]))

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, place: int) -> Row:
        return dict(zip(self.columns, self._lines[place].split(_SEPARATOR)))

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def write(self, file: IO[str]) -> None:
        writer = csv.writer(file)
        writer.writerow(self.columns)
        writer.writerows(map(as_text, line.split(_SEPARATOR)) for line in self._lines)
