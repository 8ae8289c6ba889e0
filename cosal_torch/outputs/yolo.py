"""YOLO's segmentation format: `data.yaml`, and for each picture in `images/` a file of polygons in `labels/`."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cosal_torch.io.files import written_atomically
from cosal_torch.outputs.annotations import Labels
from cosal_torch.outputs.folder import PHOTOS, OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.ownership import check_owns_file
from cosal_torch.outputs.records import ForeignFileError, Record, is_own_picture

KINDS = (PHOTOS,)
_NAME = "data.yaml"
_OPENING = "# Model-labelled by cosal."


def _label_path(outputs: OutputFolder, entry: Entry) -> Path:
    return (outputs.root / "labels" / entry.output).with_suffix(".txt")


def check(outputs: OutputFolder, entries: Iterable[Entry]) -> None:
    """A label file cannot hold a record, so it is ours if the data file is."""
    check_owns_file(outputs.root / _NAME, _OPENING)
    if not (outputs.root / _NAME).exists():
        for entry in entries:
            if _label_path(outputs, entry).exists() and not is_own_picture(outputs.path(PHOTOS, entry)):
                raise ForeignFileError(_label_path(outputs, entry))


def _lines(number: int, record: Record) -> str:
    size = np.array([int(record.row["width"]), int(record.row["height"])])
    polygons = ((np.reshape(one["polygon"], (-1, 2)) / size).clip(0, 1).ravel() for one in record.objects or ())
    return "".join(f"{number} {' '.join(f'{share:.6f}' for share in polygon)}\n" for polygon in polygons)


def _earlier_classes(outputs: OutputFolder) -> list[str]:
    path = outputs.root / _NAME
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    return [json.loads(name) for name in re.findall(r'^  \d+: (".*")$', text, re.MULTILINE)]


def write(labels: Labels) -> None:
    """A class keeps its number when others come or go, since the labels of removed inputs stay."""
    outputs = labels.outputs
    numbers = {name: number for number, name in enumerate(dict.fromkeys(_earlier_classes(outputs) + labels.classes))}
    with written_atomically(outputs.root / _NAME, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{_OPENING}\ntrain: {PHOTOS}\nval: {PHOTOS}\nnc: {len(numbers)}\nnames:\n")
        file.writelines(f"  {number}: {json.dumps(name, ensure_ascii=False)}\n" for name, number in numbers.items())
    for place, entry, record in labels.images():
        path, text = _label_path(outputs, entry), _lines(numbers[labels.classes[place]], record).encode()
        if not path.is_file() or path.read_bytes() != text:
            with written_atomically(path) as file:
                file.write(text)
