"""Cut-outs as a shop page wants them: trimmed, centred on a canvas, or laid on a colour."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import torch
from PIL import ImageColor
from torch import Tensor

from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.profiles import from_srgb, profile_mode
from cosal_torch.registry import CUTOUT_FORMATS
from cosal_torch.runtime.checks import MAX_PIXELS, check_choice

Colour = str | Sequence[int]
Extent = str | Sequence[int]

_MARGIN = 0.05  # of a canvas's shorter side, kept clear all round
_LONGEST_SIDE = 65_500  # that a JPEG can have


def _are_whole(values: object, count: int, low: int, high: int) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) == count
        and all(isinstance(value, Integral) and low <= int(value) <= high for value in values)
    )


def _levels_of(background: Colour) -> tuple[int, ...]:
    try:
        levels = ImageColor.getrgb(background) if isinstance(background, str) else background
    except ValueError:
        levels = ()
    if not _are_whole(levels, 3, 0, 255):
        raise ValueError(f"background must be an opaque colour, as in white, #f5f5f5 or (0, 0, 0); got {background!r}")
    return tuple(map(int, levels))


def _sides_of(canvas: Extent) -> tuple[int, ...]:
    sides = canvas
    if isinstance(canvas, str):
        sides = [int(part) if part.isdecimal() else 0 for part in canvas.lower().split("x")]
    if not _are_whole(sides, 2, 1, _LONGEST_SIDE) or int(sides[0]) * int(sides[1]) > MAX_PIXELS:
        sizes = f"as in 2000x2000, of at most {MAX_PIXELS:,} pixels and {_LONGEST_SIDE:,} a side"
        raise ValueError(f"canvas must be a width and a height, {sizes}; got {canvas!r}")
    return tuple(map(int, sides))


def _trimmed(rgba: Tensor) -> Tensor:
    """One clear pixel if there is no object."""
    left, top, right, bottom = mask_boxes(rgba[3] > 0).long().tolist()
    return rgba[:, top : bottom + 1, left : right + 1]


def _shrunk(rgba: Tensor, scale: float) -> Tensor:
    """Colours are weighed by their alpha, so that those of clear pixels do not darken the rim."""
    height, width = (max(1, round(length * scale)) for length in rgba.shape[1:])
    levels = rgba.float()
    levels[:3] *= levels[3] / 255
    colours, alpha = resize(levels[None], (height, width))[0].split(3)
    return round_to_uint8(torch.cat([colours * 255 / alpha.clamp(min=1e-3) * (alpha >= 0.5), alpha]))


def _centred(rgba: Tensor, width: int, height: int) -> Tensor:
    margins = 2 * int(_MARGIN * min(width, height))
    if (scale := min((height - margins) / rgba.shape[1], (width - margins) / rgba.shape[2])) < 1:
        rgba = _shrunk(rgba, scale)
    canvas, top, left = rgba.new_zeros(4, height, width), (height - rgba.shape[1]) // 2, (width - rgba.shape[2]) // 2
    canvas[:, top : top + rgba.shape[1], left : left + rgba.shape[2]] = rgba
    return canvas


def _laid_on(rgba: Tensor, background: Sequence[int], profile: bytes | None) -> Tensor:
    colour = rgba.new_tensor(background).view(1, 3, 1, 1)
    colour = from_srgb(colour, [profile if profile_mode(profile) == "RGB" else None])[0]
    return round_to_uint8(colour.float().lerp(rgba[:3].float(), rgba[3] / 255))


class CutoutStyle(NamedTuple):
    trim: bool = False
    background: Sequence[int] = ()
    """In sRGB. Without one, a cut-out stays clear."""
    canvas: Sequence[int] = ()
    """Width and height."""
    format: str = "png"

    @staticmethod
    def of(
        trim: bool = False, background: Colour | None = None, canvas: Extent | None = None, format: str = "png"
    ) -> "CutoutStyle":
        """From a caller's options."""
        check_choice("format", format, CUTOUT_FORMATS)
        if format == "jpeg" and background is None:
            raise ValueError("a JPEG cannot be transparent, so it needs a background, such as white")
        levels = () if background is None else _levels_of(background)
        return CutoutStyle(bool(trim), levels, () if canvas is None else _sides_of(canvas), format)

    @property
    def stamp(self) -> str:
        """It is empty for a plain cut-out."""
        parts = ["trimmed"] if self.trim else []
        parts += [f"on {bytes(self.background).hex()}"] if self.background else []
        parts += ["x".join(map(str, self.canvas))] if self.canvas else []
        return "".join(f":{part}" for part in parts)

    def applied_to(self, rgba: Tensor, profile: bytes | None) -> Tensor:
        """(4, H, W) uint8 in that profile's values -> (4, h, w), or with a background (3, h, w)."""
        if self.trim or self.canvas:
            rgba = _trimmed(rgba)
        if self.canvas:
            rgba = _centred(rgba, *self.canvas)
        return _laid_on(rgba, self.background, profile) if self.background else rgba
