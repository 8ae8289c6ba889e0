"""Samples of more than 8 bits: getting all of them out of a file, and scaling them to 8."""

import sys

import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

_DEPTHS = (10, 12, 14, 16)  # of sensors, whose samples are often stored unscaled in 16 bits
_PNG_SIGNATURE_BYTES = 8
_SEPARATE_PLANES, _SIGNED, _WHITE_IS_ZERO = 2, 2, 0
_MAX_SAMPLE_VALUE = 281


def _significant_bits(png: ImageFile.ImageFile) -> int | None:
    """The `sBIT` chunk, which Pillow passes over."""
    assert png.fp is not None
    png.fp.seek(_PNG_SIGNATURE_BYTES)
    while (header := png.fp.read(8))[4:] not in (b"IDAT", b""):
        if header[4:] == b"sBIT":
            return png.fp.read(1)[0]
        png.fp.seek(int.from_bytes(header[:4]) + 4, 1)
    return None


def declared_peak(image: Image.Image) -> int | None:
    """The sample that the file says is white, if it says more than its container does. Ask before it is loaded."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
        stated = int(np.max(image.tag_v2.get(_MAX_SAMPLE_VALUE, 0)))
        return 2**bits - 1 if 8 < bits < 16 else stated if 255 <= stated < 65535 else None
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return None
    if image.format == "PNG":
        significant = _significant_bits(image)
        return significant and 2**significant - 1
    return 65535 if image.format == "PPM" and _ppm_peak(image) < 65535 and image.tile[0].codec_name != "raw" else None


def _ppm_peak(image: ImageFile.ImageFile) -> int:
    arguments = image.tile[0].args
    return arguments[-1] if isinstance(arguments, tuple) and image.tile[0].codec_name != "raw" else 0


def check_samples(image: Image.Image) -> None:
    """Refuse the TIFFs that Pillow would garble without a word."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return
    tags = image.tag_v2
    bits, is_signed = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))), _SIGNED in tags.get(339, ())
    if bits > 8 and len(image.getbands()) > 1 and tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES:
        raise ValueError("a planar 16-bit TIFF is unsupported; save it with interleaved channels")
    if bits == 8 and is_signed:
        raise ValueError("a TIFF of signed 8-bit samples is unsupported")
    if bits > 8 and tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        raise ValueError("a TIFF of over 8 bits in which zero is white is unsupported")
    is_swapped = tags.prefix != (b"II" if sys.byteorder == "little" else b"MM")
    if image.mode in ("I", "F") and is_swapped and image.use_load_libtiff:
        raise ValueError("a compressed big-endian TIFF of float, signed or 32-bit samples is unsupported")


def _decoded_as(image: ImageFile.ImageFile, layout: str) -> np.ndarray:
    """Decode the image's file afresh, telling Pillow that its samples lie in another way."""
    assert image.fp is not None
    again = Image.open(image.fp, formats=[str(image.format)])
    again.tile = [
        tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout) for tile in again.tile
    ]
    return np.asarray(again)


def has_deep_samples(image: Image.Image) -> bool:
    """Whether a PNG that is not yet loaded has 16 bits, which its mode does not show."""
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def deep_colours(image: Image.Image) -> np.ndarray | None:
    """(H, W, C) uint16 from a 16-bit colour file that is not yet loaded. Pillow alone keeps only the high bytes."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PPM" and image.tile[0].codec_name == "ppm" and _ppm_peak(image) == 65535:
        assert image.fp is not None
        image.fp.seek(image.tile[0].offset)
        samples = np.frombuffer(image.fp.read(), ">u2", image.height * image.width * 3)
        return samples.reshape(image.height, image.width, 3)
    arguments = image.tile[0].args
    channels, _, form = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments).partition(";")
    if form == "16B" and channels == "LA":
        return _decoded_as(image, "RGBA").view(">u2")
    if form not in ("16B", "16L", "16N") or channels not in ("RGB", "RGBA", "RGBX"):
        return None
    first, second = (_decoded_as(image, f"{channels};16{order}") for order in "BL")
    return np.stack([first, second], 3).view({"16B": ">u2", "16L": "<u2", "16N": "=u2"}[form])[..., 0]


def _scaled(samples: np.ndarray, peak: int, declared: int | None) -> np.ndarray:
    if declared is None:
        white = next(2**bits - 1 for bits in _DEPTHS if peak < 2**bits)
    else:
        white = declared if peak <= declared else 65535  # PNG's rule is to scale samples up to fill their 16 bits
    levels = (np.arange(65536) * 255 + white // 2) // white
    return levels.clip(0, 255).astype(np.uint8)[samples]


def to_8_bits(samples: np.ndarray, declared: int | None = None) -> np.ndarray:
    """(H, W, C) uint16 -> uint8. With no `declared` peak, the depth is the least that holds the visible samples."""
    if samples.shape[2] % 2:
        return _scaled(samples, int(samples.max()), declared)
    colours, alpha = samples[..., :-1], samples[..., -1:]
    visible_peak = int(colours.max(where=alpha > 0, initial=0))
    return np.dstack([_scaled(colours, visible_peak, declared), _scaled(alpha, int(alpha.max()), None)])
