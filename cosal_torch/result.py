"""What co-saliency returns for images of any sizes. Maps are found at the working size, and enlarged from there."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from cosal_torch.finishing import pictures
from cosal_torch.finishing.lazy import LazySequence
from cosal_torch.finishing.pictures import Pictures, Shape
from cosal_torch.finishing.working import Shapes, Working
from cosal_torch.functional.masks.outlines import outline_rules
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Size
from cosal_torch.io.originals import Original
from cosal_torch.io.profiles import from_srgb
from cosal_torch.outputs.saving import save_pictures
from cosal_torch.outputs.sheet import contact_sheet
from cosal_torch.runtime.chunks import each_chunk, pixel_cost
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.threads import map_in_threads, own_cores

_Item = TypeVar("_Item")


def _read_ahead(one: Pictures) -> Pictures:
    if isinstance(one.original.source, str):
        one.pixels  # noqa: B018 - kept, once it has been read
    return one


class Result:
    """The result for N images. `presence` is (N,) in [0, 1]: does the image hold the common object?

    Whatever is full-size comes as a lazy sequence. Going through one decodes the files ahead, in threads.
    """

    def __init__(self, working: Working, presence: Tensor, originals: Sequence[Original]) -> None:
        self.working, self.presence, self.originals = working, presence, originals

    def __len__(self) -> int:
        return len(self.originals)

    @property
    def sizes(self) -> list[Size]:
        """The height and width of each image."""
        return [original.size for original in self.originals]

    @property
    def maps(self) -> Sequence[Tensor]:
        """One float32 (H, W) map in [0, 1] per image."""
        return self._each(lambda one: one.map, needs_masks=False)

    def masks(self) -> Sequence[Tensor]:
        """One bool (H, W) mask per image."""
        return self._each(lambda one: one.mask)

    def boxes(self) -> Tensor:
        """(N, 4) xyxy of each mask's outermost pixels; zeros where it is empty."""
        boxes = [mask_boxes(mask) for mask in self.masks()]
        return torch.stack(boxes) if boxes else self.presence.new_zeros(0, 4)

    @cached_property
    def confidence(self) -> Tensor:
        """(N,) in [0, 1]: an estimate of each mask's IoU with the true one."""
        return self.working.confidence(self.shapes, self.presence)

    def cutouts(self, *, trim: bool = False) -> Sequence[Tensor]:
        """One uint8 (4, H, W) RGBA picture per image, with a soft edge. `trim` crops each to its object."""
        return self._each(pictures.trimmed_cutout if trim else pictures.cutout)

    def overlays(self) -> Sequence[Tensor]:
        """One uint8 (3, H, W) picture per image, dimmed outside its outlined mask."""
        return self._each(pictures.overlay)

    def instances(self) -> Sequence[dict[str, Tensor]]:
        """Each mask's K objects, best first: bool `masks` (K, 1, H, W), `boxes` (K, 4), `scores` and `labels` (K,)."""
        return self._each(lambda one: one.instances.as_detections(self.presence.device))

    def save(
        self,
        folder: str | os.PathLike[str],
        kinds: Iterable[str] = ("maps", "masks", "cutouts", "overlays"),
        *,
        trim: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write pictures and an index, as `cosal run` does. Images that are not files are named by their places."""
        save_pictures(self.on_host(), self.presence, self.confidence, folder, kinds, trim=trim, overwrite=overwrite)

    @cached_property
    def shapes(self) -> Shapes:
        """The masks before they are enlarged."""
        return self.working.shapes(self.originals, self.presence.device)

    def on_host(self) -> list[Pictures]:
        """Each image's part, for threads to draw from."""
        working = replace(self.working, images=self.working.images.cpu(), maps=self.working.maps.cpu())
        masks, guides, owners = self.shapes
        guides = working.images if owners is None else guides.cpu()
        shapes = Shapes(masks.cpu(), guides, None if owners is None else owners.cpu())
        return _split(working, self.presence.cpu(), self.originals, shapes, range(len(self)), torch.device("cpu"))

    def __repr__(self) -> str:
        if not len(self):
            return f"Result of {self.working.method}: no images"
        low, high = self.presence.aminmax()
        found = f"the object is in {int((self.presence > 0.5).sum())} of {len(self)} images"
        return f"Result of {self.working.method}: {found}, with presence {low:.2f} to {high:.2f}"

    def _repr_png_(self) -> bytes | None:
        return contact_sheet(self._each(pictures.thumbnail, needs_photos=False), self.presence, self.confidence)

    def _each(
        self, make: Callable[[Pictures], _Item], needs_masks: bool = True, needs_photos: bool = True
    ) -> LazySequence[_Item]:
        reads_files = needs_photos and (needs_masks or self.working.follows_edges)

        def items(indices: range) -> Iterator[_Item]:
            threads = min(own_cores(), len(indices)) if reads_files and len(indices) > 1 else 0
            stream = self._pictures(indices, needs_masks)
            if reads_files:
                stream = map_in_threads(_read_ahead, stream, threads, ahead=threads)
            return map(in_float32(make), stream)

        return LazySequence(items, range(len(self)))

    def _pictures(self, indices: range, needs_masks: bool) -> Iterator[Pictures]:
        device, shapes = self.presence.device, self.shapes if needs_masks else None

        def prepare(span: slice) -> list[Pictures]:
            chunk = _split(self.working, self.presence, self.originals, shapes, indices[span], device)
            _add_rules([(one.shape, one.original) for one in chunk if one.shape])
            return chunk

        cost = pixel_cost(*(self.working.maps if shapes is None else shapes.masks).shape[1:])
        for _, chunk in each_chunk(prepare, [cost] * len(indices), device):
            while chunk:
                yield chunk.pop(0)  # or the chunk would keep every full-size picture alive


@in_float32
def _add_rules(shapes: list[tuple[Shape, Original]]) -> None:
    """Fit the outlines of many images at once, so that each then takes only a few launches."""
    if shapes:
        guides = torch.stack([from_srgb(shape.guide, original.profile) for shape, original in shapes])
        for (shape, _), rules in zip(shapes, outline_rules(torch.stack([shape.mask for shape, _ in shapes]), guides)):
            shape.rules = rules


def _split(
    working: Working,
    presence: Tensor,
    originals: Sequence[Original],
    shapes: Shapes | None,
    indices: range,
    device: torch.device,
) -> list[Pictures]:
    def rows(stack: Tensor) -> Tensor:
        is_forward = indices.step > 0
        return (stack[indices.start : indices.stop : indices.step] if is_forward else stack[list(indices)]).to(device)

    each_shape: Iterable[Shape | None] = [None] * len(indices)
    if shapes is not None:
        each_shape = map(Shape, *(rows(field) for field in shapes if field is not None))
    return [
        Pictures(originals[index], image, saliency, shape, working.follows_edges, present)
        for index, image, saliency, shape, present in zip(
            indices, rows(working.images), rows(working.maps), each_shape, rows(presence)
        )
    ]
