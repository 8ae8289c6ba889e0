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
from cosal_torch.io.images import Pixels, Size, Source, orientation, read_pixels
from cosal_torch.io.opening import FilePath, opened
from cosal_torch.io.profiles import to_srgb
from cosal_torch.runtime.checks import MAX_GROUP_SIZE, check_group_size
from cosal_torch.runtime.threads import map_in_threads, own_cores

Held = FilePath | Pixels
"""A source that no later change by the caller can reach unnoticed: a file, or our own copy of the pixels."""

_DRAFT_MARGIN = 4  # a large JPEG is decoded at a fraction of its size, but at least this many times the working size
_SIDEWAYS = (5, 6, 7, 8)


class ChangedImageError(ValueError):
    """A file is no longer the one that was analysed."""


def file_checksum(path: FilePath) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class Original(NamedTuple):
    """An image at its own size. `source` is an absolute path or the pixels, or None if neither was kept."""

    size: Size
    source: str | Pixels | None = None
    checksum: int = 0
    profile: bytes | None = None

    def read(self) -> Pixels:
        if self.source is None:
            raise ValueError("a loader keeps the originals only of files, and this needs the original")
        pixels = read_pixels(self.source)
        self._check_unchanged()
        return pixels

    def read_shrunk(self, side: int) -> Tensor:
        """The original at another working size."""
        assert self.source is not None
        image = read_shrunk(self.source, side)[0]
        self._check_unchanged()
        return image

    def _check_unchanged(self) -> None:
        if isinstance(self.source, str) and file_checksum(self.source) != self.checksum:
            raise ChangedImageError(f"{self.source} has changed since it was analysed; run it again")


def _shrink(pixels: Pixels, side: int) -> Tensor:
    return to_srgb(resize_images(pixels.flattened()[None], side)[0], pixels.profile)


def read_shrunk(source: Source | Pixels, side: int) -> tuple[Tensor, Original]:
    """-> the (3, side, side) uint8 working image in sRGB, and its original."""
    if not isinstance(source, str | os.PathLike):
        pixels = read_pixels(source)
        return _shrink(pixels, side), Original(pixels.size, pixels, profile=pixels.profile)
    with opened(source) as image:
        checksum, stored = file_checksum(source), (image.height, image.width)
        drafted = image.format in ("JPEG", "MPO") and image.draft(None, (_DRAFT_MARGIN * side,) * 2)
        pixels = read_pixels(image)
        size = pixels.size if not drafted else stored[::-1] if orientation(image) in _SIDEWAYS else stored
    return _shrink(pixels, side), Original(size, os.path.abspath(source), checksum, pixels.profile)


def read_all_shrunk(sources: Sequence[Held], side: int) -> tuple[Tensor, list[Original]]:
    """`read_shrunk` of each -> (N, 3, side, side) on the host, and the originals. Files are decoded in parallel."""
    shrunk, originals = torch.empty(len(sources), 3, side, side, dtype=torch.uint8), []
    threads = 0 if any(isinstance(source, Pixels) for source in sources) else own_cores()
    for index, (image, original) in enumerate(map_in_threads(partial(read_shrunk, side=side), sources, threads)):
        shrunk[index] = image
        originals.append(original)
    return shrunk, originals


def _hold(source: Source) -> Held:
    if isinstance(source, str | os.PathLike):
        return source
    pixels = read_pixels(source)
    is_shared = isinstance(source, np.ndarray | Tensor) and source.dtype in (np.uint8, torch.uint8)
    return Pixels(pixels.channels.clone()) if is_shared else pixels


def _check_is_sequence(images: Iterable[Source], advice: str) -> None:
    if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
        raise TypeError(f"images must be a sequence of images, not one image or folder; {advice}")


def hold_images(images: Iterable[Source]) -> list[Held]:
    """Each array is copied as it arrives, since a video reader may refill the same buffer."""
    _check_is_sequence(images, "pass a list, such as [image]")
    return list(map(_hold, images))


def hold_group(images: Iterable[Source], is_prompted: bool = False) -> list[Held]:
    """`hold_images` for a group, whose size is checked before anything is read."""
    _check_is_sequence(images, "pass a list of them. For folders use data.GroupFolder, and for one image saliency")
    if isinstance(images, Sized):
        check_group_size(len(images), is_prompted)
    held = hold_images(islice(images, MAX_GROUP_SIZE + 1))
    check_group_size(len(held), is_prompted)
    return held
