"""A result at the working size, and the masks that are made of it there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.finishing.confidence import mask_confidence
from cosal_torch.finishing.masks import make_masks
from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.io.originals import Original
from cosal_torch.methods import METHODS
from cosal_torch.methods.interface import MapStyle
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.precision import in_float32

_MASK_SAY, _NEARLY_SURE = 0.7, 0.9


class Shapes(NamedTuple):
    """The masks of T images, before they are enlarged."""

    masks: Tensor
    """(T, s, s) bool."""
    guides: Tensor
    """(T, 3, s, s) uint8: the images at that size."""
    owners: Tensor | None
    """(T, s, s) uint8, from a refiner: which object each pixel is on, counted from one."""


@dataclass(frozen=True, eq=False)
class Working:
    """(..., 3, S, S) uint8 images and their (..., S, S) maps, with the names of their method and of any refiner."""

    images: Tensor
    maps: Tensor
    method: str
    refiner: str | None = None

    @property
    def follows_edges(self) -> bool:
        return METHODS[self.method].style is MapStyle.SHARP

    def _flat(self) -> tuple[Tensor, Tensor]:
        return self.images.flatten(0, -4), self.maps.flatten(0, -3)

    @in_float32
    def masks(self, device: torch.device) -> Tensor:
        """Unrefined, and shaped like `maps`."""
        if not self.maps.numel():
            return self.maps.bool()
        cost, style = pixel_cost(*self.maps.shape[-2:]), METHODS[self.method].style
        (masks,) = in_chunks(lambda images, maps: [make_masks(images, maps, style)], self._flat(), device, cost)
        return masks.view(self.maps.shape)

    @in_float32
    def shapes(self, originals: Sequence[Original], device: torch.device) -> Shapes:
        (images, maps), masks = self._flat(), self.masks(device).flatten(0, -3)
        if self.refiner is None or not len(masks):
            return Shapes(masks, images, None)

        def read(index: int, side: int) -> Tensor:
            if originals[index].source:
                with suppress(OSError, ValueError):  # it is reported for that image alone, when its edges are drawn
                    return originals[index].read_shrunk(side)
            return resize_images(images[index, None], side)[0]

        # A map that needs a cut to become a mask is no probability, so there the mask has the larger say.
        beliefs = (
            maps if self.follows_edges else maps.lerp(masks.float(), _MASK_SAY).clamp_(max=_NEARLY_SURE) * (maps > 0)
        )
        owners, guides = load_refiner(self.refiner, device).refine_all(read, masks, beliefs)
        return Shapes(owners > 0, guides, owners)

    @in_float32
    def confidence(self, shapes: Shapes, presence: Tensor) -> Tensor:
        """Shaped like `presence`, and on its device."""
        if not presence.numel():
            return presence
        maps = self._flat()[1]
        inputs = shapes.masks, shapes.guides, maps, presence.flatten().to(maps.device)
        cost = pixel_cost(*maps.shape[1:])
        judge = partial(mask_confidence, method=self.method)
        (found,) = in_chunks(lambda *chunk: [judge(*chunk)], inputs, presence.device, cost)
        return found.to(presence.device).view(presence.shape)
