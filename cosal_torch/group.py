"""One group of images, read and prompted: the step that the functions and the command line have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.finishing.classes import ClassMaps, combine_classes
from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.finishing.working import Working
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.io.images import Size, Source
from cosal_torch.io.originals import Held, Original, hold_group, read_all_shrunk
from cosal_torch.marking import draw_marks
from cosal_torch.methods.interface import Findings, Method
from cosal_torch.methods.marks import Marks, confine_to_boxes
from cosal_torch.methods.running import Learnt, find_in_groups, find_in_stream, learn_group
from cosal_torch.methods.tiling import Canvas, exemplar_tiles, find_in_tiles, stacked
from cosal_torch.prompt import Prompt, PromptsByPlace, check_places, checked_prompts, has_positive, labels_in
from cosal_torch.registry import MAX_TILES, METHODS
from cosal_torch.result import Result
from cosal_torch.runtime.checks import check_choice, check_number
from cosal_torch.runtime.chunks import chunk_budget, each_chunk, in_chunks, pixel_cost, spans
from cosal_torch.runtime.trees import joined, rows_of

Sought = Learnt | Mapping[str, Learnt]
"""One object, or several classes by their labels."""

_NONE: Mapping[int, Any] = MappingProxyType({})


def check_takes_prompts(method: Method) -> None:
    if not METHODS[method.name].can_be_fitted:
        others = " or ".join(name for name, entry in METHODS.items() if entry.can_be_fitted)
        raise ValueError(f"{method.name} takes no prompts; use {others}")


def least_images(method: str, prompts: Iterable[Sequence[Prompt]] = ()) -> int:
    """How many a group with those prompts needs."""
    check_choice("method", method, METHODS)
    return 1 if has_positive(prompts) else METHODS[method].least_images


def hold_prompted(
    images: Iterable[Source], method: str, prompts: PromptsByPlace | None
) -> tuple[list[Held], Mapping[int, Sequence[Prompt]]]:
    """A caller's group and its prompts, checked before a method is loaded."""
    listed = checked_prompts(prompts)
    return hold_group(images, least_images(method, listed.values())), listed


def tiling_for(method: Method, tiles: int) -> Tiling | None:
    """None if every image is looked at only whole."""
    check_number("tiles", tiles, 1, MAX_TILES, whole=True)
    entry = METHODS[method.name]
    if tiles > 1 and not entry.can_be_fitted:
        raise ValueError(f"{method.name} cannot tell which tiles hold the object, so it takes no tiles")
    return Tiling(method.size, int(tiles)) if tiles > 1 or entry.tiles_strips else None


class Group(NamedTuple):
    images: Tensor
    """(N, 3, S, S) uint8, at the working size or the tiling's side."""
    originals: Sequence[Original]
    prompts: Mapping[int, Sequence[Prompt]] = _NONE
    refiner: str | None = None
    large: Tensor | None = None
    """The images at the refiner's size, if they were kept from their first decoding."""
    tiling: Tiling | None = None
    strips: Mapping[int, Tensor] = _NONE
    """Likewise the canvases of long strips, by their places."""

    @staticmethod
    def read(
        sources: Sequence[Held],
        method: Method,
        prompts: PromptsByPlace | None = None,
        refiner: str | None = None,
        tiles: int = 1,
    ) -> "Group":
        if listed := checked_prompts(prompts):
            check_takes_prompts(method)
            check_places(listed, len(sources))
        tiling = tiling_for(method, tiles)
        images, originals = read_all_shrunk(sources, tiling.side if tiling else method.size)
        return Group(images, originals, refiner=refiner, tiling=tiling).prompted(listed, method)

    def prompted(self, prompts: Mapping[int, Sequence[Prompt]], method: Method) -> "Group":
        if prompts and self.refiner:
            refiner = load_refiner(self.refiner, method.device)
            prompts = {
                place: refiner.with_outlines(listed, self.originals[place], rows_of(self.large, place))
                for place, listed in prompts.items()
            }
        return self._replace(prompts=prompts)

    def find(self, method: Method, lengths: Sequence[int] | None = None) -> Result:
        """The object that the group itself shares. With `lengths` it is several groups, and has no prompts."""
        if labels_in(self.prompts.values()):
            return self.search(method, self.learn(method))
        return self.result(method, self._shared(method, lengths or [len(self.images)]))

    def learn(self, method: Method) -> Sought:
        if labels := labels_in(self.prompts.values()):
            return {label: self._learn(method, label) for label in labels}
        return self._learn(method)

    def search(self, method: Method, sought: Sought, digest: str = "") -> Result:
        """What was learnt before. It has a `digest` if it was fitted."""
        if isinstance(sought, Learnt):
            return self.result(method, self._find_each(method, [sought])[0], digest)
        findings, classes = self.find_classes(method, sought)
        return self.result(method, findings, digest, classes)

    def find_classes(self, method: Method, classes: Mapping[str, Learnt]) -> tuple[Findings, ClassMaps]:
        """An image is described once for all the classes, unless it has prompts, which differ for each."""

        def find(part: Group) -> tuple[Findings, ClassMaps]:
            if part.prompts:
                each = [part._find_each(method, [learnt], label)[0] for label, learnt in classes.items()]
            else:
                each = part._find_each(method, list(classes.values()))
            return combine_classes(each, list(classes))

        return joined([find(part) for part in self._parts(method.device)] or [find(self)])

    def result(self, method: Method, findings: Findings, sought: str = "", classes: ClassMaps | None = None) -> Result:
        working = Working(self.images, findings.maps, method.name, self.refiner, sought, classes)
        result = Result(working, findings.presence.to(method.device), self.originals)
        if self.large is not None:
            result.shapes = working.shapes(self.originals, method.device, self.large)
        return result

    def _part(self, start: int, stop: int) -> "Group":
        def own(by_place: Mapping[int, Any]) -> dict[int, Any]:
            return {place - start: one for place, one in by_place.items() if start <= place < stop}

        images, originals = self.images[start:stop], self.originals[start:stop]
        return Group(images, originals, own(self.prompts), tiling=self.tiling, strips=own(self.strips))

    def _parts(self, device: torch.device) -> Iterator["Group"]:
        """Runs of images that all have prompts or all lack them, few enough to hold a map for each class."""
        cost = pixel_cost(*self.images.shape[2:])
        for _, run in groupby(range(len(self.images)), self.prompts.__contains__):
            places = list(run)
            for span in spans([cost] * len(places), chunk_budget(device)):
                yield self._part(places[span][0], places[span][-1] + 1)

    def _wholes(self, method: Method) -> Tensor:
        """The images at the working size."""
        if self.images.shape[2] == method.size or not len(self.images):
            return self.images
        cost = pixel_cost(*self.images.shape[2:])
        return in_chunks(lambda some: [resize_images(some, method.size)], [self.images], self.images.device, cost)[0]

    def _planes(self, method: Method, place: int, label: str | None, shape: Size | None = None) -> Tensor:
        try:
            return draw_marks(self.prompts[place], self.originals[place].size, method.size, label, shape)
        except ValueError as error:
            raise ValueError(f"image {place}: {error}") from None

    def _marks(self, method: Method, label: str | None = None) -> Marks | None:
        planes = {place: self._planes(method, place, label) for place in self.prompts}
        return Marks.of(planes, len(self.images), self.images.device)

    def _canvas_shapes(self) -> dict[int, Size]:
        """Of the images that are tiled, by their places."""
        if self.tiling is None:
            return {}
        shapes = (self.tiling.canvas_shape(original.size) for original in self.originals)
        return {place: shape for place, shape in enumerate(shapes) if shape}

    def _canvas(self, method: Method, place: int, shape: Size, label: str | None) -> Canvas:
        image = self.images[place]
        if image.shape[1:] != shape:
            strip = self.strips[place] if place in self.strips else self.originals[place].read_shrunk(shape)
            image = strip.to(image.device)
        if place not in self.prompts:
            return Canvas(image, None)
        planes = self._planes(method, place, label, shape)
        return Canvas(image, confine_to_boxes(planes) if method.confines_to_boxes else planes)

    def _shared(self, method: Method, lengths: Sequence[int]) -> Findings:
        if not self._canvas_shapes():
            return find_in_groups(method, self.images, lengths, method.device, self._marks(method))
        if len(lengths) == 1:
            return self._find_each(method, [self._learn(method)])[0]
        bounds = pairwise([0, *accumulate(lengths)])
        return joined([self._part(start, stop)._shared(method, [stop - start]) for start, stop in bounds])

    def _learn(self, method: Method, label: str | None = None) -> Learnt:
        """From the whole images, and from the tiles that show a marked object whole."""
        images, tiles = self._wholes(method), list[Canvas]()
        for place, shape in (shapes := self._canvas_shapes()).items():
            if self.tiling and place in self.prompts:
                tiles += exemplar_tiles(self._canvas(method, place, shape, label), self.tiling)
        # A strip that is squeezed into a square shows too little to add to what a prompt teaches.
        strips = {place for place, shape in shapes.items() if shape != self.images.shape[2:]}
        squeezed = strips - set(self.prompts) if has_positive(self.prompts.values()) else set()
        if not tiles and not squeezed:
            return learn_group(method, images, method.device, self._marks(method, label))
        wholes = [
            Canvas(image, self._planes(method, place, label) if place in self.prompts else None)
            for place, image in enumerate(images)
            if place not in squeezed
        ]
        images, marks = stacked([*wholes, *tiles])
        return learn_group(method, images, method.device, marks)

    def _find_each(self, method: Method, objects: Sequence[Learnt], label: str | None = None) -> list[Findings]:
        wholes = find_in_stream(method, self._wholes(method), objects, method.device, self._marks(method, label))
        if (tiling := self.tiling) is None or not (shapes := self._canvas_shapes()):
            return wholes
        places, merged = list(shapes), wholes
        if tiling.side != method.size:
            merged = [one._replace(maps=one.maps.new_empty(self.images[:, 0].shape)) for one in wholes]

        def look_closer(span: slice) -> list[Findings]:
            canvases = [self._canvas(method, place, shapes[place], label) for place in places[span]]
            return list(find_in_tiles(method, tiling, canvases, objects, rows_of(wholes, (places[span],))))

        costs = [method.cost * len(tiling.windows(shape)) for shape in shapes.values()]
        for span, each in each_chunk(look_closer, costs, method.device):
            for findings, found in zip(merged, each):
                findings.maps[places[span]], findings.presence[places[span]] = found
        return merged
