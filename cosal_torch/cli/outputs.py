"""The output folder. Each PNG records what it was made from, so the folder itself says what is left to do."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, PngImagePlugin
from torch import Tensor

from cosal_torch.cli.layout import Entry
from cosal_torch.io.files import begins_with, written_atomically
from cosal_torch.io.images import read_colour_profile

_TEXT_KEY = "cosal_torch"
_PNG_END = b"IEND\xaeB`\x82"


class Record(NamedTuple):
    """`stamp` digests the settings and the inputs; `row` is the image's part of the index."""

    stamp: str
    row: dict[str, str]


def fingerprint(entry: Entry) -> bytes:
    """Changes when the file does."""
    try:
        status = os.stat(entry.path)
    except OSError:  # reported when the file is read
        return b""
    return hashlib.sha256(repr((entry.name, entry.output, status.st_size, status.st_mtime_ns)).encode()).digest()[:16]


def stamp(settings: dict[str, Any], fingerprints: Iterable[bytes]) -> str:
    return hashlib.sha256(repr(sorted(settings.items())).encode() + b"".join(sorted(fingerprints))).hexdigest()[:32]


class OutputFolder(NamedTuple):
    root: Path

    def path(self, kind: str, entry: Entry) -> Path:
        return self.root / kind / entry.output

    def record(self, kind: str, entry: Entry) -> Record | None:
        """None if the output is missing or damaged. Raises `FileExistsError` for a picture that is not ours."""
        path = self.path(kind, entry)
        try:
            with path.open("rb") as file:
                text = Image.open(file).info.get(_TEXT_KEY)
                file.seek(-len(_PNG_END), os.SEEK_END)
                whole = file.read() == _PNG_END
        except OSError:
            return None
        if text is None:
            raise FileExistsError(f"{path} was not written by cosal, and would be overwritten; choose another folder")
        return Record(*json.loads(text)) if whole else None

    def write(self, kind: str, entry: Entry, pixels: Tensor, record: Record) -> None:
        """Save (H, W) or (C, H, W) uint8."""
        text = PngImagePlugin.PngInfo()
        text.add_text(_TEXT_KEY, json.dumps(record))
        image = Image.fromarray((pixels.movedim(0, 2) if pixels.ndim == 3 else pixels).contiguous().numpy())
        profile = read_colour_profile(entry.path) if pixels.ndim == 3 else None
        with written_atomically(self.path(kind, entry)) as file:
            image.save(file, "PNG", pnginfo=text, icc_profile=profile, compress_level=1, compress_type=zlib.Z_RLE)

    def discard(self, kind: str, entry: Entry) -> None:
        if self.record(kind, entry):
            self.path(kind, entry).unlink()

    def check_spares(self, kinds: Iterable[str], entries: Iterable[Entry]) -> None:
        """Refuse inputs that lie where outputs go."""
        folders = tuple(os.path.realpath(self.root / kind) + os.sep for kind in kinds)
        for entry in entries:
            if os.path.realpath(entry.path).startswith(folders):
                raise ValueError(f"the input {entry.path} lies where outputs would be written; choose another folder")

    def check_owns(self, name: str, opening: str) -> None:
        """Refuse to replace a text file that does not begin as ours do."""
        if (path := self.root / name).exists() and path.stat().st_size and not begins_with(path, opening):
            raise FileExistsError(f"{path} was not written by cosal; choose another folder")
