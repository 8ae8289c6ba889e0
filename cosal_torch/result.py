"""What co-saliency returns. Maps are found at the working size and enlarged from there."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, overload

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.guided import guided_filter
from cosal_torch.functional.masks.cut import cosegment
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Size, Source, read_image
from cosal_torch.runtime.chunks import in_chunks
from cosal_torch.runtime.precision import in_float32


class Finish(NamedTuple):
    """How a method's working maps become masks and full-size maps."""

    threshold: float
    """The level at which a pixel is as likely object as not."""
    follows_edges: bool
    """Whether enlarged maps take the original's edges. Masks always do."""
    has_grey_background: bool = False
    """If so, the threshold rises to clear the map's mean."""

    def cut(self, images: Tensor, maps: Tensor) -> list[Tensor]:
        return [cosegment(images, maps, self.thresholds(maps))]

    def thresholds(self, maps: Tensor) -> Tensor:
        return (maps.mean((1, 2)) * (1.1 * self.has_grey_background)).clamp(self.threshold, 0.6)


class Working(NamedTuple):
    """A result at the working size: (..., 3, S, S) uint8 images and their (..., S, S) maps."""

    images: Tensor
    maps: Tensor
    finish: Finish

    @in_float32
    def masks(self, device: torch.device) -> Tensor:
        flat = self.images.flatten(0, -4), self.maps.flatten(0, -3)
        return in_chunks(self.finish.cut, flat, device)[0].view(self.maps.shape) if len(flat[1]) else self.maps.bool()


@in_float32
def enlarge(planes: Tensor, size: Size, images: Tensor, originals: Tensor | None) -> Tensor:
    """(B, S, S) maps or masks of the working images -> `size`, along the edges of the originals if given."""
    if originals is None or size == planes.shape[1:] or not len(planes):
        enlarged = resize(planes[:, None].float(), size)[:, 0].clamp(0, 1)
    else:
        cost = max(1, size[0] * size[1] // (8 * planes.shape[1] ** 2))
        (enlarged,) = in_chunks(
            lambda *chunk: (guided_filter(*chunk),), (planes, images, originals), planes.device, cost
        )
    return enlarged > 0.5 if planes.dtype == torch.bool else enlarged


class BatchResult(NamedTuple):
    """The result for a (..., 3, H, W) batch, on its device: `maps` (..., H, W) and `presence` (...) in [0, 1]."""

    maps: Tensor
    presence: Tensor
    images: Tensor
    working: Working

    @staticmethod
    def enlarged(images: Tensor, working: Working, presence: Tensor) -> "BatchResult":
        maps = _enlarge_batch(working.maps, working, images, working.finish.follows_edges)
        return BatchResult(maps, presence, images, working)

    def masks(self) -> Tensor:
        """Bool, shaped like `maps`. Each call runs the graph cuts."""
        return _enlarge_batch(self.working.masks(self.maps.device), self.working, self.images, follows_edges=True)

    def boxes(self) -> Tensor:
        """(..., 4) xyxy of each mask's outermost pixels; zeros where it is empty."""
        return mask_boxes(self.masks())


def _enlarge_batch(planes: Tensor, working: Working, images: Tensor, follows_edges: bool) -> Tensor:
    size = (images.shape[-2], images.shape[-1])
    originals = images.flatten(0, -4) if follows_edges else None
    enlarged = enlarge(planes.flatten(0, -3), size, working.images.flatten(0, -4), originals)
    return enlarged.view(*planes.shape[:-2], *size)


class LazySequence(Sequence[Tensor]):
    """Tensors that are made each time they are asked for, since all of them at once might not fit in memory."""

    def __init__(self, make: Callable[[int], Tensor], indices: range) -> None:
        self._make, self._indices = make, indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> "LazySequence": ...
    def __getitem__(self, index: int | slice) -> "Tensor | LazySequence":
        if isinstance(index, slice):
            return LazySequence(self._make, self._indices[index])
        return self._make(self._indices[index])


class Result:
    """The result for images of any sizes. `presence` is (N,) in [0, 1]: does the image hold the common object?

    Edges come from the `sources`, which are read again then, so they must not change in the meantime.
    """

    def __init__(
        self, working: Working, presence: Tensor, sizes: Sequence[Size], sources: Sequence[Source | None]
    ) -> None:
        self.working, self.presence, self.sizes, self.sources = working, presence, sizes, sources

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def maps(self) -> Sequence[Tensor]:
        """One float32 (H, W) map in [0, 1] per image, at that image's size."""
        return self._enlarged(self.working.maps, self.working.finish.follows_edges)

    def masks(self) -> Sequence[Tensor]:
        """One bool (H, W) mask per image."""
        return self._enlarged(self._working_masks, follows_edges=True)

    def boxes(self) -> Tensor:
        """(N, 4) xyxy of each mask's outermost pixels; zeros where it is empty."""
        boxes = [mask_boxes(mask) for mask in self.masks()]
        return torch.stack(boxes) if boxes else self.presence.new_zeros(0, 4)

    @cached_property
    def _working_masks(self) -> Tensor:
        return self.working.masks(self.presence.device)

    def _enlarged(self, planes: Tensor, follows_edges: bool) -> LazySequence:
        def make(index: int) -> Tensor:
            device, source, size = self.presence.device, self.sources[index], self.sizes[index]
            original = read_image(source)[None].to(device) if follows_edges and source is not None else None
            if original is not None and original.shape[2:] != size:
                raise ValueError(f"image {index} has changed size since its group was processed")
            plane, image = planes[index, None].to(device), self.working.images[index, None].to(device)
            return enlarge(plane, size, image, original)[0]

        return LazySequence(make, range(len(self)))
