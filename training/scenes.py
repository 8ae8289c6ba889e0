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
_ALPHA_SAMPLES = 4  # along the side of a patch
_FOREGROUND_POWER = 0.7  # a patch that is half object looks mostly like the object to a backbone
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


class _Sampler:
    """The layers at one depth, on a device, and where an image of `side` samples their sources."""

    def __init__(self, stack: Layers, depth: int, corpus: Corpus, side: int) -> None:
        device = corpus.photos.device
        self.rows, self.photos, labels, warps, self._roles, self.colours = (
            torch.from_numpy(field).to(device, non_blocking=True) for field in stack
        )
        steps = (2 * torch.arange(side, device=device) + 1) / side - 1
        across = warps[:, None, None, :, 0] * steps[:, None] + warps[:, None, None, :, 2]
        self._grid = across + warps[:, None, None, :, 1] * steps[:, None, None]
        self.labels, self._is_backmost = corpus.labels[labels, None], depth == 0

    def sampled(self, planes: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
        padding = "reflection" if self._is_backmost else padding
        return F.grid_sample(planes.float(), self._grid, mode, padding, align_corners=False)

    def roles_at(self, numbers: Tensor) -> Tensor:
        return self._roles.gather(1, numbers.flatten(1).long()).view(numbers.shape)

    def alpha(self) -> Tensor:
        return self.sampled(self.roles_at(self.labels) != Role.HIDDEN)


def render(stacks: Sequence[Layers], corpus: Corpus, side: int) -> Rendered:
    device, count = corpus.photos.device, len(stacks[0].images)
    images = torch.zeros(count, 3, side, side, device=device)
    roles, instances = torch.zeros(2, count, side, side, dtype=torch.int16, device=device)
    for depth, stack in enumerate(stacks):
        layers = _Sampler(stack, depth, corpus, side)
        rows, colours, alpha = layers.rows, layers.colours, layers.alpha()
        pixels = layers.sampled(corpus.photos[layers.photos].permute(0, 3, 1, 2)).flatten(2)
        pixels = torch.baddbmm(colours[..., 3:], colours[..., :3] / 255, pixels).unflatten(2, (side, side))
        numbers = layers.sampled(layers.labels, "nearest")[:, 0].short()
        is_shown = (alpha[:, 0] > 0.5) & ((role := layers.roles_at(numbers)) != Role.HIDDEN)
        images[rows] = images[rows].lerp(pixels, alpha)
        roles[rows] = torch.where(is_shown, role, roles[rows])
        instances[rows] = torch.where(is_shown, numbers + depth * _NUMBERS, instances[rows])
    return Rendered(_with_camera_faults(images).mul_(255).add_(0.5).clamp_(0, 255).to(torch.uint8), roles, instances)


def render_planes(stacks: Sequence[Layers], corpus: Corpus, planes: Tensor, side: int) -> Tensor:
    """The same scenes, made of each photo's (g, g, C) `planes` in place of its pixels -> (T, C, side, side)."""
    rendered = torch.zeros(len(stacks[0].images), planes.shape[3], side, side, device=planes.device)
    for depth, stack in enumerate(stacks):
        layers = _Sampler(stack, depth, corpus, side)
        alpha = F.avg_pool2d(_Sampler(stack, depth, corpus, _ALPHA_SAMPLES * side).alpha(), _ALPHA_SAMPLES)
        own = layers.sampled(planes[layers.photos].permute(0, 3, 1, 2), padding="border")
        rendered[layers.rows] = rendered[layers.rows].lerp(own, alpha.pow(_FOREGROUND_POWER))
    return rendered
