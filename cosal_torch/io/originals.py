"""Images at the working size, and the way back to the originals that they were made from."""

import os
import zlib
from collections.abc import Iterable, Sequence, Sized
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.io.depth import has_deep_samples
from cosal_torch.io.images import Pixels, Size, Source, orientation, read_pixels
from cosal_torch.io.opening import Encoded, as_encoded, open_binary, opened
from cosal_torch.io.profiles import to_srgb
from cosal_torch.runtime.checks import MAX_GROUP_SIZE, check_group_size
from cosal_torch.runtime.threads import map_in_threads, own_cores

Held = Encoded | Pixels
"""A source that no later change by the caller can reach unnoticed: a file, or our own copy of its bytes or pixels."""

_DRAFT_MARGIN = 4  # a large JPEG is decoded at a fraction of its size, but at least this many times the working size
_LEAST_DRAFT = 512  # so that the same decoding serves a refiner and thumbnails too
_TURNED, _SIDEWAYS = range(2, 9), range(5, 9)  # EXIF orientations
_PLAIN_MODES = ("RGB", "L", "P", "1")


class ChangedImageError(ValueError):
    """A file is no longer the one that was analysed."""


def file_checksum(source: Encoded) -> int:
    checksum = 0
    with open_binary(source) as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def file_length(source: Encoded) -> int:
    return len(source) if isinstance(source, bytes) else os.stat(source).st_size


class Original(NamedTuple):
    """An image at its own size. `source` is an absolute path, a file's bytes or the pixels, if any was kept."""

    size: Size
    source: str | bytes | Pixels | None = None
    checksum: int = 0
    profile: bytes | None = None
    length: int = 0
    """Of its file, in bytes."""
    channels: int = 3
    draft_side: int = _LEAST_DRAFT
    """The least side at which its file was decoded for the analysis."""
    plain_format: str = ""
    """Its file's format, if any loader reads that to the same pixels: they are upright, opaque and of 8 bits."""

    @staticmethod
    def of(pixels: Pixels) -> "Original":
        return Original(pixels.size, pixels, profile=pixels.profile, channels=len(pixels.channels))

    def read(self) -> Pixels:
        if self.source is None:
            raise ValueError("a loader keeps the originals only of files, and this needs the original")
        pixels = read_pixels(self.source)
        self._check_unchanged()
        return pixels

    def read_bytes(self) -> bytes:
        assert isinstance(self.source, str | bytes)
        with open_binary(self.source) as file:
            content = file.read()
        self._check_unchanged(content)
        return content

    def read_shrunk(self, side: int | Size) -> Tensor:
        """The original at another working size, or of that shape."""
        assert self.source is not None
        pixels, _ = read_draft(self.source, self.draft_side)
        self._check_unchanged()
        return shrink(pixels, side)

    def _check_unchanged(self, content: bytes | None = None) -> None:
        if isinstance(self.source, str) and file_checksum(content or self.source) != self.checksum:
            raise ChangedImageError(f"{self.source} has changed since it was analysed; run it again")


def shrink(pixels: Pixels, side: int | Size) -> Tensor:
    """-> (3, side, side) uint8 in sRGB, or of that shape."""
    return to_srgb(resize_images(pixels.flattened()[None], side)[0], pixels.profile)


def draft_side_for(working_side: int) -> int:
    return max(_LEAST_DRAFT, _DRAFT_MARGIN * working_side)


def read_draft(source: Source | Pixels, least_side: int) -> tuple[Pixels, Original]:
    """Decode a large JPEG at a fraction of its size, and anything else whole."""
    if (encoded := None if isinstance(source, Pixels) else as_encoded(source)) is None:
        pixels = read_pixels(source)
        return pixels, Original.of(pixels)
    with opened(encoded) as image:
        checksum, length, stored = file_checksum(encoded), file_length(encoded), (image.height, image.width)
        is_plain = image.mode in _PLAIN_MODES and not (image.has_transparency_data or has_deep_samples(image))
        file_format = "JPEG" if image.format == "MPO" else image.format or ""
        is_drafted = file_format == "JPEG" and image.draft(None, (least_side, least_side))
        pixels, turn = read_pixels(image), orientation(image)
    size = pixels.size if not is_drafted else stored[::-1] if turn in _SIDEWAYS else stored
    kept = encoded if isinstance(encoded, bytes) else os.path.abspath(encoded)
    plain_format = file_format if is_plain and turn not in _TURNED else ""
    return pixels, Original(
        size, kept, checksum, pixels.profile, length, len(pixels.channels), least_side, plain_format
    )


def read_shrunk(source: Source | Pixels, side: int) -> tuple[Tensor, Original]:
    """-> the (3, side, side) uint8 working image in sRGB, and its original."""
    pixels, original = read_draft(source, draft_side_for(side))
    return shrink(pixels, side), original


def stated_size(source: Encoded) -> Size:
    """The upright size by the file's header. A PNG may yet say, after its pixels, that it is turned."""
    with opened(source) as image:
        is_sideways = (image.format != "PNG" or "exif" in image.info) and orientation(image) in _SIDEWAYS
        return (image.width, image.height) if is_sideways and image.format != "TIFF" else (image.height, image.width)


def read_all_shrunk(sources: Sequence[Held], side: int) -> tuple[Tensor, list[Original]]:
    """`read_shrunk` of each -> (N, 3, side, side) on the host, and the originals. Files are decoded in parallel."""
    shrunk, originals = torch.empty(len(sources), 3, side, side, dtype=torch.uint8), []
    threads = 0 if any(isinstance(source, Pixels) for source in sources) else own_cores()
    for index, (image, original) in enumerate(map_in_threads(partial(read_shrunk, side=side), sources, threads)):
        shrunk[index] = image
        originals.append(original)
    return shrunk, originals


def _hold(source: Source) -> Held:
    if (encoded := as_encoded(source)) is not None:
        return encoded
    pixels = read_pixels(source)
    is_shared = isinstance(source, np.ndarray | Tensor) and source.dtype in (np.uint8, torch.uint8)
    return Pixels(pixels.channels.clone()) if is_shared else pixels


def _check_is_sequence(images: Iterable[Source], advice: str) -> None:
    is_one = isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)
    if is_one or hasattr(images, "read") or getattr(images, "ndim", 4) < 4:
        raise TypeError(f"images must be a sequence of images, not one image or folder; {advice}")


def hold_images(images: Iterable[Source]) -> list[Held]:
    """Each array is copied as it arrives, since a video reader may refill the same buffer."""
    _check_is_sequence(images, "pass a list, such as [image]")
    return list(map(_hold, images))


def hold_group(images: Iterable[Source], least: int = 2) -> list[Held]:
    """`hold_images` for a group of at least so many, whose size is checked before anything is read."""
    _check_is_sequence(images, "pass a list of them, such as [photo]. For folders use data.GroupFolder")
    if isinstance(images, Sized):
        check_group_size(len(images), least)
    held = hold_images(islice(images, MAX_GROUP_SIZE + 1))
    check_group_size(len(held), least)
    return held
