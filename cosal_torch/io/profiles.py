"""Colour profiles. Images are compared in sRGB, while their pictures keep their own values and profile."""

from collections.abc import Sequence
from functools import lru_cache, partial
from io import BytesIO

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageCms
from torch import Tensor

from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.runtime.constants import constant, upload

_COLOUR_SPACES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_PROBE_LEVELS = np.arange(0, 256, 51, dtype=np.uint8)
_SAME_WITHIN = 2  # levels by which the many profiles of sRGB differ
_TABLE_STEP = 5  # levels; it divides 255


def profile_mode(profile: bytes | None) -> str | None:
    """The Pillow mode whose values the profile describes."""
    return _COLOUR_SPACES.get(profile[16:20]) if isinstance(profile, bytes) else None


@lru_cache(maxsize=128)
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
    transform = _transform(profile, to_srgb=True) if profile and profile_mode(profile) == "CMYK" else None
    return transform.apply(image) if transform else image.convert("RGB")


def _applied(transform: ImageCms.ImageCmsTransform, image: Tensor) -> Tensor:
    pixels = Image.fromarray(image.permute(1, 2, 0).cpu().numpy()).convert(transform.input_mode)
    return torch.from_numpy(np.array(transform.apply(pixels).convert("RGB"))).permute(2, 0, 1).to(image.device)


def to_srgb(image: Tensor, profile: bytes | None) -> Tensor:
    """(3, H, W) uint8 in an RGB or grey profile's values -> sRGB."""
    transform = _transform(profile, to_srgb=True) if profile else None
    return image if transform is None else _applied(transform, image)


def _table_from_srgb(profile: bytes) -> Tensor:
    """(1, 3, n, n, n): the profile's values for a lattice of sRGB colours, whose axes are blue, green and red."""
    levels, transform = torch.arange(0, 256, _TABLE_STEP, dtype=torch.uint8), _transform(profile, to_srgb=False)
    assert transform is not None
    lattice = torch.stack(torch.meshgrid(levels, levels, levels, indexing="ij")).flip(0)
    return _applied(transform, lattice.flatten(2)).reshape(1, *lattice.shape).float()


def from_srgb(images: Tensor, profiles: Sequence[bytes | None]) -> Tensor:
    """(B, 3, H, W) uint8 in sRGB -> each in its own profile's values. It goes by tables, so it stays on the device."""
    converted = images
    for profile in dict.fromkeys(profiles):
        if profile and _transform(profile, to_srgb=False):
            rows = upload([row for row, own in enumerate(profiles) if own == profile], images)
            places = images.index_select(0, rows).movedim(1, 3)[None] / 127.5 - 1
            values = F.grid_sample(constant(_table_from_srgb, images, profile), places, align_corners=True)
            converted = converted.index_copy(0, rows, round_to_uint8(values[0].transpose(0, 1)))
    return converted
