"""The full-size layers that pictures are made of, drawn on any device for a batch of images of one size."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.finishing.classes import ClassMaps
from cosal_torch.finishing.edges.mattes import draw_mattes, masks_of
from cosal_torch.finishing.enlarging import enlarge_smoothly, enlarge_to_levels, map_rules, without_haze
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.guided import apply_colour_rules
from cosal_torch.functional.masks.matting import cut_out
from cosal_torch.functional.masks.morphology import dilate
from cosal_torch.functional.masks.outlines import draw_outlines, outline_rules
from cosal_torch.io.images import Pixels, Size
from cosal_torch.io.profiles import from_srgb
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import in_float32

_TINT = (255, 40, 120)
_PIXELS_PER_LINE_WIDTH = 300
_MENDING_REACH = 1 / 100  # of the longer side: how far a soft edge may lie beyond the mask that it was drawn with


class Shapes(NamedTuple):
    """The masks of T images, before they are enlarged."""

    masks: Tensor
    """(T, s, s) bool."""
    guides: Tensor
    """(T, 3, s, s) uint8: the images at that size."""
    instance_ids: Tensor | None = None
    """(T, s, s) uint8, from a refiner: which object each pixel is on, counted from one."""
    alpha: Tensor | None = None
    """(T, s, s) uint8, from the outline network. Without it, rules about colours carry the masks to full size."""


class Sketches(NamedTuple):
    """What was found in T images, at the working size."""

    images: Tensor
    """(T, 3, S, S) uint8."""
    maps: Tensor
    presence: Tensor
    shapes: Shapes | None = None
    follows_edges: bool = False
    """Whether the maps take the original's edges when they are enlarged."""
    classes: ClassMaps | None = None


class Stencils(NamedTuple):
    """How to carry T images' maps and masks to any size. Working them out takes many calls, so it is done for many."""

    maps: Tensor
    map_rules: Tensor | None
    """Without these, the maps are enlarged smoothly."""
    mask_rules: Tensor | None
    alpha: Tensor | None
    """In place of `mask_rules`, for the matting network."""

    @staticmethod
    @in_float32
    def of(sketches: Sketches, layers: Collection[str], profiles: Sequence[bytes | None] | None) -> "Stencils":
        """Those that `layers` need. `profiles` are the originals', or None if there are no originals to follow."""

        def fitted(rules: Callable[[Tensor, Tensor], Tensor], planes: Tensor, images: Tensor) -> Tensor:
            inputs, cost = [planes, from_srgb(images, profiles or ())], pixel_cost(*planes.shape[1:])
            return in_chunks(lambda *chunk: [rules(*chunk)], inputs, planes.device, cost)[0]

        maps = without_haze(sketches.maps) if sketches.follows_edges else sketches.maps
        for_maps = mask_rules = alpha = None
        if sketches.follows_edges and profiles and any(LAYERS[name].shows_map for name in layers):
            for_maps = fitted(map_rules, maps, sketches.images)
        if sketches.shapes and any(not LAYERS[name].shows_map for name in layers):
            shapes = sketches.shapes
            if not profiles:
                mask_rules = outline_rules(shapes.masks, None)
            elif shapes.alpha is None:
                mask_rules = fitted(outline_rules, shapes.masks, shapes.guides)
            else:
                alpha = shapes.alpha
        return Stencils(maps, for_maps, mask_rules, alpha)


class _Canvas:
    """Several layers share the photos and the masks, which are made once."""

    def __init__(self, stencils: Stencils, size: Size, pixels: Pixels | None) -> None:
        self.stencils, self.size, self.pixels = stencils, size, pixels
        maps = stencils.maps
        self.photos = (
            pixels.flattened() if pixels else maps.new_zeros((), dtype=torch.uint8).expand(len(maps), 3, *size)
        )
        self.mattes: Tensor | None = None

    @cached_property
    def masks(self) -> Tensor:
        if self.mattes is not None:
            return masks_of(self.mattes)
        assert self.stencils.mask_rules is not None
        return draw_outlines(self.stencils.mask_rules, self.photos)


def outlined(images: Tensor, masks: Tensor, colour: Sequence[int] = _TINT) -> Tensor:
    """Dim what lies outside the (B, H, W) bool masks of (B, 3, H, W) images, and outline them."""
    width, masks = max(1, max(masks.shape[1:]) // _PIXELS_PER_LINE_WIDTH), masks[:, None]
    padded = F.pad(masks.to(torch.uint8), (width,) * 4, mode="replicate").bool()
    rows, columns = padded[..., width:-width], padded[:, :, width:-width]
    inner = rows[:, :, : -2 * width] & rows[:, :, 2 * width :] & columns[..., : -2 * width] & columns[..., 2 * width :]
    tint = vector(images, *colour, dtype=torch.uint8)[:, None, None]
    return torch.where(masks & ~inner, tint, torch.where(masks, images, images // 3))


def with_alpha(colours: Tensor, alpha: Tensor | None) -> Tensor:
    return colours if alpha is None else torch.cat([colours * (alpha > 0), alpha], -3)


def _probabilities(canvas: _Canvas) -> Tensor:
    maps, rules = canvas.stencils.maps, canvas.stencils.map_rules
    if rules is None or canvas.size == maps.shape[1:]:
        return enlarge_smoothly(maps, canvas.size)
    return apply_colour_rules(rules, canvas.photos)


def _maps(canvas: _Canvas) -> Tensor:
    maps, rules = canvas.stencils.maps, canvas.stencils.map_rules
    return enlarge_to_levels(maps, canvas.size) if rules is None else to_uint8(_probabilities(canvas))


def _cutouts(canvas: _Canvas) -> Tensor:
    mattes = canvas.mattes
    if canvas.pixels is None or (own_alpha := canvas.pixels.alpha) is None:
        return cut_out(canvas.photos, canvas.masks) if mattes is None else mattes
    own_colours = canvas.pixels.colours
    colours, alpha = (cut_out(own_colours * (own_alpha > 0), canvas.masks) if mattes is None else mattes).split(3, 1)
    # Where the image has a soft edge of its own, that one is the true one.
    is_soft = (own_alpha < 255) & canvas.masks[:, None]
    return with_alpha(own_colours.where(is_soft, colours), own_alpha.where(is_soft, alpha.minimum(own_alpha)))


def _weighted(canvas: _Canvas) -> Tensor:
    return to_uint8(canvas.photos * (_probabilities(canvas)[:, None] / 255))


class Layer(NamedTuple):
    draw: Callable[[_Canvas], Tensor]
    shows_map: bool
    """Or else the mask."""
    shows_photo: bool


LAYERS = {
    "probabilities": Layer(_probabilities, shows_map=True, shows_photo=False),
    "maps": Layer(_maps, shows_map=True, shows_photo=False),
    "weighted": Layer(_weighted, shows_map=True, shows_photo=True),
    "masks": Layer(lambda canvas: canvas.masks, shows_map=False, shows_photo=False),
    "cutouts": Layer(_cutouts, shows_map=False, shows_photo=True),
    "overlays": Layer(lambda canvas: outlined(canvas.photos, canvas.masks), shows_map=False, shows_photo=True),
}


def need_photos(layers: Collection[str], follows_edges: bool) -> bool:
    """All but smooth maps do, if only for their edges."""
    return any(follows_edges or LAYERS[name].shows_photo or not LAYERS[name].shows_map for name in layers)


@in_float32
def draw_each_size(
    layers: Collection[str], stacks: Iterable[tuple[Stencils, Size, Pixels | None]]
) -> list[dict[str, Tensor]]:
    """`draw_layers` for several stacks of images, whose tiles then share the matting network's calls."""
    canvases = [_Canvas(*stack) for stack in stacks]
    if matted := {canvas: canvas.stencils.alpha for canvas in canvases if canvas.stencils.alpha is not None}:
        photos = [canvas.photos for canvas in matted]
        for canvas, mattes in zip(matted, draw_mattes(list(matted.values()), photos, "cutouts" in layers)):
            canvas.mattes = mattes
    return [{name: LAYERS[name].draw(canvas) for name in layers} for canvas in canvases]


def draw_layers(layers: Collection[str], stencils: Stencils, size: Size, pixels: Pixels | None) -> dict[str, Tensor]:
    """Each as (B, H, W) or (B, C, H, W), from B images' stencils and their (B, C, H, W) `pixels`."""
    return draw_each_size(layers, [(stencils, size, pixels)])[0]


@in_float32
def draw_round_masks(
    layers: Collection[str], masks: Tensor, alpha: Tensor | None, pixels: Pixels | None
) -> dict[str, Tensor]:
    """`draw_layers` for (B, H, W) masks that are given. Cut-outs follow a working `alpha` wherever it agrees."""
    canvas = _Canvas(Stencils(masks.float(), None, None, None), (masks.shape[1], masks.shape[2]), pixels)
    canvas.masks = masks
    if alpha is not None and "cutouts" in layers:
        (mattes,) = draw_mattes([alpha], [canvas.photos], with_colours=True)
        is_mended = dilate(masks_of(mattes) != masks, round(_MENDING_REACH * max(canvas.size)))
        canvas.mattes = cut_out(canvas.photos, masks).where(is_mended[:, None], mattes) if is_mended.any() else mattes
    return {name: LAYERS[name].draw(canvas) for name in layers}
