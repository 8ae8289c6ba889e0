"""The pictures that can be made of one image. `registry.PICTURES` names the functions that give them in 8 bits."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.finishing.enlarging import enlarge_along_edges, enlarge_smoothly, enlarge_to_levels, without_haze
from cosal_torch.finishing.instances import Instances, find_instances
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.masks.matting import cut_out
from cosal_torch.functional.masks.outlines import draw_outlines, outline_rules
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Pixels, Size
from cosal_torch.io.originals import Original
from cosal_torch.io.profiles import from_srgb

_THUMBNAIL_SIDE = 240
_TINT = (255, 40, 120)
_PIXELS_PER_LINE_WIDTH = 300


@dataclass
class Shape:
    """One image's part of `Shapes`."""

    mask: Tensor
    guide: Tensor
    owners: Tensor | None = None
    rules: Tensor | None = None
    """Its `outline_rules`, if they were worked out with those of other images."""


class _made_once(cached_property):
    """Python 3.11's holds one lock for all instances, which would let only one thread draw at a time."""

    def __get__(self, instance, owner=None):  # type: ignore[no-untyped-def]
        if instance is None:
            return self
        instance.__dict__[self.attrname] = value = self.func(instance)
        return value


@dataclass
class Pictures:
    """One image's result at the working size, from which full-size things are made once, and only if needed."""

    original: Original
    image: Tensor
    saliency: Tensor
    shape: Shape | None = None
    follows_edges: bool = False
    presence: float | Tensor = 1.0
    window: list[int] = field(default_factory=list)
    """The xyxy edges of a crop."""

    @_made_once
    def pixels(self) -> Pixels:
        """On the host, so that a thread may read ahead."""
        return self.original.read()

    @_made_once
    def photo(self) -> Tensor:
        return Pixels(self.pixels.channels.to(self.saliency.device)).flattened()

    @_made_once
    def map(self) -> Tensor:
        maps = without_haze(self.saliency[None]) if self.follows_edges else self.saliency[None]
        if not self.follows_edges or self.original.source is None:
            return enlarge_smoothly(maps, self.original.size)[0]
        guide = from_srgb(self.image, self.original.profile)
        return enlarge_along_edges(maps, guide[None], self.photo[None])[0]

    @_made_once
    def mask(self) -> Tensor:
        assert self.shape is not None
        if self.original.source is None:
            blank = self.image.new_zeros(()).expand(1, 3, *self.original.size)
            return draw_outlines(outline_rules(self.shape.mask[None], None), blank)[0]
        rules = self.shape.rules
        if rules is None:
            rules = outline_rules(self.shape.mask[None], from_srgb(self.shape.guide, self.original.profile)[None])[0]
        return draw_outlines(rules[None], self.photo[None])[0]

    @_made_once
    def instances(self) -> Instances:
        assert self.shape is not None
        return find_instances(self.mask, self.saliency, float(self.presence), self.shape.owners)


def _outlined(image: Tensor, mask: Tensor) -> Tensor:
    """Dim what lies outside a (H, W) bool mask, and outline it."""
    width = max(1, max(mask.shape) // _PIXELS_PER_LINE_WIDTH)
    padded = F.pad(mask[None].to(torch.uint8), (width,) * 4, mode="replicate")[0].bool()
    rows, columns = padded[:, width:-width], padded[width:-width]
    inner = rows[: -2 * width] & rows[2 * width :] & columns[:, : -2 * width] & columns[:, 2 * width :]
    return torch.where(mask & ~inner, image.new_tensor(_TINT)[:, None, None], torch.where(mask, image, image // 3))


def _with_alpha(colours: Tensor, alpha: Tensor | None) -> Tensor:
    return colours if alpha is None else torch.cat([colours * (alpha > 0), alpha])


def grey_map(pictures: Pictures) -> Tensor:
    if pictures.follows_edges:
        return to_uint8(pictures.map)
    return enlarge_to_levels(pictures.saliency, pictures.original.size)


def binary_mask(pictures: Pictures) -> Tensor:
    return pictures.mask.view(torch.uint8) * 255


def cutout(pictures: Pictures) -> Tensor:
    pixels = Pixels(pictures.pixels.channels.to(pictures.mask.device))
    if pixels.alpha is None:
        return cut_out(pixels.colours, pictures.mask)
    colours, alpha = cut_out(pixels.colours * (pixels.alpha > 0), pictures.mask).split(3)
    # Where the image has a soft edge of its own, that one is the true one.
    is_soft = (pixels.alpha < 255) & pictures.mask
    return _with_alpha(pixels.colours.where(is_soft, colours), pixels.alpha.where(is_soft, alpha.minimum(pixels.alpha)))


def trimmed_cutout(pictures: Pictures) -> Tensor:
    """One clear pixel if there is no object."""
    rgba = cutout(pictures)
    left, top, right, bottom = mask_boxes(rgba[3] > 0).long().tolist()
    return rgba[:, top : bottom + 1, left : right + 1]


def overlay(pictures: Pictures) -> Tensor:
    return _outlined(pictures.photo, pictures.mask)


def weighted(pictures: Pictures) -> Tensor:
    return to_uint8(pictures.photo * (pictures.map / 255))


def crop(pictures: Pictures) -> Tensor:
    left, top, right, bottom = pictures.window
    pixels = Pixels(pictures.pixels.channels[:, top:bottom, left:right])
    return _with_alpha(pixels.colours, pixels.alpha)


def photo(pictures: Pictures) -> Tensor:
    return pictures.photo


def instance_numbers(pictures: Pictures) -> Tensor:
    """Each pixel's object, counted from one, best first. Any beyond 254 share that number, since 255 means void."""
    instances = pictures.instances
    return instances.runs.paint(instances.numbers.clip(max=254).astype("uint8"))[0]


def _thumbnail_size(size: Size) -> Size:
    height, width = (max(1, round(length * _THUMBNAIL_SIDE / max(size))) for length in size)
    return height, width


def thumbnail(pictures: Pictures) -> Tensor:
    """A small overlay in sRGB, or without a mask the small photo."""
    size, original = _thumbnail_size(pictures.original.size), pictures.original
    square = original.read_shrunk(_THUMBNAIL_SIDE).to(pictures.image.device) if original.source else pictures.image
    small = to_uint8(resize(square[None] / 255, size))
    if pictures.shape is None:
        return small[0]
    rules = outline_rules(pictures.shape.mask[None], pictures.shape.guide[None])
    return _outlined(small[0], draw_outlines(rules, small)[0])
