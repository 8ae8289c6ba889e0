"""Opening an image file, or saying why it cannot be used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from cosal_torch.runtime.checks import MAX_PIXELS, check_pixel_count
from cosal_torch.runtime.chunks import is_out_of_memory

FilePath = str | os.PathLike[str]

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL ")

READABLE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    *(".heic", ".heif", ".hif", ".ppm", ".pgm", ".pnm"),
)
_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".mrw", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
)
UNSUPPORTED_SUFFIXES = dict.fromkeys(_RAW_SUFFIXES, "a camera's raw format") | {
    ".jxl": "JPEG XL",
    ".jp2": "JPEG 2000",
    ".tga": "TGA",
    ".psd": "PSD",
    ".exr": "OpenEXR",
}


class UnreadableImageError(ValueError):
    """A file that is there, but cannot be used as an image."""

    def __init__(self, path: FilePath, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{os.fspath(self.path)}: {self.cause}"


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


def _formats_for(head: bytes) -> tuple[str, ...]:
    if head[8:12] not in _HEIF_BRANDS:
        return _FORMATS
    from pi_heif import register_heif_opener

    register_heif_opener()
    return "HEIF", "AVIF"


@contextmanager
def opened(path: FilePath) -> Iterator[Image.Image]:
    """Damage found while decoding becomes `UnreadableImageError`. Trouble with the disk or memory passes through."""
    with open(path, "rb") as file:
        # Most raw files are TIFFs inside, and would open as their small preview.
        if name := UNSUPPORTED_SUFFIXES.get(Path(path).suffix.lower()):
            raise UnreadableImageError(path, _unsupported(name))
        head = file.read(16)
        formats = _formats_for(head)
        try:
            with Image.open(file, formats=formats) as image:
                check_pixel_count(image.height, image.width)
                yield image
        except Image.DecompressionBombError:
            raise UnreadableImageError(path, f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
        except UnidentifiedImageError:
            raise UnreadableImageError(path, _why_unidentified(head)) from None
        except Exception as error:  # decoders report damage with many types
            if is_out_of_memory(error) or (isinstance(error, OSError) and error.errno):
                raise
            raise UnreadableImageError(path, str(error) or type(error).__name__) from error
