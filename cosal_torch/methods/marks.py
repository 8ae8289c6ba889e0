"""Prompts as methods see them: planes at the working size."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.matching.groups import BOXED, INSIDE, OUTSIDE

FULL = 255
"""The level at which a uint8 plane marks all of a pixel."""


def confine_to_boxes(planes: Tensor) -> Tensor:
    """(..., 3, H, W) uint8 planes, with all that lies beyond an image's boxes `OUTSIDE`."""
    inside, outside, boxed = planes.unbind(-3)
    outside = outside.maximum(boxed.amax((-2, -1), keepdim=True) - boxed)
    return torch.stack([inside.minimum(FULL - outside), outside, boxed], -3)


def obey(maps: Tensor, planes: Tensor) -> Tensor:
    """(..., H, W) maps, held to what their (..., 3, H, W) uint8 planes say."""
    inside, outside, _ = (planes / FULL).unbind(-3)
    return maps.maximum(inside).minimum(1 - outside)


class Marks(NamedTuple):
    """The prompts of a stack. Few images have one, so each names a row of the planes, of which the first is blank."""

    planes: Tensor
    """(1 + prompts, 3, S, S) uint8: `INSIDE`, `OUTSIDE` and `BOXED`."""
    rows: Tensor
    """(T,) int64."""

    @staticmethod
    def of(planes: Mapping[int, Tensor], count: int, device: torch.device) -> "Marks | None":
        """From the (3, S, S) planes of some of `count` images, on the host. None if they mark nothing."""
        if not (marked := {place: one for place, one in planes.items() if one.any()}):
            return None
        stack, rows = list(marked.values()), torch.zeros(count, dtype=torch.int64)
        rows[list(marked)] = torch.arange(1, len(marked) + 1)
        return Marks(torch.stack([torch.zeros_like(stack[0]), *stack]).to(device), rows.to(device))

    @property
    def is_marked(self) -> Tensor:
        """(T,), in any way."""
        return self.rows > 0

    @property
    def is_positive(self) -> Tensor:
        """(T,): the image has a mask, a box or a click on the object."""
        return (self.planes[:, INSIDE].maximum(self.planes[:, BOXED]).amax((1, 2)) > 0)[self.rows]

    @property
    def is_absent(self) -> Tensor:
        """(T,): the image is a counter-example, all of which is `OUTSIDE`."""
        return (self.planes[:, OUTSIDE].amin((1, 2)) == FULL)[self.rows]
