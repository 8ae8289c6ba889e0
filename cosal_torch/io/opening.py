"""Opening an image file, or saying why it cannot be used."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, IOBase, TextIOBase
from pathlib import Path
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from cosal_torch.runtime.checks import MAX_PIXELS, check_pixel_count
from cosal_torch.runtime.chunks import is_out_of_memory

FilePath = str | os.PathLike[str]
Encoded = FilePath | bytes
"""An image file: its path, or its content."""

_HEAD_BYTES = 32
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_CANON_RAW_MARK, _SUBFILE_TYPE, _SUB_IMAGES = b"CR\x02", 254, 330
_RAW = "a camera's raw format"

READABLE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    *(".heic", ".heif", ".hif", ".ppm", ".pgm", ".pnm"),
)
_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".mrw", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
)
UNSUPPORTED_SUFFIXES = dict.fromkeys(_RAW_SUFFIXES, _RAW) | {
    ".jxl": "JPEG XL",
    ".jp2": "JPEG 2000",
    ".tga": "TGA",
    ".psd": "PSD",
    ".exr": "OpenEXR",
}


class UnreadableImageError(ValueError):
    """A file that is there, but cannot be used as an image."""

    def __init__(self, source: Encoded, cause: str) -> None:
        self.path, self.cause = f"an image of {len(source):,} bytes" if isinstance(source, bytes) else source, cause
        super().__init__(self.path, cause)

    def __str__(self) -> str:
        return f"{os.fspath(self.path)}: {self.cause}"


class MissingDecoderError(UnreadableImageError):
    """The file may be sound, but what would read it is not installed."""


def silence_size_warning() -> None:
    """For our own processes. Pillow's warning is stricter than our limit."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def _unsupported(name: str) -> str:
    return f"{name} is unsupported; export it as JPEG, PNG or TIFF"


def _why_unidentified(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.startswith(_JPEG_XL_SIGNATURES):
        return _unsupported("JPEG XL")
    if head.startswith(_TIFF_SIGNATURES):
        return "it is a damaged TIFF, or one with unsupported samples, such as float, signed or 32-bit colour"
    return f"it is damaged, or in none of the formats {', '.join(_FORMATS)}, HEIF"


def _formats_for(source: Encoded, head: bytes) -> tuple[str, ...]:
    if head[8:12] not in _HEIF_BRANDS:
        return _FORMATS
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        if b"avif" in head:
            return ("AVIF",)
        raise MissingDecoderError(source, 'HEIC needs an extra: in the checkout, run pip install ".[heic]"') from None
    register_heif_opener()
    return "HEIF", "AVIF"


def _check_suffix(path: FilePath) -> None:
    if name := UNSUPPORTED_SUFFIXES.get(Path(path).suffix.lower()):
        raise UnreadableImageError(path, _unsupported(name))


def _check_is_no_preview(image: Image.Image, head: bytes) -> None:
    """Most raw files are TIFFs inside, and would open as their small preview."""
    tags = getattr(image, "tag_v2", {})
    if (tags.get(_SUBFILE_TYPE, 0) & 1 and _SUB_IMAGES in tags) or (tags and head[8:11] == _CANON_RAW_MARK):
        raise ValueError(_unsupported(_RAW))


def as_encoded(source: object) -> Encoded | None:
    """A path with `~` expanded, or all the bytes of a buffer or file object. None for anything else."""
    if isinstance(source, str | os.PathLike):
        return (
            os.path.expanduser(source) if os.fspath(source).startswith("~") and not os.path.exists(source) else source
        )
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not callable(read := getattr(source, "read", None)):
        return None
    if isinstance(source, TextIOBase):
        raise TypeError('an image\'s file object must be binary: open it with "rb"')
    if isinstance(name := getattr(source, "name", None), str):
        _check_suffix(name)
    if isinstance(source, IOBase) and source.seekable():
        source.seek(0)  # as Pillow does, so that a buffer which was just written can be read
    return bytes(read())


def open_binary(source: Encoded) -> BinaryIO:
    return BytesIO(source) if isinstance(source, bytes) else open(source, "rb")


@contextmanager
def opened(source: Encoded) -> Iterator[Image.Image]:
    """Damage found while decoding becomes `UnreadableImageError`. Trouble with the disk or memory passes through."""
    with open_binary(source) as file:
        if not isinstance(source, bytes):
            _check_suffix(source)
        head = file.read(_HEAD_BYTES)
        formats = _formats_for(source, head)
        try:
            with Image.open(file, formats=formats) as image:
                check_pixel_count(image.height, image.width)
                _check_is_no_preview(image, head)
                yield image
        except Image.DecompressionBombError:
            raise UnreadableImageError(source, f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
        except UnidentifiedImageError:
            raise UnreadableImageError(source, _why_unidentified(head)) from None
        except Exception as error:  # decoders report damage with many types
            if is_out_of_memory(error) or (isinstance(error, OSError) and error.errno):
                raise
            raise UnreadableImageError(source, str(error) or type(error).__name__) from error
