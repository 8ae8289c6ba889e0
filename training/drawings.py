"""Drawn pictures with exact labels, so that an object need not be of any class: shapes, swarms, strokes and posts."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

SIDE = 256
_MOST_IN_A_SWARM = 250


def _outline(random: np.random.Generator) -> np.ndarray:
    """(N, 2) corners within the unit circle: an ellipse, a blob, a polygon or a rectangle."""
    kind = random.integers(4)
    if kind == 3:
        return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2**0.5
    angles = np.linspace(0, 2 * np.pi, random.integers(3, 9) if kind == 2 else 64, endpoint=False)
    waves = [random.normal(0, 0.25 / order) * np.cos(order * angles + random.uniform(0, 7)) for order in range(2, 9)]
    radii = np.exp(np.sum(waves, 0) * (kind > 0))
    return np.stack([np.cos(angles), np.sin(angles)], 1) * (radii / radii.max())[:, None]


def _shape(pen: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    pen.polygon(((_outline(random) * 0.48 + 0.5) * SIDE).ravel().tolist(), 1)


def _swarm(pen: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    """Alike things on a jittered grid, apart or touching."""
    outline = _outline(random) * [1, random.uniform(0.6, 1)]
    step = SIDE / np.exp(random.uniform(np.log(3), np.log(16)))
    radius, jitter, filled = step * random.uniform(0.22, 0.65), step * random.uniform(0, 0.25), random.uniform(0.3, 1.3)
    centres = np.stack(np.meshgrid(*[np.arange(step / 2, SIDE, step)] * 2), 2).reshape(-1, 2)
    for number, centre in enumerate(random.permutation(centres)[: min(_MOST_IN_A_SWARM, int(filled * len(centres)))]):
        angle, size = random.uniform(0, 7), radius * random.uniform(0.85, 1.15)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        pen.polygon((outline @ turn * size + centre + random.normal(0, jitter, 2)).ravel().tolist(), number + 1)


def _strokes(pen: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    width, roughness = int(random.integers(2, 8)), random.uniform(0.05, 0.6)
    for number in range(random.integers(1, 3)):
        angles = random.uniform(0, 7) + random.normal(0, roughness, 60) + random.normal(0, 0.08, 60).cumsum()
        path = np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0) * 6
        path += random.uniform(0.3, 0.7, 2) * SIDE - path[len(path) // 2]
        pen.line(path.ravel().tolist(), number + 1, width, joint="curve")


def _posts(pen: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    width = int(random.integers(4, 18))
    for number, place in enumerate(random.uniform(0.25, 0.75, random.integers(1, 4)) * SIDE):
        pen.line([place, -20, place + random.normal(0, 6), SIDE + 20], number + 1, width)


KINDS: dict[str, tuple[Callable[[ImageDraw.ImageDraw, np.random.Generator], None], int]] = {
    "shape": (_shape, 500),
    "swarm": (_swarm, 300),
    "strokes": (_strokes, 150),
    "posts": (_posts, 50),
}
"""How to draw each kind, and how many the corpus has."""


def _surface(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(SIDE, SIDE, 3) floats: a piece of a photo, or a colour with some grain."""
    if random.random() < 0.3:
        span = random.uniform(0.15, 0.6) * len(photo)
        left, top = random.uniform(0, len(photo) - span, 2)
        return np.array(Image.fromarray(photo).resize((SIDE, SIDE), box=(left, top, left + span, top + span)), float)
    colour = random.uniform(0, 255, 3)
    colour += (colour.mean() - colour) * random.random() ** 2
    grain = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), np.exp(random.uniform(-1, 2)))
    return colour * random.choice([0.12, 1], p=[0.15, 0.85]) + (grain / grain.std())[..., None] * random.uniform(0, 12)


def _printed(surface: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With a line of letters, as on a label."""
    ink = Image.new("L", (SIDE, SIDE))
    letters = "".join(chr(code) for code in random.integers(48, 91, random.integers(3, 9)))
    ImageDraw.Draw(ink).text((SIDE / 2, SIDE / 2), letters, 255, anchor="mm", font_size=150 / len(letters) * 1.6)
    stretched = ink.resize((SIDE, SIDE), box=(0, SIDE * 0.3, SIDE, SIDE * 0.7))
    return surface + (random.uniform(0, 255) - surface) * np.array(stretched)[..., None] / 255


def draw(kind: str, photos: np.ndarray, random: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """A picture, and its (SIDE, SIDE) object numbers. Some surfaces are cut from the (N, s, s, 3) `photos`."""
    canvas = Image.new("L", (SIDE, SIDE))
    KINDS[kind][0](ImageDraw.Draw(canvas), random)
    numbers = np.array(canvas)
    back, front = (_surface(photos[random.integers(len(photos))], random) for _ in range(2))
    if np.abs(back - front).mean() < 30:
        front = 255 - front if abs(front.mean() - 128) > 40 else front / 3
    if kind == "shape" and random.random() < 0.35:
        front = _printed(front, random)
    is_interior = ndimage.maximum_filter(numbers, 2) == ndimage.minimum_filter(numbers, 2)
    rim = np.exp(-ndimage.distance_transform_edt(is_interior) / np.exp(random.uniform(0, 2.5)))
    shades = (1 - random.uniform(0, 0.6) * rim) * random.uniform(0.8, 1.1, 256)[numbers]
    pixels = np.where(numbers[..., None] > 0, front * shades[..., None], back).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(random.uniform(0.3, 0.9))), numbers
