"""Taking the metadata out of a JPEG or a PNG without touching its compressed pixels."""

import re
from collections.abc import Iterator

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or padding
_START_OF_SCAN, _END_OF_IMAGE, _COMMENT = 0xDA, 0xD9, 0xFE
_APPLICATION_SEGMENTS = range(0xE0, 0xF0)
_JFIF, _JFIF_HEADER = b"\xff\xe0\x00\x10", 12  # its thumbnail follows this many bytes
_COLOUR_SEGMENTS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_COLOUR_CHUNKS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP")
_CHUNK_OVERHEAD = 12  # bytes of length, name and checksum


def _bare_jpeg(jpeg: bytes) -> Iterator[bytes]:
    """It stops at the first image's end: phones append further images, and even videos, with tags of their own."""
    yield JPEG_START
    place, is_in_scan = len(JPEG_START), False
    while found := _MARKER.search(jpeg, place):
        start, marker = found.start(), jpeg[found.start() + 1]
        if is_in_scan:
            yield jpeg[place:start]
        if marker == _END_OF_IMAGE:
            break
        place, is_in_scan = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4]), marker == _START_OF_SCAN
        content = jpeg[start + 4 : place]
        if marker == _APPLICATION_SEGMENTS[0] and content.startswith(b"JFIF\0"):
            yield _JFIF + content[:_JFIF_HEADER].ljust(_JFIF_HEADER + 2, b"\0")
        elif marker in _COLOUR_SEGMENTS and content.startswith(_COLOUR_SEGMENTS[marker]):  # noqa: SIM114
            yield jpeg[start:place]
        elif marker not in _APPLICATION_SEGMENTS and marker != _COMMENT:
            yield jpeg[start:place]
    else:
        yield jpeg[place:] if is_in_scan else b""
    yield bytes([0xFF, _END_OF_IMAGE])


def _bare_png(png: bytes) -> Iterator[bytes]:
    yield PNG_START
    place, name = len(PNG_START), b""
    while place < len(png) and name != b"IEND":
        name, end = png[place + 4 : place + 8], place + _CHUNK_OVERHEAD + int.from_bytes(png[place : place + 4])
        if name in _PIXEL_CHUNKS or name in _COLOUR_CHUNKS:
            yield png[place:end]
        place = end


def without_metadata(content: bytes) -> bytes:
    """A JPEG or a PNG, with only its pixels and what says which colours they are."""
    return b"".join(_bare_jpeg(content) if content.startswith(JPEG_START) else _bare_png(content))
