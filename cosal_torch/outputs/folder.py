"""The output folder: a tree of pictures for each kind, which only one job may write at a time."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from PIL import Image, PngImagePlugin
from torch import Tensor

from cosal_torch.io.files import written_atomically
from cosal_torch.io.profiles import profile_mode
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import TEXT_KEY, Record, is_own_picture, read_record, with_jpeg_record
from cosal_torch.registry import PICTURES

PHOTOS = "images"
"""The kind that holds copies of the inputs, under the name that YOLO's trainers look for."""

THUMBNAILS = "thumbnails"

_KIND_NAMES = re.compile("|".join([*PICTURES, "crops", THUMBNAILS, PHOTOS, r"object-\d+"]))
_LOCK = ".cosal.lock"


def is_kind(name: str) -> bool:
    return _KIND_NAMES.fullmatch(name) is not None


class OutputFolder(NamedTuple):
    root: Path

    def path(self, kind: str, entry: Entry) -> Path:
        """A JPEG is copied as it is, since a PNG of it would be ten times larger."""
        path = self.root / kind / entry.output
        return path.with_suffix(".jpg") if kind == PHOTOS and entry.path.lower().endswith((".jpg", ".jpeg")) else path

    def record(self, kind: str, entry: Entry, *, if_whole: bool = False) -> Record | None:
        return read_record(self.path(kind, entry), if_whole=if_whole)

    def write(self, kind: str, entry: Entry, pixels: Tensor, record: Record, profile: bytes | None = None) -> None:
        """Save (H, W) or (C, H, W) uint8. `profile` is that of any colours."""
        text = PngImagePlugin.PngInfo()
        text.add_text(TEXT_KEY, record.as_text())
        image = Image.fromarray((pixels.movedim(0, 2) if pixels.ndim == 3 else pixels).contiguous().cpu().numpy())
        profile = profile if pixels.ndim == 3 and profile_mode(profile) == "RGB" else None
        with written_atomically(self.path(kind, entry)) as file:
            if self.path(kind, entry).suffix == ".jpg":
                image.save(buffer := BytesIO(), "JPEG", quality=95, icc_profile=profile)
                file.write(with_jpeg_record(buffer.getvalue(), record))
            else:
                image.save(file, "PNG", pnginfo=text, icc_profile=profile, compress_level=1, compress_type=zlib.Z_RLE)

    def copy_jpeg(self, entry: Entry, record: Record) -> bool:
        """False if the input is no JPEG after all."""
        if self.path(PHOTOS, entry).suffix != ".jpg" or not (data := Path(entry.path).read_bytes()).startswith(
            b"\xff\xd8"
        ):
            return False
        with written_atomically(self.path(PHOTOS, entry)) as file:
            file.write(with_jpeg_record(data, record))
        return True

    def discard(self, kind: str, entry: Entry) -> None:
        if is_own_picture(self.path(kind, entry)):
            self.path(kind, entry).unlink()

    def pictures(self) -> Iterator[Path]:
        """Every file that may be a picture of ours."""
        kinds = [path for path in self.root.iterdir() if is_kind(path.name)] if self.root.is_dir() else []
        for kind in kinds:
            for folder, _, names in os.walk(kind):
                yield from (Path(folder, name) for name in names if name.endswith((".png", ".jpg")))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however that happens."""
        from filelock import FileLock, Timeout

        if self.root.is_file():
            raise FileExistsError(f"{self.root} is a file, and the outputs need a folder")
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise FileExistsError(
                f"another job is writing to {self.root}; wait for it, or use another folder"
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file, and filelock removes it there itself
                (self.root / _LOCK).unlink()
            lock.release()
