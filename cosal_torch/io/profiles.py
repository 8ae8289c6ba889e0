"""Colour profiles. Images are compared in sRGB, while their pictures keep their own values and profile."""

from functools import lru_cache, partial
from io import BytesIO

import numpy as np
import torch
from PIL import Image, ImageCms
from torch import Tensor

_COLOUR_SPACES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_PROBE_LEVELS = np.arange(0, 256, 51, dtype=np.uint8)
_SAME_WITHIN = 2  # levels by which the many profiles of sRGB differ


def profile_mode(profile: bytes | None) -> str | None:
    """The Pillow mode whose values the profile describes."""
    return _COLOUR_SPACES.get(profile[16:20]) if isinstance(profile, bytes) else None


@lru_cache(maxsize=16)
def _transform(profile: bytes, to_srgb: bool) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is damaged, which is how viewers treat it, or is as good as sRGB."""
    mode = str(profile_mode(profile))
    try:
        own, srgb = ImageCms.ImageCmsProfile(BytesIO(profile)), ImageCms.createProfile("sRGB")
        build = partial(ImageCms.buildTransform, flags=ImageCms.Flags.NOCACHE)  # its cache is not safe in threads
        transform = build(own, srgb, mode, "RGB") if to_srgb else build(srgb, own, "RGB", mode)
    except (OSError, ImageCms.PyCMSError):
        return None
    probe = Image.fromarray(np.stack(np.meshgrid(*[_PROBE_LEVELS] * 3), 3).reshape(1, -1, 3)).convert(mode)
    before, after = (one.convert("RGB") for one in (probe, transform.apply(probe.convert(transform.input_mode))))
    return transform if np.abs(np.asarray(after, int) - np.asarray(before)).max() > _SAME_WITHIN else None


def cmyk_to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    transform = _transform(profile, True) if profile and profile_mode(profile) == "CMYK" else None
    return transform.apply(image) if transform else image.convert("RGB")


def _convert(image: Tensor, profile: bytes | None, to_srgb: bool) -> Tensor:
    if not profile or not (transform := _transform(profile, to_srgb)):
        return image
    pixels = Image.fromarray(image.permute(1, 2, 0).cpu().numpy()).convert(transform.input_mode)
    return torch.from_numpy(np.array(transform.apply(pixels).convert("RGB"))).permute(2, 0, 1).to(image.device)


def to_srgb(image: Tensor, profile: bytes | None) -> Tensor:
    """(3, H, W) uint8 in an RGB or grey profile's values -> sRGB."""
    return _convert(image, profile, to_srgb=True)


def from_srgb(image: Tensor, profile: bytes | None) -> Tensor:
    return _convert(image, profile, to_srgb=False)
