"""The marks that a user's prompts would leave on rendered scenes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from training.episodes import Mark
from training.scenes import Role

_CLICK_RADIUS = 1 / 96  # of the side
_BOX_ERROR = 0.04  # of the box's side


class Prompted(NamedTuple):
    marks: Tensor
    """(T, 3, S, S), as a method is given them."""
    marked: Tensor
    """(T, S, S) bool: the objects that the marks point at."""


def _pixel_in(weights: Tensor) -> Tensor:
    """(T, S, S) -> (T, 1) flat places, drawn at random, and most often well inside."""
    inner = weights * F.avg_pool2d(weights[:, None], 5, 1, 2)[:, 0] ** 4
    return (inner / torch.empty_like(inner).exponential_()).flatten(1).argmax(1, keepdim=True)


def _disc(pixel: Tensor, side: int) -> Tensor:
    steps = torch.arange(side, device=pixel.device)
    squares = (steps - pixel // side).square()[:, :, None] + (steps - pixel % side).square()[:, None]
    return squares <= max(1, _CLICK_RADIUS * side) ** 2


def _box_round(masks: Tensor) -> Tensor:
    side, spans = masks.shape[1], []
    steps = torch.arange(side, device=masks.device)
    for is_held in masks.any(2), masks.any(1):
        first, last = steps.where(is_held, side).amin(1, keepdim=True), steps.where(is_held, 0).amax(1, keepdim=True)
        before, after = _BOX_ERROR * (last - first) * (0.5 + torch.randn(2, *first.shape, device=masks.device))
        spans.append((steps >= first - before) & (steps <= last + after))
    return spans[0][:, :, None] & spans[1][:, None]


def prompt(roles: Tensor, instances: Tensor, kinds: Tensor, has_negative: Tensor) -> Prompted:
    """From (T, S, S) roles and instances, and each image's `Mark`."""
    target, side, kinds = roles == Role.TARGET, roles.shape[1], kinds[:, None, None]

    def instance_at(pixel: Tensor) -> Tensor:
        return target & (instances == instances.flatten(1).gather(1, pixel)[..., None])

    click = _pixel_in(target.float())
    first = instance_at(click)
    second = instance_at(_pixel_in((target & ~first).float())) & (kinds == Mark.TWO_BOXES)
    is_boxed, is_masked = (kinds == Mark.BOX) | (kinds == Mark.TWO_BOXES), kinds == Mark.MASK
    clicked = _disc(click, side) & (kinds == Mark.CLICK) & target.any((1, 2), keepdim=True)
    wrong = _pixel_in((roles == Role.DISTRACTOR) + 0.1 * (roles == Role.BACKGROUND))
    negative = _disc(wrong, side) & has_negative[:, None, None] & ~clicked
    inside, outside = target & is_masked | clicked, ~target & is_masked | negative | (kinds == Mark.ABSENT)
    marks = torch.stack([inside, outside, (_box_round(first) | _box_round(second)) & is_boxed], 1)
    return Prompted(marks.float(), torch.where(is_masked, target, first | second))
