"""Drawing an image's prompts as the planes that methods see."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.io.images import Size, Source
from cosal_torch.io.painted import read_painted_mask
from cosal_torch.prompt import Prompt, ShrunkPrompt

_CLICK_RADIUS = 1 / 96  # of the working side


@dataclass(frozen=True, kw_only=True, eq=False)
class OutlinedPrompt(Prompt):
    """Boxes, with the (H, W) bool outline of the things in them. Unlike a mask, it says nothing of the rest."""

    outline: Tensor


class _Raster(NamedTuple):
    """An image of `size`, seen at `shape`, by a method whose working images have `side`."""

    size: Size
    shape: Size
    side: int

    def clicks(self, points: Iterable[Sequence[float]]) -> Tensor:
        discs = torch.zeros(self.shape)
        for x, y in points:
            down, across = (
                (torch.arange(count) + 0.5) / self.side - (at + 0.5) / length * (count / self.side)
                for at, length, count in zip((y, x), self.size, self.shape)
            )
            discs[torch.hypot(down[:, None], across) <= max(_CLICK_RADIUS, 1 / self.side)] = 1
        return discs

    def boxes(self, boxes: Iterable[Sequence[float]]) -> Tensor:
        """1 on the pixels that a box touches. Its far edges may be the last pixels, or just beyond them."""
        within = torch.zeros(self.shape)
        for left, top, right, bottom in boxes:
            rows, columns = (
                slice(math.floor(max(first, 0) * count / length), math.ceil((last + 1) * count / length))
                for first, last, length, count in zip((top, left), (bottom, right), self.size, self.shape)
            )
            within[rows, columns] = 1
        return within

    def masks(self, sources: Iterable[Source]) -> Tensor:
        union = torch.zeros(self.size, dtype=torch.bool)
        for mask in map(read_painted_mask, sources):
            if mask.shape != self.size:
                sizes = f"{mask.shape[1]}x{mask.shape[0]}, but its image is {self.size[1]}x{self.size[0]}"
                raise ValueError(f"the prompt's mask is {sizes}")
            if not mask.any():
                raise ValueError("the prompt's mask is empty")
            union |= mask
        return self.shares(union)

    def shares(self, mask: Tensor) -> Tensor:
        """The part of each pixel that a mask covers, stretched so that even a speck fills one."""
        shares = resize(mask[None, None].float(), self.shape)[0, 0]
        return shares / shares.max()

    def planes(self, prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor, Tensor]:
        """Of prompts that are all about one thing."""
        inside = self.clicks(chain(*(one.points for one in prompts)))
        outside = self.clicks(chain(*(one.negatives for one in prompts)))
        boxed = self.boxes(chain(*(one.all_boxes for one in prompts)))
        if any(one.absent for one in prompts):
            outside.fill_(1)
        answers = []  # what is drawn, and how far that is the whole answer
        if masks := [one.mask for one in prompts if one.mask is not None and not isinstance(one, ShrunkPrompt)]:
            answers.append((self.masks(masks), torch.ones(self.shape)))
        for one in prompts:
            if isinstance(one, ShrunkPrompt):
                answers.append((self.shares(torch.as_tensor(one.mask)), torch.ones(self.shape)))
            if isinstance(one, OutlinedPrompt):
                within = self.boxes(one.all_boxes)
                answers.append((self.shares(one.outline) * within, within))
        if answers:
            drawn, extent = (torch.stack(planes).amax(0) for planes in zip(*answers))
            inside, outside = inside.maximum(drawn), outside.maximum((1 - drawn) * (1 - inside) * extent)
        return inside.minimum(1 - outside), outside, boxed


def draw_marks(
    prompts: Sequence[Prompt], size: Size, side: int, label: str | None = None, shape: Size | None = None
) -> Tensor:
    """-> (3, side, side) uint8 `INSIDE`, `OUTSIDE` and `BOXED` for the class `label`, or at `shape` for tiles.

    What is marked as another class is `OUTSIDE`, unless it is marked as this one too.
    """
    for prompt in prompts:
        prompt.check_fits(size)
    raster = _Raster(size, shape or (side, side), side)
    inside, outside, boxed = raster.planes([one for one in prompts if one.label in (label, None)])
    for rival in dict.fromkeys(one.label for one in prompts if one.is_positive and one.label not in (label, None)):
        theirs, not_theirs, their_boxes = raster.planes([one for one in prompts if one.label == rival])
        vaguely_theirs = their_boxes.minimum(1 - not_theirs).minimum(1 - boxed)
        outside = outside.maximum(theirs.maximum(vaguely_theirs).minimum(1 - inside))
    return to_uint8(torch.stack([inside, outside, boxed]))
