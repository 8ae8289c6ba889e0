"""Scenes with a known alpha: real photos, and objects that are composed over backgrounds.

Lengths are in pixels. The ranges and chances in the calls are the augmentation's own settings.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from training.edge_examples.camera import photographed
from training.edge_examples.errors import like_a_decoder
from training.edge_examples.photos import crops
from training.edge_examples.sampling import (
    blurred,
    chance,
    log_uniform,
    off_centre,
    outline_places,
    rotated,
    sampled,
    slopes,
    smooth_noise,
    uniform,
    warped,
)

_COMPOSED_SHARE = 1 / 2
_REAL_ZOOMS = (0.5, 1.15)  # any closer, and the labels' own errors show
_COMPOSED_ZOOMS, _BACKGROUND_ZOOMS = (0.6, 2.5), (0.4, 2.5)
_OWN_MAP_SHARE = 0.8  # of real photos; the rest get simulated errors, as composed scenes do
_STRANDS_PER_PIXEL = 2.5  # of the scene's side
_STRAND_POINTS = 96
_SUPERSAMPLING = 2


class Scenes(NamedTuple):
    """Each is (B, C, S, S) in [0, 1]."""

    images: Tensor
    alpha: Tensor
    rough: Tensor
    """A decoder's map, real or simulated."""
    foreground: Tensor
    has_foreground: Tensor
    """One where the object's own colours are known."""


def _inside(field: Tensor) -> Tensor:
    """The antialiased region where a smooth field is positive."""
    return (0.5 + 2 * field / torch.hypot(*slopes(field)).clamp(min=1e-5)).clamp_(0, 1)


def _superellipse(like: Tensor, radii: tuple[float, float]) -> Tensor:
    """About the distance inside a shape, from a diamond to a box, whose outline passes near the middle."""
    x, y = rotated(*off_centre(like), uniform(like, 0, 2 * math.pi) * chance(like, 0.7))
    width, height = log_uniform(like, *radii, channels=2).split(1, 1)
    bearing, power = uniform(like, 0, 2 * math.pi), log_uniform(like, 1.2, 12)
    across, down = (x / width - bearing.cos()).abs_().add_(0.01), (y / height - bearing.sin()).abs_().add_(0.01)
    return (1 - (across**power + down**power) ** (1 / power)) * width.minimum(height)


def _drawn_shapes(like: Tensor) -> Tensor:
    """Two joined shapes, or a scatter of blobs."""
    joined = _superellipse(like, (20, 110)).maximum(_superellipse(like, (4, 50)))
    joined = joined + smooth_noise(like, 12) * (uniform(like, 0, 3) * chance(like, 0.4))
    blobs = blurred(smooth_noise(like, 6), uniform(like, 2, 7))
    blobs = blobs / blobs.std((2, 3), keepdim=True) - uniform(like, 0.3, 1.4)
    return _inside(joined.where(chance(like, 0.8), blobs))


def _straps(like: Tensor) -> Tensor:
    """A thin loop through the outline: a strap, a handle or a wire."""
    distance = _superellipse(like, (14, 70))
    half_width = log_uniform(like, 0.5, 4) * torch.hypot(*slopes(distance)) / 2
    return _inside(distance + half_width) - _inside(distance - half_width)


def _strands(bodies: Tensor) -> tuple[Tensor, Tensor]:
    """Curved hairs that grow from the outline -> their coverage, and their shade about zero."""
    count, side = len(bodies), bodies.shape[-1]
    strands, canvas = round(_STRANDS_PER_PIXEL * side), _SUPERSAMPLING * side
    root_x, root_y = outline_places(bodies, strands)
    inward_x, inward_y = sampled(torch.cat(slopes(blurred(bodies, 4.0)), 1), root_x, root_y).split(1, 1)
    turn, bend = torch.randn_like(root_x), torch.randn_like(root_x)
    length, shade, rank = (torch.rand_like(root_x) for _ in range(3))
    along = torch.linspace(-0.15, 1, _STRAND_POINTS, device=bodies.device)
    angle = torch.atan2(-inward_y, -inward_x) + uniform(bodies, -0.8, 0.8) + turn * uniform(bodies, 0.1, 0.5)
    angle = angle + bend * uniform(bodies, 0, 0.4) * along
    distance = along * (0.3 + 0.7 * length) * log_uniform(bodies, 5, 70)
    aside = torch.linspace(-0.5, 0.5, 3, device=bodies.device)[:, None, None] * uniform(bodies, 0.1, 1.4)
    x, y = rotated(distance, aside, angle)
    column, row = ((_SUPERSAMPLING * (at + side / 2)).floor_() for at in (root_x + x, root_y + y))
    is_drawn = (column.minimum(row) >= 0) & (column.maximum(row) < canvas) & (rank < log_uniform(bodies, 0.1, 1.5))
    places = ((row * canvas + column) * is_drawn).long().flatten(1)
    shades = ((1 + shade) * is_drawn).flatten(1)
    drawn = bodies.new_zeros(count, canvas**2).scatter_reduce_(1, places, shades, "amax").view(count, 1, canvas, canvas)
    coverage, shading = (F.avg_pool2d(planes, _SUPERSAMPLING) for planes in (drawn.clamp(max=1), drawn))
    return coverage, shading - 1.5 * coverage


def _plain(like: Tensor, colour: Tensor) -> Tensor:
    return colour + smooth_noise(like, 96) * (uniform(like, 0, 0.05) * chance(like, 0.6))


def _backdrop_colours(like: Tensor) -> Tensor:
    """White, pale, dark or any, as a green screen is."""
    any_colour = uniform(like, -0.2, 1.2, channels=3).clamp_(0, 1)
    grey = uniform(like, 0.85, 1.1).clamp_(max=1).where(chance(like, 0.8), uniform(like, 0, 0.3))
    return any_colour.where(chance(like, 0.45), grey.lerp(any_colour, uniform(like, 0, 0.25) * chance(like, 0.4)))


def _extended(colours: Tensor, bodies: Tensor) -> Tensor:
    """The bodies' colours, carried on outwards."""
    sums = blurred(torch.cat([colours * bodies, bodies], 1), 4.0)
    sums = sums + 1e-3 * sums.mean((2, 3), keepdim=True)
    return (sums[:, :3] / sums[:, 3:].clamp(min=1e-12)).lerp(colours, bodies)


def _bodies(photos: Tensor, side: int, backdrop_colours: Tensor) -> tuple[Tensor, Tensor]:
    """-> colours and coverage. A real object is trimmed, or it would bring a rim of its own background."""
    images, masks, _ = crops(photos, side, _COMPOSED_ZOOMS)
    bodies = _inside(blurred(masks, 2.0) - 0.85)
    is_own = chance(masks, 0.45)
    bodies = bodies.where(is_own | chance(masks, 0.3), _drawn_shapes(masks))

    paint = uniform(masks, 0, 1, channels=3) * uniform(masks, 0.2, 1)
    faint = backdrop_colours + log_uniform(masks, 0.025, 0.15) * (0.6 - backdrop_colours.mean(1, keepdim=True)).sign()
    painted = _plain(masks, paint.where(chance(masks, 0.7), faint))
    colours = images.where(is_own, painted.lerp(images.roll(1, 0).mT, uniform(masks, -1, 1.5).clamp_(0, 1)))
    # A round object grows darker or brighter towards its rim.
    shine = (smooth_noise(masks, 48) * uniform(masks, 0, 0.8) + uniform(masks, -1, 0.6)) * chance(masks, 0.5)
    colours = (colours * (1 + shine * (1 - blurred(bodies, log_uniform(masks, 1.5, 12))))).clamp_(0, 1)
    # A drawing has an inked outline, within which it may be just like its backdrop.
    is_inked, ink = chance(masks, 0.12) & ~is_own, 1 - _inside(blurred(bodies, uniform(masks, 1, 3)) - 0.9)
    colours = colours.where(~is_inked | chance(masks, 0.5), backdrop_colours)
    return _extended(colours.lerp(uniform(masks, 0, 0.2), ink * is_inked), bodies), bodies


def _backgrounds(photos: Tensor, bodies: Tensor, backdrop_colours: Tensor, is_plain: Tensor) -> Tensor:
    """Photos, out of focus or as grainy as gravel, or plain backdrops, with the bodies' shadows on them."""
    images = crops(photos, bodies.shape[-1], _BACKGROUND_ZOOMS, on_outline=False).images
    grain = sum(smooth_noise(bodies, wavelength) * uniform(bodies, 0, 0.35) for wavelength in (2, 4, 9))
    images = blurred(images * (1 + grain * chance(bodies, 0.4)), log_uniform(bodies, 0.1, 3))
    images = images.where(~is_plain, _plain(bodies, backdrop_colours))
    shadows = blurred(warped(bodies, uniform(bodies, 2, 10), wavelength=128), log_uniform(bodies, 1, 8))
    return (images * (1 - shadows * (uniform(bodies, 0, 0.9) * chance(bodies, 0.45)))).clamp_(0, 1)


def _composed(photos: Tensor, background_photos: Tensor, side: int) -> Scenes:
    backdrop_colours = _backdrop_colours(torch.empty(len(photos), device=photos.device))
    colours, bodies = _bodies(photos, side, backdrop_colours)
    is_plain = chance(bodies, 0.45)
    backgrounds = _backgrounds(background_photos, bodies, backdrop_colours, is_plain)

    is_furry = chance(bodies, 0.35)
    straps, (fur, shading) = _straps(bodies) * (chance(bodies, 0.3) & ~is_furry), _strands(bodies)
    colours = colours.lerp(uniform(bodies, 0, 0.6, channels=3), straps * (1 - bodies) * chance(bodies, 0.3))
    colours = (colours * (1 + shading * is_furry * uniform(bodies, 0, 0.7))).clamp_(0, 1)
    fur = fur * is_furry * uniform(bodies, 0.6, 1.6).clamp_(max=1)
    alpha = 1 - (1 - bodies) * (1 - straps) * (1 - fur)
    # A decoder may take all of a fringe or none, and miss a strap.
    fringe = (blurred(fur, 2.0) * (uniform(bodies, -1, 5) + smooth_noise(bodies, 48))).clamp_(0, 1)
    # Only on a plain backdrop can a missed strap be told from the background.
    silhouettes = bodies.maximum(straps * (chance(bodies, 0.3) | ~is_plain)).maximum(fringe)

    defocus = log_uniform(bodies, 0.2, 0.7).where(chance(bodies, 0.65), log_uniform(bodies, 0.7, 2.5))
    weighted, alpha = blurred(torch.cat([colours * alpha, alpha], 1), defocus).clamp_(0, 1).split(3, 1)
    foreground = (weighted + 1e-4 * colours) / (alpha + 1e-4)
    # A backdrop's light spills on the rim, and changes its hue.
    spill = (1 - blurred(alpha, 1.5)) * (uniform(bodies, 0, 0.6) * chance(bodies, 0.3))
    lit = foreground + spill * (backgrounds - backgrounds.mean(1, keepdim=True))
    images = photographed(backgrounds.lerp(lit, alpha))
    return Scenes(images, alpha, like_a_decoder(silhouettes, images), foreground, torch.ones_like(alpha))


def make_scenes(photos: Tensor, side: int) -> Scenes:
    """One scene for each of the (B, 5, s, s) uint8 photos that `load_photos` gives."""
    composed = round(_COMPOSED_SHARE * len(photos))
    images, masks, maps = crops(photos[composed:], side, _REAL_ZOOMS)
    rough = maps.where(chance(maps, _OWN_MAP_SHARE), like_a_decoder(masks, images))
    real = Scenes(images, masks, rough, images, torch.zeros_like(masks))
    return Scenes(*map(torch.cat, zip(_composed(photos[:composed], photos[-composed:], side), real)))
