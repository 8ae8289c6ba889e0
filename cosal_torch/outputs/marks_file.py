"""`marks.json`, in which `cosal label` keeps what a person has said."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cosal_torch.io.files import written_atomically
from cosal_torch.outputs.marks import Approval, Label, Mark, Marked, Marks, Photo, Tool
from cosal_torch.runtime.checks import check_choice, check_labels, check_number

NAME = "marks.json"
FORMAT_VERSION = 1
APPROVED = "approved"
"""The folder beside it that holds the approved masks."""

_FORMAT = "cosal marks"
_APPROVED_PATH = re.compile(rf"{APPROVED}/[0-9a-f]+\.npz")
_POSITION_COUNTS = {Tool.POINT: 1, Tool.NEGATIVE: 1, Tool.BOX: 2, Tool.ABSENT: 0}


def _label_from(given: Any) -> Label:
    if given is not None:
        check_labels([given])
    return given


def mark_from(fields: Mapping[str, Any], photo: Photo) -> Mark:
    """Only a stroke may stray beyond its photo, and not far."""
    check_choice("a mark's tool", fields.get("tool"), list(Tool))
    try:
        at = tuple((x, y) for x, y in fields.get("at", ()))
    except (TypeError, ValueError):
        raise ValueError(f"a mark's positions must be a list of [x, y], got {fields['at']!r}") from None
    mark = Mark(Tool(fields["tool"]), at, _label_from(fields.get("label")), fields.get("radius", 0))
    if len(at) != _POSITION_COUNTS.get(mark.tool, max(1, len(at))):
        raise ValueError(f"a mark of the tool {mark.tool} cannot have {len(at)} positions")
    height, width = photo.size
    margin = max(height, width) if mark.is_stroke else 0
    check_number("a mark's radius", mark.radius, 0, margin)
    for x, y in at:
        check_number("a mark's x", x, -margin, width - 1 + margin, whole=True)
        check_number("a mark's y", y, -margin, height - 1 + margin, whole=True)
    return mark


def mark_fields(mark: Mark) -> dict[str, Any]:
    return {name: value for name, value in mark._asdict().items() if value}


def _marked_from(fields: Mapping[str, Any], folder: Path) -> Marked:
    photo = Photo((fields["height"], fields["width"]), fields["length"], fields["checksum"], fields["modified"])
    approval = None
    if approved := fields.get("approved"):
        if not _APPROVED_PATH.fullmatch(approved["mask"]):
            raise ValueError(f"an approved mask must be in {APPROVED}/, got {approved['mask']!r}")
        approval = Approval(folder / approved["mask"], tuple(map(_label_from, approved["labels"])))
    return Marked(photo, tuple(mark_from(one, photo) for one in fields["marks"]), approval)


def _line_of(name: str, marked: Marked) -> str:
    (height, width), length, checksum, modified = marked.photo
    fields = {"file": name, "width": width, "height": height, "length": length, "checksum": checksum}
    fields |= {"modified": modified, "marks": list(map(mark_fields, marked.marks))}
    if approval := marked.approval:
        fields["approved"] = {"mask": f"{APPROVED}/{approval.path.name}", "labels": approval.labels}
    return json.dumps(fields)


def holds_marks(path: Path) -> bool:
    """A file of this name that is empty or not JSON may be a damaged one of ours, which must not be passed over."""
    if not path.is_file():
        return False
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        return path.name == NAME
    return isinstance(stored, dict) and stored.get("format") == _FORMAT


def read_marks(path: Path) -> Marks:
    """They are all set aside until they are matched to inputs. There are none if the file is not one of ours."""
    if not holds_marks(path):
        return Marks()
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored["version"]) <= FORMAT_VERSION:
            for names in stored["classes"].values():
                check_labels(names)
            classes = {group: tuple(names) for group, names in stored["classes"].items()}
            return Marks({}, classes, [(one["file"], _marked_from(one, path.parent)) for one in stored["images"]])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged ({cause}); mend it, or move it away to start afresh") from None
    raise ValueError(
        f"{path} has format version {version}, and this release reads {FORMAT_VERSION}: upgrade cosal_torch"
    )


def write_durably(path: Path, content: bytes) -> None:
    """Unlike an output, a person's work cannot be made again, so it must outlast a power cut too."""
    with written_atomically(path) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


class MarksWriter:
    """Writes the file whole each time, an image to a line. Only the lines that have changed are encoded again."""

    def __init__(self, path: Path) -> None:
        self.path, self._lines = path, dict[str, tuple[Marked, str]]()

    def _line(self, name: str, marked: Marked) -> str:
        if name not in self._lines or self._lines[name][0] is not marked:
            self._lines[name] = marked, _line_of(name, marked)
        return self._lines[name][1]

    def write(self, marks: Marks) -> None:
        head = json.dumps({"format": _FORMAT, "version": FORMAT_VERSION, "classes": marks.classes}).removesuffix("}")
        lines = ",\n".join(self._line(*one) for one in (*marks.images.items(), *marks.set_aside))
        write_durably(self.path, f'{head}, "images": [\n{lines}\n]}}\n'.encode())
