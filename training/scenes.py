"""A training image as a stack of layers, each a warped and recoloured piece of the corpus."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from training.corpus import Annotation, Corpus, Thing

type Box = Sequence[float] | np.ndarray
WHOLE = (0.0, 0.0, 1.0, 1.0)
_NUMBERS = 256
_LUMA = np.array([0.299, 0.587, 0.114])
_ROUND_GREY = np.cross(np.eye(3), np.ones(3) / 3**0.5)


class Role(IntEnum):
    HIDDEN = 0
    BACKGROUND = 1
    DISTRACTOR = 2
    """Background that a user might click as not the object."""
    IGNORED = 3
    TARGET = 4


def warp(source: Box, place: Box = WHOLE, angle: float = 0.0, mirrored: bool = False) -> np.ndarray:
    """The (2, 3) map from an image to its source, in `grid_sample`'s terms, that shows one box in another."""
    (x0, y0, x1, y1), (left, top, right, bottom) = source, place
    across, down = (x1 - x0) / (right - left) * (-1 if mirrored else 1), (y1 - y0) / (bottom - top)
    cos, sin, x, y = math.cos(angle), math.sin(angle), left + right - 1, top + bottom - 1
    return np.array(
        [
            [across * cos, across * sin, x0 + x1 - 1 - across * (cos * x + sin * y)],
            [-down * sin, down * cos, y0 + y1 - 1 - down * (cos * y - sin * x)],
        ]
    )


def tint(
    hue: float = 0.0, saturation: float = 1.0, contrast: float = 1.0, gain: float | np.ndarray = 1.0
) -> np.ndarray:
    """A (4, 4) affine map of RGB in [0, 1]. `hue` is an angle."""
    turn = np.eye(3) + math.sin(hue) * _ROUND_GREY + (1 - math.cos(hue)) * _ROUND_GREY @ _ROUND_GREY
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = contrast * (_LUMA + saturation * (turn - _LUMA)), (1 - contrast) / 2
    matrix[:3] *= np.reshape(gain, (-1, 1))
    return matrix


_UNCHANGED = tint()


@dataclass(frozen=True)
class Layer:
    source: Annotation
    warp: np.ndarray
    roles: np.ndarray
    """(256,): the role of each number in the source's labels."""
    colours: np.ndarray

    @staticmethod
    def of(source: Annotation, warp: np.ndarray, rest: Role, **things_by_role: Iterable[Thing]) -> "Layer":
        roles = np.full(_NUMBERS, rest, np.uint8)
        for role, things in things_by_role.items():
            roles[[thing.number for thing in things]] = Role[role.upper()]
        return Layer(source, warp, roles, _UNCHANGED)

    def tinted(self, colours: np.ndarray) -> "Layer":
        return replace(self, colours=colours @ self.colours)

    def seen_through(self, outer: np.ndarray) -> "Layer":
        return replace(self, warp=self.warp @ np.vstack([outer, [0, 0, 1]]))


Scene = list[Layer]
"""From the back to the front. The first fills the image."""


class Layers(NamedTuple):
    """The layers at one depth, of those images in a batch that have so many."""

    images: np.ndarray
    photos: np.ndarray
    labels: np.ndarray
    warps: np.ndarray
    roles: np.ndarray
    colours: np.ndarray


def by_depth(scenes: Sequence[Scene]) -> list[Layers]:
    stacks = []
    for depth in range(max(map(len, scenes))):
        rows = [
            (image, one.source.photo, one.source.labels, np.float32(one.warp), one.roles, np.float32(one.colours[:3]))
            for image, scene in enumerate(scenes)
            for one in scene[depth : depth + 1]
        ]
        stacks.append(Layers(*map(np.array, zip(*rows))))
    return stacks


class Rendered(NamedTuple):
    images: Tensor
    """(T, 3, S, S) uint8."""
    roles: Tensor
    """(T, S, S)."""
    instances: Tensor
    """(T, S, S): a number for each thing in each layer."""


def _with_camera_faults(images: Tensor) -> Tensor:
    """Softer or sharper, with some noise."""
    sharpening, noise = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    softened = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return images.lerp(softened, 0.5 - 2 * sharpening).addcmul_(torch.randn_like(images), 0.025 * noise**3)


def render(stacks: Sequence[Layers], corpus: Corpus, side: int) -> Rendered:
    device, count = corpus.photos.device, len(stacks[0].images)
    images = torch.zeros(count, 3, side, side, device=device)
    roles, instances = torch.zeros(2, count, side, side, dtype=torch.int16, device=device)
    steps = (2 * torch.arange(side, device=device) + 1) / side - 1
    for depth, stack in enumerate(stacks):
        rows, photos, labels, warps, role_of, colours = (
            torch.from_numpy(field).to(device, non_blocking=True) for field in stack
        )
        grid = warps[:, None, None, :, 0] * steps[:, None] + warps[:, None, None, :, 2]
        grid = grid + warps[:, None, None, :, 1] * steps[:, None, None]
        padding, source = "zeros" if depth else "reflection", corpus.labels[labels, None]

        def sampled(planes: Tensor, mode: str, grid: Tensor = grid, padding: str = padding) -> Tensor:
            return F.grid_sample(planes.float(), grid, mode, padding, align_corners=False)

        def roles_at(numbers: Tensor, role_of: Tensor = role_of) -> Tensor:
            return role_of.gather(1, numbers.flatten(1).long()).view(numbers.shape)

        pixels = sampled(corpus.photos[photos].permute(0, 3, 1, 2), "bilinear").flatten(2)
        pixels = torch.baddbmm(colours[..., 3:], colours[..., :3] / 255, pixels).unflatten(2, (side, side))
        alpha = sampled(roles_at(source) != Role.HIDDEN, "bilinear")
        numbers = sampled(source, "nearest")[:, 0].short()
        is_shown = (alpha[:, 0] > 0.5) & ((role := roles_at(numbers)) != Role.HIDDEN)
        images[rows] = images[rows].lerp(pixels, alpha)
        roles[rows] = torch.where(is_shown, role, roles[rows])
        instances[rows] = torch.where(is_shown, numbers + depth * _NUMBERS, instances[rows])
    return Rendered(_with_camera_faults(images).mul_(255).add_(0.5).clamp_(0, 255).to(torch.uint8), roles, instances)
