"""COCO's format: `annotations.json` with exact run-length masks, and `annotations/` with polygons for editors."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO, Any

from cosal_torch.outputs.annotations import class_of
from cosal_torch.outputs.exports import TRAIN, VAL, LabelledSet, Sample
from cosal_torch.outputs.folder import COPIES, INSTANCES
from cosal_torch.outputs.ledger import TextWriter

KINDS = (INSTANCES, COPIES)
NAME = "annotations.json"
INFO = {"description": "Model-labelled by cosal"}
_INFO_WITH_APPROVALS = {"description": "Model-labelled by cosal. A person has checked what is marked as approved"}


def _polygon_files(is_split: bool) -> dict[str, str]:
    """By side, under the names that Datumaro, and so CVAT, looks for."""
    subsets = {TRAIN: TRAIN, VAL: VAL} if is_split else {TRAIN: "default"}
    return {side: f"annotations/instances_{subset}.json" for side, subset in subsets.items()}


def file_names(is_split: bool) -> list[str]:
    return [NAME, *_polygon_files(is_split).values()]


def annotation(one: dict[str, Any], segmentation: Any, number: int, image: int, category: int) -> dict[str, Any]:
    places = {"id": number, "image_id": image, "category_id": category}
    measures = {"bbox": one["bbox"], "area": one["area"], "score": one["score"]}
    return {**places, "segmentation": segmentation, "iscrowd": 0, **measures}


class _File:
    """It is written an item at a time, so memory stays flat."""

    def __init__(
        self, file: IO[str], categories: list[dict[str, Any]], images: Iterable[tuple[int, Sample]], has_approvals: bool
    ) -> None:
        self._file, self._has_approvals = file, has_approvals
        info = _INFO_WITH_APPROVALS if has_approvals else INFO
        file.write(json.dumps({"info": info, "licenses": [], "categories": categories}).removesuffix("}"))
        self._begin_list("images")
        for number, sample in images:
            size = {"width": sample.width, "height": sample.height}
            self.add({"id": number, "file_name": sample.entry.exported, **size, "input": sample.entry.name}, sample)
        file.write("]")
        self._begin_list("annotations")

    def _begin_list(self, name: str) -> None:
        self._file.write(f',\n"{name}": [')
        self._separator = "\n"

    def add(self, item: dict[str, Any], sample: Sample) -> None:
        if self._has_approvals:
            item = item | {"approved": sample.is_approved}
        self._file.write(self._separator + json.dumps(item))
        self._separator = ",\n"

    def end(self) -> None:
        self._file.write("]}\n")


def write(labelled: LabelledSet, writing: TextWriter) -> None:
    numbers, images = labelled.folder.class_numbers, list(enumerate(labelled.samples, 1))
    in_use = {name for sample in labelled.samples for name in sample.entry.classes}
    categories = [{"id": number + 1, "name": name} for name, number in numbers.items() if name in in_use]
    with ExitStack() as opened:

        def begin(name: str, listed: Iterable[tuple[int, Sample]]) -> _File:
            return _File(opened.enter_context(writing(name)), categories, listed, bool(labelled.approved))

        exact = begin(NAME, images)
        outlined = {
            side: begin(name, (one for one in images if one[1].side == side))
            for side, name in _polygon_files(labelled.is_split).items()
        }
        count = 0
        for image, sample in images:
            for one in labelled.labels_of(sample).objects:
                places = (count := count + 1), image, numbers[class_of(one, sample.entry)] + 1
                run_lengths = {"size": [sample.height, sample.width], "counts": one["counts"]}
                exact.add(annotation(one, run_lengths, *places), sample)
                outlined[sample.side].add(annotation(one, [one["polygon"]], *places), sample)
        for file in exact, *outlined.values():
            file.end()
