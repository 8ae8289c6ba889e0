"""What co-saliency returns for images of any sizes. Maps are found at the working size, and enlarged from there."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from cosal_torch.finishing import pictures
from cosal_torch.finishing.cutout_style import Colour, CutoutStyle, Extent
from cosal_torch.finishing.layers import LAYERS, Shapes, Sketches, Stencils, need_photos
from cosal_torch.finishing.lazy import LazySequence
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.finishing.working import Working
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.io.images import Size
from cosal_torch.io.originals import Original
from cosal_torch.outputs.saving import save_result
from cosal_torch.outputs.sheet import contact_sheet
from cosal_torch.outputs.summary import Summary
from cosal_torch.runtime.chunks import each_chunk, pixel_cost
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.threads import map_in_threads, own_cores
from cosal_torch.runtime.trees import moved_to, rows_of

_Prepared = tuple[Pictures, Stencils]


def _read_ahead(prepared: _Prepared) -> _Prepared:
    if isinstance(prepared[0].original.source, str | bytes):
        prepared[0].read()
    return prepared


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
    def labels(self) -> tuple[str, ...]:
        """The names of the classes, if several were sought."""
        return self.working.classes.labels if self.working.classes else ()

    @property
    def class_presence(self) -> Tensor:
        """(N, C): `presence` for each class, of which an unlabelled object is the only one."""
        classes = self.working.classes
        return classes.presence.to(self.presence.device) if classes else self.presence[:, None]

    @property
    def maps(self) -> Sequence[Tensor]:
        """One float32 (H, W) map in [0, 1] per image."""
        return self._each("probabilities")

    def masks(self) -> Sequence[Tensor]:
        """One bool (H, W) mask per image."""
        return self._each("masks")

    def label_maps(self) -> Sequence[Tensor]:
        """One uint8 (H, W) map per image: 0 for nothing, or else 1 + the place of the pixel's class in `labels`."""
        return self._each("masks", pictures.label_map)

    def boxes(self) -> Tensor:
        """(N, 4) xyxy of each mask's outermost pixels; zeros where it is empty."""
        boxes = [mask_boxes(mask) for mask in self.masks()]
        return torch.stack(boxes) if boxes else self.presence.new_zeros(0, 4)

    @cached_property
    def confidence(self) -> Tensor:
        """(N,) in [0, 1]: an estimate of each mask's IoU with the true one."""
        return self.working.confidence(self.shapes, self.presence)

    def cutouts(
        self, *, trim: bool = False, background: Colour | None = None, canvas: Extent | None = None
    ) -> Sequence[Tensor]:
        """One uint8 (4, H, W) RGBA picture per image, with a soft edge.

        Args:
            trim: crop each to its object.
            background: lay each on this colour, which makes it (3, H, W) RGB.
            canvas: centre each object on this width and height, shrinking it if need be to leave a margin.
        """
        style = CutoutStyle.of(trim, background, canvas)
        return self._each(
            "cutouts", lambda one: style.applied_to(pictures.cutout(one), one.original.profile).contiguous()
        )

    def overlays(self) -> Sequence[Tensor]:
        """One uint8 (3, H, W) picture per image, dimmed outside its outlined mask."""
        return self._each("overlays", lambda one: pictures.overlay(one).contiguous())

    def instances(self) -> Sequence[dict[str, Tensor]]:
        """Each mask's K objects, best first: bool `masks` (K, 1, H, W), `boxes` (K, 4), `scores` and `labels` (K,)."""
        return self._each("masks", lambda one: one.detections(self.presence.device))

    def save(
        self,
        folder: str | os.PathLike[str],
        kinds: Iterable[str] = ("maps", "masks", "cutouts", "overlays"),
        *,
        trim: bool = False,
        background: Colour | None = None,
        canvas: Extent | None = None,
        format: str = "png",
        export: Iterable[str] = (),
        val: float = 0,
        overwrite: bool = False,
    ) -> Summary:
        """Write pictures and an index, as `cosal run` does. Images that are not files are named by their places."""
        style = CutoutStyle.of(trim, background, canvas, format)
        found = moved_to(self.sketches(), "cpu"), self.confidence.cpu(), self.originals, self.working.sought
        summary = save_result(*found, folder, kinds, style=style, export=export, val=val, overwrite=overwrite)
        for notice in summary.notices():
            warnings.warn(notice, stacklevel=2)
        return summary

    @cached_property
    def shapes(self) -> Shapes:
        """The masks before they are enlarged."""
        return self.working.shapes(self.originals, self.presence.device)

    def sketches(self, with_masks: bool = True) -> Sketches:
        """All that full-size pictures are drawn from, but for the originals."""
        working, shapes = self.working, self.shapes if with_masks else None
        return Sketches(working.images, working.maps, self.presence, shapes, working.follows_edges, working.classes)

    def __repr__(self) -> str:
        if not len(self):
            return f"Result of {self.working.method}: no images"
        low, high = self.presence.aminmax()
        found = f"the object is in {int((self.presence > 0.5).sum())} of {len(self)} images"
        return f"Result of {self.working.method}: {found}, with presence {low:.2f} to {high:.2f}"

    def _repr_png_(self) -> bytes | None:
        def thumbnails(indices: range) -> Iterator[Tensor]:
            return (in_float32(pictures.thumbnail)(one) for one, _ in self._prepared(indices, "masks"))

        return contact_sheet(LazySequence(thumbnails, range(len(self))), self.presence, self.confidence)

    def _each[Item](self, layer: str, make: Callable[[Pictures], Item] | None = None) -> LazySequence[Item]:
        """What `make` gives for each image once it has that layer, or else the layer."""

        @in_float32
        def item(prepared: _Prepared) -> Item:
            drawn = prepared[0].with_layers([layer], prepared[1])
            return make(drawn) if make else drawn.layers[layer].contiguous()  # type: ignore[return-value]

        def items(indices: range) -> Iterator[Item]:
            stream = self._prepared(indices, layer)
            if need_photos([layer], self.working.follows_edges) and len(indices) > 1:
                threads = min(own_cores(), len(indices))
                stream = map_in_threads(_read_ahead, stream, threads, ahead=threads)
            return map(item, stream)

        return LazySequence(items, range(len(self)))

    def _prepared(self, indices: range, layer: str) -> Iterator[_Prepared]:
        """Stencils are worked out for many images at once, so that each then takes only a few launches."""
        device, whole = self.presence.device, self.sketches(with_masks=not LAYERS[layer].shows_map)

        def prepare(span: slice) -> list[_Prepared]:
            places = indices[span]
            rows = slice(places.start, places.stop, places.step) if places.step > 0 else torch.tensor(places)
            sketches, originals = moved_to(rows_of(whole, rows), device), [self.originals[place] for place in places]
            stencils = Stencils.of(sketches, [layer], [original.profile for original in originals])
            singly = (rows_of((sketches, stencils), slice(row, row + 1)) for row in range(len(places)))
            return [(Pictures(original, sketch), stencil) for original, (sketch, stencil) in zip(originals, singly)]

        cost = pixel_cost(*(whole.shapes.masks if whole.shapes else whole.maps).shape[1:])
        for _, chunk in each_chunk(prepare, [cost] * len(indices), device):
            while chunk:
                yield chunk.pop(0)  # or the chunk would keep every full-size picture alive


# So that its tensors are found when it moves between streams.
register_pytree_node(
    Result, lambda result: ([result.working, result.presence, result.originals], None), lambda parts, _: Result(*parts)
)
