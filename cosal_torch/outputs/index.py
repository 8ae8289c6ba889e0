"""`index.csv`: a row for each image."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.files import written_atomically
from cosal_torch.io.images import Size

NAME = "index.csv"
FIRST_COLUMNS = ("group", "file", "status", "presence", "box")
MASK_COLUMNS = ("width", "height", "area", "confidence")

_OTHER_COLUMNS = re.compile("|".join([*MASK_COLUMNS, "focus", "object", r"presence-\d+"]))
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


def mask_rows(extents: Tensor, sizes: Sequence[Size], presence: Tensor, confidence: Tensor) -> list[Row]:
    return [
        {"presence": f"{present:.3f}", "confidence": f"{confident:.3f}", **extent_row(extent, size)}
        for extent, size, present, confident in zip(extents.tolist(), sizes, presence.tolist(), confidence.tolist())
    ]


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def write_index(folder: Path, rows: Iterable[Row], more_columns: Sequence[str]) -> None:
    with written_atomically(folder / NAME, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, [*FIRST_COLUMNS, *more_columns], extrasaction="ignore")
        writer.writeheader()
        writer.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)


def read_index(folder: Path) -> Iterator[list[str]]:
    """The header and the rows, if there is an index. A spreadsheet may have saved it with another separator."""
    if (folder / NAME).is_file():
        with open(folder / NAME, encoding="utf-8-sig", errors="replace", newline="") as file:
            separator = next((mark for mark in file.readline() if mark in ",;\t"), ",")
            file.seek(0)
            yield from csv.reader((line.replace("\0", "") for line in file), delimiter=separator)


def is_own_header(header: Sequence[str]) -> bool:
    return tuple(header[: len(FIRST_COLUMNS)]) == FIRST_COLUMNS


def added_columns(header: Sequence[str]) -> list[str]:
    """Those that someone has put into an index of ours."""
    return [name for name in header[len(FIRST_COLUMNS) :] if name and not _OTHER_COLUMNS.fullmatch(name)]
