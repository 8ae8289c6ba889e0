"""What each folder command computes from a batch.

An analysis starts its work without waiting for the device, and returns a function that collects the findings.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.api import saliency
from cosal_torch.cli.plan import Role
from cosal_torch.data.batches import Batch
from cosal_torch.finishing import pictures
from cosal_torch.finishing.pictures import Pictures, Shape
from cosal_torch.functional import best_crops, salient_points
from cosal_torch.functional.saliency.crops import whole_pixel_boxes
from cosal_torch.group import Group
from cosal_torch.methods import SINGLE_IMAGE_SIZE
from cosal_torch.methods.interface import Method
from cosal_torch.methods.running import Learnt, find_in_groups, find_in_stream
from cosal_torch.outputs import index
from cosal_torch.outputs.drawing import Painter
from cosal_torch.outputs.folder import THUMBNAILS
from cosal_torch.outputs.index import Row
from cosal_torch.prompt import Prompt
from cosal_torch.result import Result


class Finding(NamedTuple):
    """An image's row of the index, and what a writing thread draws its pictures from."""

    row: Row
    pictures: Pictures
    by_kind: Mapping[str, Pictures] | None = None
    """Where the kinds show different things."""


class Started(ABC):
    """Work that is under way on the device. Its fields are the tensors that it will read."""

    @abstractmethod
    def collect(self) -> list[Finding]: ...


class Analysis(ABC):
    size = SINGLE_IMAGE_SIZE
    cost = 1
    is_grouped = False
    sought = ""
    """The name of the saved object that it searches for, if it does."""
    columns: Sequence[str] = ("width", "height", "area")
    """Of the index, beyond the first five."""

    def __init__(self, painters: dict[str, Painter], settings: dict[str, Any]) -> None:
        self.painters, self.settings = painters, settings
        """The pictures to save, by kind; and all that decides them."""

    @abstractmethod
    def start(self, batch: Batch, role: Role, prompts: Mapping[int, Prompt]) -> Started: ...


@dataclass
class _Nothing(Started):
    def collect(self) -> list[Finding]:
        return []


@dataclass
class _Masks(Started):
    result: Result
    extents: Tensor
    confidence: Tensor

    @staticmethod
    def of(result: Result) -> "_Masks":
        return _Masks(result, index.mask_extents(result.shapes.masks), result.confidence)

    def collect(self) -> list[Finding]:
        rows = index.mask_rows(self.extents, self.result.sizes, self.result.presence, self.confidence)
        return list(map(Finding, rows, self.result.on_host()))


class FindObject(Analysis):
    """`cosal find` with `learnt`, and `cosal run` without."""

    columns = index.MASK_COLUMNS

    def __init__(
        self,
        painters: dict[str, Painter],
        settings: dict[str, Any],
        method: Method,
        refiner: str | None,
        learnt: Learnt | None = None,
        sought: str = "",
    ) -> None:
        super().__init__(painters, settings)
        self.size, self.cost, self.is_grouped, self.sought = method.size, method.cost, learnt is None, sought
        self._method, self._refiner, self._learnt = method, refiner, learnt

    def start(self, batch: Batch, role: Role, prompts: Mapping[int, Prompt]) -> Started:
        method = self._method
        group = Group(batch.images, batch.originals, refiner=self._refiner).prompted(prompts, method)
        if role is Role.SURVEY:
            self._learnt = group.learn(method)
            return _Nothing()
        if role is Role.GROUP:
            findings = find_in_groups(method, group.images, batch.lengths, method.device, group.marks)
            return _Masks.of(group.result(method, findings))
        assert self._learnt is not None
        return _Masks.of(group.search(method, self._learnt))


def _row_of_likeliest(each: Sequence[Finding]) -> Row:
    """From one image's finding of each object."""
    if not each:
        return {}
    presence = [float(one.row["presence"]) for one in each]
    best = presence.index(max(presence))
    row = each[best].row | {"object": str(best + 1) if presence[best] > 0.5 else ""}
    return row | {f"presence-{number}": one.row["presence"] for number, one in enumerate(each, 1)}


@dataclass
class _Discoveries(Started):
    batch: Batch
    found: dict[str, _Masks]
    """By the kind of picture that shows each object."""

    def collect(self) -> list[Finding]:
        findings = []
        each_object = (one.collect() for one in self.found.values())
        for original, image, *each in zip(self.batch.originals, self.batch.images.cpu(), *each_object):
            unmarked = Pictures(original, image, saliency=torch.zeros(1, 1))
            by_kind = {kind: one.pictures for kind, one in zip(self.found, each)}
            findings.append(Finding(_row_of_likeliest(each), unmarked, by_kind | {THUMBNAILS: unmarked}))
        return findings


class FindEach(Analysis):
    """`cosal discover`, once it has its objects."""

    def __init__(self, settings: dict[str, Any], method: Method, objects: Sequence[Learnt]) -> None:
        numbers = range(1, len(objects) + 1)
        self.object_kinds = [f"object-{number}" for number in numbers]
        super().__init__(dict.fromkeys([THUMBNAILS, *self.object_kinds], pictures.thumbnail), settings)
        self.columns = (*index.MASK_COLUMNS, "object", *(f"presence-{number}" for number in numbers))
        self.size, self.cost, self._method, self._objects = method.size, method.cost, method, objects

    def start(self, batch: Batch, role: Role, prompts: Mapping[int, Prompt]) -> Started:
        method, group = self._method, Group(batch.images, batch.originals)
        each = find_in_stream(method, batch.images, self._objects, method.device) if self._objects else []
        found = (_Masks.of(group.result(method, findings)) for findings in each)
        return _Discoveries(batch, dict(zip(self.object_kinds, found)))


def _pictures(batch: Batch, maps: Tensor, masks: Tensor) -> list[Pictures]:
    working = zip(batch.originals, batch.images.cpu(), maps.cpu(), masks.cpu())
    return [Pictures(original, image, saliency, Shape(mask, image)) for original, image, saliency, mask in working]


@dataclass
class _SalientPoints(Started):
    batch: Batch
    maps: Tensor
    points: Tensor

    def collect(self) -> list[Finding]:
        rows = map(index.extent_row, index.mask_extents(self.points).tolist(), self.batch.sizes)
        return list(map(Finding, rows, _pictures(self.batch, self.maps, self.points)))


class Saliency(Analysis):
    def start(self, batch: Batch, role: Role, prompts: Mapping[int, Prompt]) -> Started:
        maps = saliency(batch.images, self.settings["method"])
        return _SalientPoints(batch, maps, salient_points(maps))


@dataclass
class _Windows(Started):
    batch: Batch
    maps: Tensor
    aspect: float
    scale: float

    def collect(self) -> list[Finding]:
        sizes, side = torch.tensor(self.batch.sizes), self.maps.shape[2]
        boxes, focal_points = (
            field.cpu() for field in best_crops(self.maps, self.aspect, scale=self.scale, sizes=sizes)
        )
        centres = (torch.arange(side) + 0.5) * sizes.flip(1)[..., None] / side
        across, down = ((centres >= boxes[:, :2, None]) & (centres < boxes[:, 2:, None])).unbind(1)
        each = _pictures(self.batch, self.maps, down[:, :, None] & across[:, None])
        findings = []
        for one, window, focus in zip(each, whole_pixel_boxes(boxes).tolist(), focal_points.tolist()):
            one.window, (height, width) = window, one.original.size
            row = {"box": index.numbers(window), "focus": index.numbers(focus)}
            findings.append(Finding(row | {"width": str(width), "height": str(height)}, one))
        return findings


class Crop(Analysis):
    columns = ("focus", "width", "height")

    def start(self, batch: Batch, role: Role, prompts: Mapping[int, Prompt]) -> Started:
        maps = saliency(batch.images, self.settings["method"])
        return _Windows(batch, maps, self.settings["aspect"], self.settings["scale"])
