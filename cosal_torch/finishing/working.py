"""A result at the working size, and the masks that are made of it there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cosal_torch.finishing.classes import ClassMaps
from cosal_torch.finishing.confidence import mask_confidence
from cosal_torch.finishing.edges.outlines import redraw_outlines
from cosal_torch.finishing.layers import Shapes
from cosal_torch.finishing.masks import make_masks
from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.finishing.refining.sam import SIDE as REFINER_SIDE
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.io.originals import Original
from cosal_torch.methods import METHODS
from cosal_torch.methods.interface import MapStyle
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.side_by_side import in_shares
from cosal_torch.runtime.threads import map_in_threads, own_cores

_MASK_SAY, _NEARLY_SURE = 0.7, 0.9


@dataclass(frozen=True, eq=False)
class Working:
    """(..., 3, S, S) uint8 images and their (..., S, S) maps, with the names of their method and of any refiner."""

    images: Tensor
    maps: Tensor
    method: str
    refiner: str | None = None
    sought: str = ""
    """The digest of the fitted object that was searched for, if one was."""
    classes: ClassMaps | None = None
    """Of the images in one flat stack, if several classes were sought."""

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

        def make(images: Tensor, maps: Tensor) -> list[Tensor]:
            # Mending would find thin parts on a plain backdrop even in the dimmed map of an image without the object.
            is_shown = maps.amax((1, 2), keepdim=True) > (0 if style is MapStyle.GREY else 0.5)
            return [make_masks(images, maps, style) & is_shown]

        (masks,) = in_shares(make, self._flat(), device, cost)
        return masks.view(self.maps.shape)

    @in_float32
    def shapes(self, originals: Sequence[Original], device: torch.device, large: Tensor | None = None) -> Shapes:
        """A refiner reads the originals again, unless it is given the images at its own size as `large`."""
        (images, maps), masks = self._flat(), self.masks(device).flatten(0, -3)
        if self.refiner is None or not len(masks):
            return self._with_edges(Shapes(masks, images), device)

        def read_one(index: int) -> Tensor:
            if originals[index].source:
                with suppress(OSError, ValueError):  # it is reported for that image alone, when its edges are drawn
                    return originals[index].read_shrunk(REFINER_SIDE).to(device)
            return resize_images(images[index, None], REFINER_SIDE)[0].to(device)

        def read(span: slice) -> Tensor:
            if large is not None:
                return large[span]
            indices = range(len(masks))[span]
            threads = min(own_cores(), len(indices)) if len(indices) > 1 else 0
            return torch.stack(list(map_in_threads(read_one, indices, threads)))

        # A map that needs a cut to become a mask is no probability, so there the mask has the larger say.
        beliefs = (
            maps if self.follows_edges else maps.lerp(masks.float(), _MASK_SAY).clamp_(max=_NEARLY_SURE) * (maps > 0)
        )
        instance_ids, guides = load_refiner(self.refiner, device).refine_all(read, masks, beliefs)
        return self._with_edges(Shapes(instance_ids > 0, guides, instance_ids), device)

    def _with_edges(self, shapes: Shapes, device: torch.device) -> Shapes:
        if not self.follows_edges or not len(shapes.masks):
            return shapes
        inputs, cost = (shapes.masks, shapes.guides, self._flat()[1]), pixel_cost(*shapes.masks.shape[1:])
        masks, alpha = in_shares(partial(redraw_outlines, are_refined=self.refiner is not None), inputs, device, cost)
        return shapes._replace(masks=masks, alpha=alpha)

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
