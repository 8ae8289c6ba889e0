"""YOLO's segmentation format: `data.yaml`, and for each copy in `images/` a file of polygons in `labels/`."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from cosal_torch.outputs.exports import TRAIN, VAL, LabelledSet, Sample
from cosal_torch.outputs.folder import COPIES, INSTANCES, LABELS
from cosal_torch.outputs.ledger import State, TextWriter

KINDS = (INSTANCES, COPIES, LABELS)
NAME = "data.yaml"
OPENING = "# Model-labelled by cosal.\n"

_LISTS = {TRAIN: "images-train.txt", VAL: "images-val.txt"}
_APPROVED_LIST = "images-approved.txt"


def file_names(is_split: bool) -> list[str]:
    return [NAME, *_LISTS.values(), _APPROVED_LIST]


def _stated(root: Path) -> dict[str, Any]:
    """The data file as it is now, which the user may have edited."""
    with suppress(OSError, yaml.YAMLError, TypeError, ValueError):
        return dict(yaml.safe_load((root / NAME).read_bytes()))
    return {}


def stated_classes(root: Path) -> list[str]:
    names = _stated(root).get("names", ())
    with suppress(LookupError, TypeError):
        return [str(names[number]) for number in range(len(names))]
    return []


def _is_whole_folder(labelled: LabelledSet) -> bool:
    """Whether the folder of copies holds just these images, so that it needs no list."""
    copies = labelled.folder.root / COPIES
    present = {name for name in os.listdir(copies) if not name.startswith(".")} if copies.is_dir() else set()
    return present <= {sample.entry.exported for sample in labelled.samples}


def _write_list(writing: TextWriter, name: str, samples: Iterable[Sample]) -> None:
    with writing(name) as file:
        file.writelines(f"./{COPIES}/{sample.entry.exported}\n" for sample in samples)


def write(labelled: LabelledSet, writing: TextWriter) -> None:
    """Without a split, both sides name all the images."""
    sides = {TRAIN: _LISTS[TRAIN], VAL: _LISTS[VAL if labelled.is_split else TRAIN]}
    if not labelled.is_split and _is_whole_folder(labelled):
        sides = dict.fromkeys(sides, COPIES)
    named = list(sides.values())
    if labelled.folder.job_ledger().inspect(NAME)[0] is State.EDITED and not labelled.folder.overwrite:
        named += _stated(labelled.folder.root).values()  # it stays, so its lists must too
    for side, name in _LISTS.items():
        if name in named:
            _write_list(writing, name, labelled.on_side(side) if labelled.is_split else labelled.samples)
    if labelled.approved:
        _write_list(writing, _APPROVED_LIST, labelled.approved)
    names = {number: name for name, number in labelled.folder.class_numbers.items()}
    with writing(NAME) as file:
        file.write(OPENING)
        if labelled.approved:
            file.write(f"# A person has approved the labels of the images in {_APPROVED_LIST}.\n")
        yaml.safe_dump({**sides, "nc": len(names), "names": names}, file, allow_unicode=True, sort_keys=False)
