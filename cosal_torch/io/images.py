"""Turning what users have (files, PIL images, arrays and tensors) into upright 8-bit tensors."""

from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.io.depth import check_samples, declared_peak, deep_colours, to_8_bits
from cosal_torch.io.opening import Encoded, as_encoded, opened
from cosal_torch.io.profiles import cmyk_to_srgb, profile_mode
from cosal_torch.runtime.checks import check_pixel_count, check_values

Source = Encoded | BinaryIO | Image.Image | np.ndarray | Tensor
Size = tuple[int, int]

_BACKDROP = 128  # shows through transparency; white or black would swallow objects of that colour
_STRIP_PIXELS = 1 << 17
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Pixels(NamedTuple):
    """An upright image, and the ICC profile of its values if it has one."""

    channels: Tensor
    """(C, H, W) uint8: grey or RGB, then alpha where C is 2 or 4. A batch of images has a further first axis."""
    profile: bytes | None = None

    @property
    def size(self) -> Size:
        return self.channels.shape[-2], self.channels.shape[-1]

    @property
    def colours(self) -> Tensor:
        """(3, H, W), with those hidden by transparency."""
        colours = self.channels if self.alpha is None else self.channels[..., :-1, :, :]
        return colours.expand(*colours.shape[:-3], 3, -1, -1)

    @property
    def alpha(self) -> Tensor | None:
        """(1, H, W)."""
        return None if self.channels.shape[-3] % 2 else self.channels[..., -1:, :, :]

    def flattened(self) -> Tensor:
        """(3, H, W), with any transparency laid over mid-grey."""
        if self.alpha is None:
            return self.colours
        return (((self.colours.short() - _BACKDROP) * self.alpha + 127) // 255 + _BACKDROP).to(torch.uint8)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, or 1 where it is missing or illegible."""
    try:
        stated = image.getexif().get(ExifTags.Base.Orientation, 1)
        if isinstance(stated, tuple | bytes):
            stated = stated[0] if isinstance(stated, tuple) else int.from_bytes(stated.strip(b"\0")) % ord("0")
        return int(stated)
    except MemoryError:
        raise
    except Exception:  # a junk block fails with many types
        return 1


def upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the EXIF block, and so fails on a junk one."""
    image.load()  # a TIFF turns itself as it loads
    turn = _TURNS.get(orientation(image))
    return image if turn is None else image.transpose(turn)


def array_channels(array: np.ndarray) -> Tensor:
    """(H, W) or (H, W, C) -> (C, H, W) of the same type, which may share its memory."""
    if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
        raise ValueError(f"an array image must be (H, W) or (H, W, channels), with 1 to 4 channels; got {array.shape}")
    if array.dtype.kind not in "buif":
        raise TypeError(f"an array image must hold numbers, got {array.dtype}")
    check_pixel_count(*array.shape[:2])
    array = np.require(np.atleast_3d(array), array.dtype.newbyteorder("="), ["C", "W"])
    return torch.from_numpy(array.copy() if min(array.strides) < 0 else array).permute(2, 0, 1)


def _deep_grey(image: Image.Image) -> np.ndarray:
    """(H, W, C) from one of Pillow's integer modes, which `convert` would clip."""
    grey = np.asarray(image)
    low, high = int(grey.min()), int(grey.max())
    if low < 0 or high > 65535:
        raise ValueError(f"whole-number samples must lie in 0..65535, got {low} to {high}; scale them to 8 or 16 bits")
    if image.mode == "I" and high <= 255:
        return grey.astype(np.uint8)[..., None]
    return grey.astype(np.uint16)[..., None]


def _as_array(image: Image.Image) -> np.ndarray:
    """`np.array`, a strip at a time: on the whole of a photo it makes three full-size copies."""
    array = np.empty((image.height, image.width, len(image.getbands())), np.float32 if image.mode == "F" else np.uint8)
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = array[top : top + rows]
        strip[:] = np.asarray(image.crop((0, top, image.width, top + len(strip)))).reshape(strip.shape)
    return array


def _from_pil(image: Image.Image) -> Pixels:
    check_pixel_count(image.height, image.width)
    check_samples(image)
    profile = image.info.get("icc_profile")
    profile = profile if profile_mode(profile) == ("L" if Image.getmodebase(image.mode) == "L" else "RGB") else None
    if (samples := deep_colours(image)) is not None or image.mode.startswith("I"):
        declared = declared_peak(image)
        samples = _deep_grey(image) if samples is None else samples
        if "transparency" in image.info:
            is_opaque = (samples != image.info["transparency"]).any(2)
            samples = np.dstack([samples, (is_opaque * np.iinfo(samples.dtype).max).astype(samples.dtype)])
        levels = samples if samples.dtype == np.uint8 else to_8_bits(samples, declared)
        plain = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        turn = None if image.format == "TIFF" else _TURNS.get(orientation(image))
        return Pixels(array_channels(np.array(plain if turn is None else plain.transpose(turn))), profile)
    image = upright(image)
    mode = "F" if image.mode == "F" else "RGBA" if image.has_transparency_data else "RGB"
    image = cmyk_to_srgb(image) if image.mode == "CMYK" else image if image.mode == mode else image.convert(mode)
    return Pixels(_in_8_bits(array_channels(_as_array(image))), profile)


def _in_8_bits(channels: Tensor) -> Tensor:
    if channels.dtype == torch.uint16:
        return array_channels(to_8_bits(channels.permute(1, 2, 0).cpu().numpy()))
    check_values(channels, "images")
    return to_uint8(channels.detach())


def read_pixels(source: Source | Pixels) -> Pixels:
    """The result shares memory with a uint8 array or tensor."""
    if isinstance(source, Pixels):
        return source
    if (encoded := as_encoded(source)) is not None:
        with opened(encoded) as image:
            return _from_pil(image)
    if isinstance(source, Image.Image):
        return _from_pil(source)
    if isinstance(source, np.ndarray):
        return Pixels(_in_8_bits(array_channels(source)))
    if not isinstance(source, Tensor):
        kinds = "a path, bytes, a binary file object, a PIL image, an HWC array or a CHW tensor"
        raise TypeError(f"an image must be {kinds}; got {type(source).__name__}")
    channels = source.as_subclass(Tensor)[None] if source.ndim == 2 else source.as_subclass(Tensor)
    if channels.ndim != 3 or not 1 <= len(channels) <= 4:
        raise ValueError(f"a tensor image must be (H, W) or (channels, H, W), with 1 to 4 channels; got {source.shape}")
    check_pixel_count(*channels.shape[1:])
    return Pixels(_in_8_bits(channels))


def read_image(source: Source) -> Tensor:
    """-> (3, H, W) uint8, upright."""
    return read_pixels(source).flattened()
