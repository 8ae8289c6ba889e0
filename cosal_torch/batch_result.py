"""What the modules return: the same members as a `Result`, as stacked tensors on the device."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from cosal_torch.finishing.classes import ClassMaps
from cosal_torch.finishing.edges.mattes import masks_of
from cosal_torch.finishing.enlarging import (
    enlarge_along_edges,
    enlarge_alpha,
    enlarge_masks,
    enlarge_smoothly,
    without_haze,
)
from cosal_torch.finishing.layers import Shapes, outlined
from cosal_torch.finishing.working import Working
from cosal_torch.functional.masks.matting import cut_out
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.outputs.summary import Summary
from cosal_torch.result import Result
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.precision import in_float32


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult:
    """The result for a (..., 3, H, W) batch: `maps` (..., H, W) and `presence` (...) in [0, 1]."""

    maps: Tensor
    presence: Tensor
    images: Tensor
    """A uint8 copy of the batch, so that the caller may refill its buffer."""
    working: Working

    @staticmethod
    def enlarged(images: Tensor, working: Working, presence: Tensor) -> "BatchResult":
        maps, size = working.maps.flatten(0, -3), (images.shape[-2], images.shape[-1])
        if working.follows_edges:
            maps = enlarge_along_edges(without_haze(maps), working.images.flatten(0, -4), images.flatten(0, -4))
        else:
            maps = enlarge_smoothly(maps, size)
        return BatchResult(maps.view(*presence.shape, *size), presence, images, working)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes, if several were sought."""
        return self.working.classes.labels if self.working.classes else ()

    def label_maps(self) -> Tensor:
        """Uint8, shaped like `maps`: 0 for nothing, or else 1 + the place of the pixel's class in `labels`."""
        return self._stacked(self.flatten().label_maps(), self.maps.shape)

    def masks(self) -> Tensor:
        """Bool, shaped like `maps`."""
        if (alpha := self._shapes.alpha) is not None:
            return masks_of(enlarge_alpha(alpha, self.images.flatten(0, -4), with_colours=False)).view(self.maps.shape)
        return enlarge_masks(self._shapes.masks, self._shapes.guides, self.images.flatten(0, -4)).view(self.maps.shape)

    def boxes(self) -> Tensor:
        """(..., 4) xyxy of each mask's outermost pixels; zeros where it is empty."""
        return mask_boxes(self.masks())

    @cached_property
    def confidence(self) -> Tensor:
        """(...) in [0, 1]: an estimate of each mask's IoU with the true one."""
        return self.working.confidence(self._shapes, self.presence)

    def cutouts(self) -> Tensor:
        """(..., 4, H, W) uint8 RGBA."""
        if (alpha := self._shapes.alpha) is not None:
            cutouts = enlarge_alpha(alpha, self.images.flatten(0, -4), with_colours=True)
            return cutouts.contiguous().unflatten(0, self.presence.shape)
        return self._drawn(cut_out, channels=4)

    def overlays(self) -> Tensor:
        """(..., 3, H, W) uint8."""
        if self.labels:
            return self._stacked(self.flatten().overlays(), self.images.shape)
        return self._drawn(outlined, channels=3)

    def instances(self) -> list[dict[str, Tensor]]:
        """As `Result.instances`, for the images of each group in turn."""
        return list(self.flatten().instances())

    def save(self, folder: str | os.PathLike[str], *kinds: Any, **options: Any) -> Summary:
        """As `Result.save`."""
        return self.flatten().save(folder, *kinds, **options)

    def flatten(self) -> Result:
        """The same as one `Result` of all the images."""
        working = replace(
            self.working, images=self.working.images.flatten(0, -4), maps=self.working.maps.flatten(0, -3)
        )
        result = Result(working, self.presence.flatten(), self._originals())
        result.shapes = self._shapes
        return result

    def __repr__(self) -> str:
        return f"BatchResult of {self.working.method}: maps {tuple(self.maps.shape)} on {self.maps.device}"

    def _repr_png_(self) -> bytes | None:
        return self.flatten()._repr_png_()

    @cached_property
    def _shapes(self) -> Shapes:
        return self.working.shapes(self._originals() if self.working.refiner else [], self.maps.device)

    def _originals(self) -> list[Original]:
        return [Original.of(Pixels(image)) for image in self.images.flatten(0, -4)]

    def _stacked(self, pictures: Iterable[Tensor], shape: torch.Size) -> Tensor:
        return torch.stack(list(pictures)).view(shape) if self.presence.numel() else self.images.new_empty(shape)

    @in_float32
    def _drawn(self, draw: Callable[[Tensor, Tensor], Tensor], channels: int) -> Tensor:
        shape = (*self.presence.shape, channels, *self.maps.shape[-2:])
        if not self.presence.numel():
            return self.images.new_empty(shape)
        inputs, cost = [self.images.flatten(0, -4), self.masks().flatten(0, -3)], pixel_cost(*shape[-2:])
        return in_chunks(lambda *chunk: [draw(*chunk)], inputs, self.maps.device, cost)[0].contiguous().view(shape)


def _flatten_working(working: Working) -> tuple[list[Any], list[Any]]:
    *class_tensors, labels = working.classes or [()]
    return [working.images, working.maps, *class_tensors], [working.method, working.refiner, working.sought, *labels]


def _unflatten_working(tensors: Iterable[Any], names: list[Any]) -> Working:
    (images, maps, *class_tensors), (method, refiner, sought, *labels) = tensors, names
    classes = ClassMaps._make([*class_tensors, tuple(labels)]) if labels else None
    return Working(images, maps, method, refiner, sought, classes)


torch.export.register_dataclass(BatchResult, serialized_type_name="cosal_torch.BatchResult")
# As a dataclass its names would be outputs of the graph, and `torch.export.load` refuses those that are strings.
register_pytree_node(Working, _flatten_working, _unflatten_working, serialized_type_name="cosal_torch.Working")
