"""`annotations.json`, in COCO's format. It is written an image at a time, so memory stays flat."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO, Any

from cosal_torch.io.files import written_atomically
from cosal_torch.outputs.annotations import Labels
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.ownership import check_owns_file

KINDS: tuple[str, ...] = ()
_NAME = "annotations.json"
_OPENING = '{"info": {"description": "Model-labelled by cosal"}'


def check(outputs: OutputFolder, entries: Iterable[Entry]) -> None:
    check_owns_file(outputs.root / _NAME, _OPENING)


def _images(labels: Labels) -> Iterator[dict[str, Any]]:
    for number, (_, entry, record) in enumerate(labels.images(), 1):
        yield {
            "id": number,
            "file_name": entry.name,
            "width": int(record.row["width"]),
            "height": int(record.row["height"]),
        }


def _annotations(labels: Labels) -> Iterator[dict[str, Any]]:
    ids = count(1)
    for number, (place, _, record) in enumerate(labels.images(), 1):
        size = [int(record.row["height"]), int(record.row["width"])]
        for one in record.objects or ():
            yield {
                "id": next(ids),
                "image_id": number,
                "category_id": place + 1,
                "segmentation": {"size": size, "counts": one["counts"]},
                "iscrowd": 0,
                **{name: one[name] for name in ("bbox", "area", "score")},
            }


def _write_list(file: IO[str], name: str, items: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{name}": [')
    for place, item in enumerate(items):
        file.write((",\n" if place else "\n") + json.dumps(item))
    file.write("]")


def write(labels: Labels) -> None:
    with written_atomically(labels.outputs.root / _NAME, "w", encoding="ascii") as file:
        file.write(_OPENING)
        _write_list(file, "licenses", [])
        _write_list(file, "categories", ({"id": place, "name": name} for place, name in enumerate(labels.classes, 1)))
        _write_list(file, "images", _images(labels))
        _write_list(file, "annotations", _annotations(labels))
        file.write("}\n")
