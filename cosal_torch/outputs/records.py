"""The record inside a picture, which says that cosal drew it, and of what. Before format 3 there were no ledgers."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from cosal_torch.outputs.ledger import FORMAT_VERSION, ImageFacts

TEXT_KEY = "cosal_torch"


class Record(NamedTuple):
    stamp: str = ""
    row: dict[str, str] = {}  # noqa: RUF012 - never changed
    name: str = ""
    checksum: int = 0
    version: int = 1
    root: str = ""
    """In format 2: the `path_digest` of the input, a file or a folder, in which the image was found."""
    objects: list[dict[str, Any]] | None = None
    """In format 2: its labels."""
    sought: str = ""
    """In format 2: the name of the saved object that was searched for."""


def record_text(facts: ImageFacts) -> str:
    fields = {"version": FORMAT_VERSION, "name": facts.name, "checksum": facts.checksum, "row": facts.row}
    return json.dumps(fields, separators=(",", ":"))


def read_record(path: Path) -> Record | None:
    """None if the picture has none, or cannot be opened."""
    try:
        with Image.open(path) as image:
            comments = [data for marker, data in getattr(image, "applist", ()) if marker == "COM"]
            ours = [data[len(TEXT_KEY) :] for data in comments if data.startswith(TEXT_KEY.encode())]
            fields = json.loads(ours[0] if ours else image.info[TEXT_KEY])
        if isinstance(fields, list):
            return Record(*fields)
        return Record(**{name: value for name, value in fields.items() if name in Record._fields})
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, AttributeError, Image.DecompressionBombError):
        return None  # as Pillow and json report damage
