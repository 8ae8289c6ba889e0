"""The view of an image that methods are shown: unframed, with room round a trimmed object, and well exposed."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.backdrops import SAME_AS_BACKDROP, find_backdrops
from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.functional.image.filters import gather_grid
from cosal_torch.functional.image.frames import frame_depths

_MARGIN = 1 / 8  # of the side, added all round a trimmed object
_LEAST_PEAK = 215.0  # the level to which the brightest part of a dark photo is raised
_GREATEST_BRIGHTENING = 4.0
_BLACK_POINT = -14.0  # above its toe, sRGB is a power of (level + 14), so exposure scales about this
_LEAST_CONTRAST = 60.0  # levels by which a faint object is made to stand out from a plain backdrop
_GREATEST_STRETCH = 6.0
_LEAST_RANGE = 8  # levels; an image whose parts differ by less shows only noise or a faint gradient
THUMBNAIL = 16


class Views(NamedTuple):
    """How B images are changed. The view's levels are `gain * level + offset`."""

    frames: Tensor
    """(B, 4) int64: the lines of frame at the top, bottom, left and right."""
    insets: Tensor
    """(B, 4) int64: where the view begins on each side. Beyond the image, it is filled with `backdrop`."""
    backdrop: Tensor
    """(B, 3) uint8."""
    gain: Tensor
    """(B,)."""
    offset: Tensor
    """(B, 3)."""


def _sources(insets: Tensor, side: int, count: int) -> Tensor:
    """(B, 2, count): the row and the column of the image at each of `count` even places across its view."""
    first, last = insets.view(-1, 2, 2, 1).unbind(2)
    return first + (2 * torch.arange(count, device=insets.device) + 1) * (side - first - last) // (2 * count)


def _both(flags: Tensor) -> Tensor:
    """(B, 2, S) for rows and columns -> (B, S, S)."""
    return flags[:, 0, :, None] & flags[:, 1, None]


def choose_views(images: Tensor) -> tuple[Views, Tensor, Tensor]:
    """(B, 3, S, S) uint8 -> views, (B, 3, 16, 16) thumbnails of what is inside the frames, and which show anything."""
    side = images.shape[2]
    frames = frame_depths(images)
    insets = frames + (frames > 0)  # the line after a frame may still be tinted by it
    inside = gather_grid(images, _sources(insets, side, 4 * THUMBNAIL))
    backdrops, levels = find_backdrops(inside), inside.float()
    thumbnails = F.avg_pool2d(levels, 4)
    shows_something = (thumbnails.amax((2, 3)) - thumbnails.amin((2, 3))).amax(1) > _LEAST_RANGE

    peak = F.avg_pool2d(levels, 2).amax((1, 2, 3))
    brightening = ((_LEAST_PEAK - _BLACK_POINT) / (peak - _BLACK_POINT)).clamp(1, _GREATEST_BRIGHTENING)
    distance = (levels - backdrops.colour[..., None, None]).abs_().amax(1).clamp_(max=2 * _LEAST_CONTRAST)
    on_object = distance.clone().gt_(SAME_AS_BACKDROP)
    contrast = (distance * on_object).sum((1, 2)) / on_object.sum((1, 2)).clamp(min=1)
    stretch = (_LEAST_CONTRAST / (contrast * brightening)).clamp(1, _GREATEST_STRETCH).where(backdrops.is_plain, 1)
    brightened_backdrop = (backdrops.colour - _BLACK_POINT) * brightening[:, None] + _BLACK_POINT

    views = Views(
        frames=frames,
        insets=torch.where(backdrops.is_trimmed[:, None] & (frames <= 2), -round(side * _MARGIN), insets),
        backdrop=backdrops.colour.to(torch.uint8),
        gain=brightening * stretch,
        offset=brightened_backdrop - backdrops.colour * (brightening * stretch)[:, None],
    )
    return views, thumbnails, shows_something


def into_view(planes: Tensor, views: Views, fill: Tensor) -> Tensor:
    """Crop or pad (B, C, S, S) planes as their images are, to the same size. `fill` is (B or 1, C)."""
    side = planes.shape[2]
    sources = _sources(views.insets, side, side)
    places = sources.clamp(0, side - 1)
    return gather_grid(planes, places).where(_both(places == sources)[:, None], fill[..., None, None])


def view_images(images: Tensor, views: Views) -> Tensor:
    """(B, 3, S, S) uint8 -> the same."""
    levels = into_view(images, views, views.backdrop)
    return round_to_uint8(torch.addcmul(views.offset[..., None, None], levels, views.gain[:, None, None, None]))


def out_of_view(maps: Tensor, views: Views) -> Tensor:
    """(B, S, S) maps of views -> maps of their images, which are zero on the frame."""
    side = maps.shape[2]
    place = torch.arange(side, device=maps.device)
    first, last = views.insets.view(-1, 2, 2, 1).unbind(2)
    sources = ((2 * (place - first) + 1) * side // (2 * (side - first - last))).clamp(0, side - 1)
    first, last = views.frames.view(-1, 2, 2, 1).unbind(2)
    return gather_grid(maps[:, None], sources)[:, 0].mul_(_both((place >= first) & (place < side - last)))
