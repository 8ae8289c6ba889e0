"""What each command computes from a batch of working images. Only a refiner makes that wait for the device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.api import saliency
from cosal_torch.finishing.layers import Shapes, Sketches
from cosal_torch.functional import best_crops, salient_points
from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.functional.saliency.crops import whole_pixel_boxes
from cosal_torch.group import Group, Sought, least_images, tiling_for
from cosal_torch.io.images import Size
from cosal_torch.methods import SINGLE_IMAGE_SIZE
from cosal_torch.methods.interface import Method
from cosal_torch.methods.running import Learnt, find_in_stream
from cosal_torch.outputs import index
from cosal_torch.outputs.index import Row
from cosal_torch.prompt import Prompt
from cosal_torch.result import Result
from cosal_torch.runtime.constants import upload

_Prompts = Mapping[int, Sequence[Prompt]]


class Found(NamedTuple):
    """What an analysis gives for T images. The first axis of every tensor is T."""

    sketches: Sketches
    extents: Tensor | None = None
    """As `index.mask_extents` gives them."""
    confidence: Tensor | None = None
    windows: Tensor | None = None
    """Of crops: the xyxy edges, then the focal point."""
    things: Mapping[str, "Found"] | None = None
    """From `discover`: each thing's own, by the kind of picture that shows it."""

    @staticmethod
    def of(result: Result) -> "Found":
        return Found(result.sketches(), index.mask_extents(result.shapes.masks), result.confidence)

    def row(self, size: Size) -> Row:
        """One image's part of the index."""
        if self.things is not None:
            return _row_of_likeliest([thing.row(size) for thing in self.things.values()])
        if self.windows is not None:
            window, focus = self.windows[0].split([4, 2])
            places = {"box": index.numbers(window.tolist()), "focus": index.numbers(focus.tolist())}
            return places | {"width": str(size[1]), "height": str(size[0])}
        assert self.extents is not None
        if self.confidence is None:
            return index.extent_row(self.extents[0].tolist(), size)
        row = index.mask_row(self.extents[0].tolist(), size, float(self.sketches.presence), float(self.confidence))
        return row | index.class_row(self.sketches.classes)


def _row_of_likeliest(rows: Sequence[Row]) -> Row:
    if not rows:
        return {}
    presence = [float(row["presence"]) for row in rows]
    best = presence.index(max(presence))
    row = rows[best] | {"object": str(best + 1) if presence[best] > 0.5 else ""}
    return row | {f"presence-{number}": one["presence"] for number, one in enumerate(rows, 1)}


class Analysis(ABC):
    size = SINGLE_IMAGE_SIZE
    cost = 1
    """How many 128-pixel images one of its images is worth."""
    is_grouped = False
    """Whether an image's result depends on the others of its folder."""
    least_images = 2
    """That such a folder needs, without a prompt."""
    tiling: Tiling | None = None
    refiner: str | None = None
    columns: Sequence[str] = ("width", "height", "area")
    """Of the index, beyond the first five."""
    settings: Mapping[str, Any]
    """All that decides its results."""

    @abstractmethod
    def judge(self, images: Group, lengths: Sequence[int] | None, prompts: _Prompts) -> Found:
        """Images in groups of `lengths`, or without those each alone, by what was last learnt."""

    def learn(self, images: Group, prompts: _Prompts) -> None:
        """From a sample of a group that is too large to hold."""
        raise NotImplementedError


class FindObject(Analysis):
    """`find` with what was `learnt`, and `run` without."""

    columns = index.MASK_COLUMNS

    def __init__(
        self,
        settings: Mapping[str, Any],
        method: Method,
        refiner: str | None,
        learnt: Sought | None = None,
        tiles: int = 1,
    ) -> None:
        self.settings, self.refiner = {**settings, "method": method.name, "refiner": refiner, "tiles": tiles}, refiner
        self.tiling, self.least_images = tiling_for(method, tiles), least_images(method.name)
        self.size, self.cost = self.tiling.side if self.tiling else method.size, method.cost * tiles**2
        self.is_grouped, self._method, self._learnt = learnt is None, method, learnt

    def learn(self, images: Group, prompts: _Prompts) -> None:
        self._learnt = images.prompted(prompts, self._method).learn(self._method)

    def judge(self, images: Group, lengths: Sequence[int] | None, prompts: _Prompts) -> Found:
        method, images = self._method, images.prompted(prompts, self._method)
        if lengths is None:
            assert self._learnt is not None
            return Found.of(images.search(method, self._learnt))
        return Found.of(images.find(method, lengths))


def _unjudged(images: Tensor, maps: Tensor, masks: Tensor | None) -> Sketches:
    return Sketches(images, maps, maps.new_ones(len(maps)), None if masks is None else Shapes(masks, images))


class FindEach(Analysis):
    """`discover`, once it has its things."""

    def __init__(self, settings: Mapping[str, Any], method: Method, things: Mapping[str, Learnt]) -> None:
        self.settings, self.size, self.cost = settings, method.size, method.cost
        self.columns = (*index.MASK_COLUMNS, "object", *(f"presence-{place + 1}" for place in range(len(things))))
        self._method, self._things = method, things

    def judge(self, images: Group, lengths: Sequence[int] | None, prompts: _Prompts) -> Found:
        method, learnt = self._method, list(self._things.values())
        each = find_in_stream(method, images.images, learnt, method.device) if learnt else []
        things = {kind: Found.of(images.result(method, findings)) for kind, findings in zip(self._things, each)}
        return Found(_unjudged(images.images, images.images[:, 0, :1, :1].float(), None), things=things)


class Saliency(Analysis):
    def __init__(self, method: str) -> None:
        self.settings = {"method": method}

    def judge(self, images: Group, lengths: Sequence[int] | None, prompts: _Prompts) -> Found:
        maps = saliency(images.images, self.settings["method"])
        points = salient_points(maps)
        return Found(_unjudged(images.images, maps, points), index.mask_extents(points))


class Crop(Analysis):
    columns = ("focus", "width", "height")

    def __init__(self, method: str, aspect: float, scale: float) -> None:
        self.settings = {"method": method, "aspect": aspect, "scale": scale}

    def judge(self, images: Group, lengths: Sequence[int] | None, prompts: _Prompts) -> Found:
        maps = saliency(images.images, self.settings["method"])
        sizes = upload([length for original in images.originals for length in original.size], maps).view(-1, 2)
        boxes, focal_points = best_crops(maps, self.settings["aspect"], scale=self.settings["scale"], sizes=sizes)
        centres = (torch.arange(self.size, device=maps.device) + 0.5) * sizes.flip(1)[..., None] / self.size
        across, down = ((centres >= boxes[:, :2, None]) & (centres < boxes[:, 2:, None])).unbind(1)
        windows = torch.cat([whole_pixel_boxes(boxes).double(), focal_points.double()], 1)
        return Found(_unjudged(images.images, maps, down[:, :, None] & across[:, None]), windows=windows)
