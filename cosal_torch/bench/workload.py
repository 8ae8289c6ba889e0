"""What `cosal bench` times on: a sample of the user's photos, or synthetic scenes."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from cosal_torch.bench.scenes import scenes
from cosal_torch.io.images import Size, read_image
from cosal_torch.io.originals import read_shrunk
from cosal_torch.jobs.inputs import find_groups, held_inputs

Photo = str | Tensor
"""A file, or (3, H, W) uint8."""

_SCENE_SIZE = (200, 200)
_LARGEST_SCENE = 640  # larger ones are enlarged from this side
_DISTINCT_PHOTOS, _DISTINCT_PIXELS = 64, 50_000_000  # the most that are held as tensors
_JPEG_QUALITY = 90


def regrouped(photos: Sequence[Photo], length: int, count: int) -> list[list[Photo]]:
    """`count` groups of `length`, going round the photos as often as that takes."""
    endless = cycle(photos)
    return [list(islice(endless, length)) for _ in range(count)]


def _as_pil(photo: Photo, size: Size | None) -> Image.Image:
    image = Image.fromarray(read_image(photo).permute(1, 2, 0).contiguous().numpy())
    return image.resize(size[::-1]) if size else image


def _distinct_count(size: Size) -> int:
    return max(2, min(_DISTINCT_PHOTOS, _DISTINCT_PIXELS // (size[0] * size[1])))


def _readable(paths: Iterator[str]) -> Iterator[tuple[str, Size]]:
    for path in paths:
        with suppress(OSError, ValueError):
            yield path, read_shrunk(path, 32)[1].size


class Workload(NamedTuple):
    groups: list[list[Photo]]
    """For a folder job."""
    keeps_sizes: bool
    """The job reads the files as they are, and not copies at `size`."""
    size: Size
    tensors: list[Tensor]
    """The first photos at `size`, for the module."""

    @staticmethod
    def _of(groups: list[list[Photo]], keeps_sizes: bool, size: Size) -> "Workload":
        first = islice(chain(*groups), _distinct_count(size))
        return Workload(groups, keeps_sizes, size, [read_image(_as_pil(photo, size)) for photo in first])

    @staticmethod
    def sampled(inputs: Sequence[Path], count: int, size: Size | None) -> "Workload":
        """About `count` readable images from the front of the inputs. Without a `size`, the median photo's is used."""
        groups: list[list[Photo]] = []
        sizes: list[Size] = []
        for folder in find_groups(held_inputs(inputs)):
            if len(sizes) < count:
                found = dict(islice(_readable(entry.path for entry in folder.entries), max(2, count - len(sizes))))
                groups.append(list(found))
                sizes += found.values()
        if not sizes:
            raise ValueError("none of the inputs can be read")
        groups = [group for group in groups if len(group) > 1] or regrouped([*chain(*groups)], 2, len(sizes) // 2 or 1)
        median = sorted(sizes, key=lambda size: size[0] * size[1])[len(sizes) // 2]
        return Workload._of(groups, size is None, size or median)

    @staticmethod
    def synthetic(count: int, length: int, size: Size | None) -> "Workload":
        size = size or _SCENE_SIZE
        distinct = min(count, _distinct_count(size))
        drawn = scenes(max(1, distinct // length), min(length, distinct), min(max(size), _LARGEST_SCENE))
        return Workload._of(regrouped(list(drawn.flatten(0, 1)), length, max(1, count // length)), False, size)

    def batch(self, length: int, count: int) -> Tensor:
        """(count, length, 3, H, W)."""
        return torch.stack(list(islice(cycle(self.tensors), count * length))).unflatten(0, (count, length))

    def in_groups_of(self, length: int) -> "Workload":
        photos = [*chain(*self.groups)]
        return self._replace(groups=regrouped(photos, length, max(1, len(photos) // length)))

    def repeated_to(self, images: int) -> "Workload":
        """Its groups, gone through as often as it takes to have that many images."""
        groups, count = [], 0
        for group in cycle(self.groups):
            if count >= images:
                break
            groups.append(group)
            count += len(group)
        return self._replace(groups=groups)

    def write(self, root: Path) -> None:
        """A folder for each group."""
        written: dict[int, Path] = {}
        for number, group in enumerate(self.groups):
            (root / str(number)).mkdir()
            for place, photo in enumerate(group):
                is_copied = self.keeps_sizes and isinstance(photo, str)
                path = root / str(number) / f"{place}{(is_copied and Path(str(photo)).suffix) or '.jpg'}"
                if is_copied or id(photo) in written:
                    shutil.copyfile(written.get(id(photo), str(photo)), path)
                else:
                    _as_pil(photo, self.size).save(path, quality=_JPEG_QUALITY)
                    written[id(photo)] = path
