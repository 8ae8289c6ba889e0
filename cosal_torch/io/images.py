"""Turning what users have (files, PIL images, arrays and tensors) into upright 8-bit RGB tensors."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.runtime.checks import MAX_PIXELS, check_pixel_count, check_values
from cosal_torch.runtime.threads import map_in_threads, own_cores

Source = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
Size = tuple[int, int]

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "PPM")
_HIGHEST_CLASS = 32
_BACKDROP = 128  # shows through transparency; white or black would swallow objects of that colour


class UnreadableImageError(ValueError):
    """A file that is there, but cannot be used as an image."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{os.fspath(self.path)}: {self.cause}"


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    with open(path, "rb") as file:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                check_pixel_count(image.height, image.width)
                yield image
        except Image.DecompressionBombError:
            raise UnreadableImageError(path, f"it has more pixels than the limit of {MAX_PIXELS:,}") from None
        except UnidentifiedImageError:
            unknown = f"it is damaged, or in none of the formats {', '.join(_FORMATS)}"
            raise UnreadableImageError(path, unknown if os.path.getsize(path) else "the file is empty") from None
        except Exception as error:  # decoders report damage with many types
            raise UnreadableImageError(path, str(error) or type(error).__name__) from error


def _from_array(array: np.ndarray) -> Tensor:
    if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
        raise ValueError(f"an array image must be (H, W) or (H, W, channels), with 1 to 4 channels; got {array.shape}")
    if array.dtype.kind not in "buif":
        raise TypeError(f"an array image must hold numbers, got {array.dtype}")
    check_pixel_count(*array.shape[:2])
    array = np.require(np.atleast_3d(array), array.dtype.newbyteorder("="), ["C", "W"])
    return torch.from_numpy(array.copy() if min(array.strides) < 0 else array).permute(2, 0, 1)


def _from_pil(image: Image.Image) -> Tensor:
    check_pixel_count(image.height, image.width)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") and (
        image.mode != "I" or np.asarray(image).max() > 255
    ):  # 16-bit grey, which `convert` would clip
        grey = np.asarray(image).clip(0, 65535).astype(np.uint16)
        opaque = [(grey != image.info["transparency"]) * np.uint16(65535)] if "transparency" in image.info else []
        return _from_array(np.dstack([grey, *opaque]))
    mode = "F" if image.mode == "F" else "RGBA" if image.has_transparency_data else "RGB"
    return _from_array(np.array(image if image.mode == mode else image.convert(mode)))


def _to_8_bits(channels: Tensor) -> Tensor:
    if channels.dtype == torch.uint16:
        return ((channels.int() + 128) // 257).to(torch.uint8)
    check_values(channels, "images")
    return to_uint8(channels.detach())


def read_channels(source: Source) -> Tensor:
    """-> (C, H, W) uint8, upright: grey or RGB, then alpha where C is 2 or 4."""
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            return read_channels(image)
    if isinstance(source, Image.Image):
        return _to_8_bits(_from_pil(source))
    if isinstance(source, np.ndarray):
        return _to_8_bits(_from_array(source))
    if not isinstance(source, Tensor):
        raise TypeError(f"an image must be a path, PIL image, HWC array or CHW tensor, got {type(source).__name__}")
    channels = source.as_subclass(Tensor)[None] if source.ndim == 2 else source.as_subclass(Tensor)
    if channels.ndim != 3 or not 1 <= len(channels) <= 4:
        raise ValueError(f"a tensor image must be (H, W) or (channels, H, W), with 1 to 4 channels; got {source.shape}")
    check_pixel_count(*channels.shape[1:])
    return _to_8_bits(channels)


def split_alpha(channels: Tensor) -> tuple[Tensor, Tensor | None]:
    """`read_channels` output -> (3, H, W) colours, and the (1, H, W) alpha if there is one."""
    if len(channels) % 2:
        return channels.expand(3, -1, -1), None
    return channels[:-1].expand(3, -1, -1), channels[-1:]


def flatten_alpha(channels: Tensor) -> Tensor:
    """`read_channels` output -> (3, H, W), with any transparency laid over mid-grey."""
    colours, alpha = split_alpha(channels)
    if alpha is None:
        return colours
    return (((colours.short() - _BACKDROP) * alpha + 127) // 255 + _BACKDROP).to(torch.uint8)


def read_image(source: Source) -> Tensor:
    """-> (3, H, W) uint8, upright."""
    return flatten_alpha(read_channels(source))


def read_shrunk(source: Source, side: int) -> tuple[Tensor, Size]:
    """-> the (3, side, side) uint8 working image, and the height and width of the upright original."""
    if not isinstance(source, str | os.PathLike):
        pixels = read_image(source)
        return resize_images(pixels[None], side)[0], (pixels.shape[1], pixels.shape[2])
    with _opened(source) as image:
        stored = image.height, image.width
        drafted = image.draft(None, (4 * side, 4 * side))  # a large JPEG decodes far faster at a fraction of its size
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        shrunk, size = read_shrunk(image, side)
    return shrunk, size if not drafted else stored[::-1] if turned else stored


def list_sources(images: Iterable[Source]) -> list[Source]:
    if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
        raise TypeError("images must be a sequence of images, not one image or folder; for one image use saliency")
    return list(images)


def read_all_shrunk(sources: Sequence[Source], side: int) -> tuple[Tensor, list[Size]]:
    """`read_shrunk` of each -> (N, 3, side, side) on the host, and the sizes. Files are decoded in parallel."""
    shrunk = torch.empty(len(sources), 3, side, side, dtype=torch.uint8)
    sizes = []
    are_files = all(isinstance(source, str | os.PathLike) for source in sources)
    results = map_in_threads(partial(read_shrunk, side=side), sources, own_cores() if are_files else 0)
    for index, (image, size) in enumerate(results):
        shrunk[index] = image
        sizes.append(size)
    return shrunk, sizes


def read_colour_profile(path: str) -> bytes | None:
    """The ICC profile that describes the RGB values which `read_channels` gives, if the file has one."""
    with _opened(path) as image:
        return image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None


def read_mask(source: Source) -> Tensor:
    """-> (H, W) bool, from labels as 0/1 or 0/255, in 1-bit, palette, grey or colour, antialiased or not."""
    if isinstance(source, str | os.PathLike):
        with _opened(source) as image:
            return read_mask(image)
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image) and source.mode.startswith("I"):
        source = _from_pil(source)[:1]
    if isinstance(source, Tensor) and not source.is_floating_point():
        levels = source.reshape(-1, *source.shape[-2:]).int()
    else:
        levels = read_channels(source).int()
    if len(levels) % 2 == 0:
        colour, alpha = levels[:-1].amax(0), levels[-1]
        # A mask drawn in one colour on a clear layer is all in its alpha.
        levels = (alpha if alpha.min() == 0 and not colour[alpha > 0].any() else colour * alpha // 255)[None]
    level = levels.amax(0)
    classes, void = (level > 0) & (level <= _HIGHEST_CLASS), level == 255
    if classes.sum() > void.sum() and (classes | void | (level == 0)).all():  # class numbers, as in PASCAL VOC
        return classes
    # Just above half the peak, which is the field's "above 128" for 0/255 and suits any other pair of labels.
    return level * 255 > level.max() * 128
