"""The record in each picture of what it was made from. The folder itself thus says what is left to do."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

TEXT_KEY = "cosal_torch"
FORMAT_VERSION = 2

_JPEG_START, _JPEG_COMMENT = b"\xff\xd8", b"\xff\xfe"
_PNG_END = b"IEND\xaeB`\x82"


class Record(NamedTuple):
    """Paths are held only as digests, since pictures get passed on."""

    stamp: str
    """A digest of the settings, and of every file that bears on the picture."""
    row: dict[str, str]
    """The image's part of the index."""
    own_stamp: str = ""
    """The same digest, of the image's own file alone."""
    name: str = ""
    root: str = ""
    checksum: int = 0
    """Of the input file's bytes."""
    objects: list[dict[str, Any]] | None = None
    """For training labels."""
    sought: str = ""
    """The name of the saved object that was searched for, if one was."""
    version: int = FORMAT_VERSION

    def as_text(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @staticmethod
    def from_text(text: str) -> "Record":
        fields = json.loads(text)
        if isinstance(fields, list):
            return Record(*fields, version=1)  # type: ignore[misc]
        return Record(**{name: value for name, value in fields.items() if name in Record._fields})


class ForeignFileError(FileExistsError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was not written by cosal, and would be overwritten; choose another folder")


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def path_digest(path: str | os.PathLike[str]) -> str:
    return digest(os.fsencode(os.path.realpath(path)))[:16]


def fingerprint(path: str | os.PathLike[str], *context: object) -> bytes:
    """Changes when the file does. It is empty if the file cannot be reached, which reading it will report."""
    try:
        status = os.stat(path)
    except OSError:
        return b""
    return hashlib.sha256(repr((*context, status.st_size, status.st_mtime_ns)).encode()).digest()[:16]


def stamp(settings: dict[str, Any], fingerprints: Iterable[bytes]) -> str:
    return digest(repr(sorted(settings.items())).encode(), *sorted(fingerprints))


def with_jpeg_record(jpeg: bytes, record: Record) -> bytes:
    """The same JPEG with a comment after its leading application segments, which readers expect to come first."""
    text, place = f"{TEXT_KEY}{record.as_text()}".encode(), len(_JPEG_START)
    while jpeg[place : place + 1] == b"\xff" and jpeg[place + 1] >> 4 == 0xE:
        place += 2 + int.from_bytes(jpeg[place + 2 : place + 4])
    return jpeg[:place] + _JPEG_COMMENT + (len(text) + 2).to_bytes(2) + text + jpeg[place:]


def _text_of(image: Image.Image) -> str | None:
    comments = [data for marker, data in getattr(image, "applist", ()) if marker == "COM"]
    ours = [data.decode()[len(TEXT_KEY) :] for data in comments if data.startswith(TEXT_KEY.encode())]
    return ours[0] if ours else image.info.get(TEXT_KEY)


def read_record(path: Path, *, if_whole: bool = False) -> Record | None:
    """None if the picture is missing or damaged. `if_whole` reads it all, to check every checksum in it."""
    try:
        with path.open("rb") as file:
            image = Image.open(file)
            text = _text_of(image)
            if text is not None and if_whole:
                image.verify() if image.format == "PNG" else image.load()
                file.seek(-len(_PNG_END), os.SEEK_END)
                if image.format == "PNG" and file.read() != _PNG_END:
                    return None
        if text is not None:
            return Record.from_text(text)
    except (OSError, SyntaxError, ValueError, TypeError, IndexError):  # as Pillow and json report damage
        return None
    except Image.DecompressionBombError:
        pass
    raise ForeignFileError(path)


def is_own_picture(path: Path) -> bool:
    try:
        return read_record(path) is not None
    except ForeignFileError:
        return False
