"""YOLO's segmentation format: `data.yaml`, and for each copy in `images/` a file of polygons in `labels/`."""

import os

import yaml

from cosal_torch.outputs.exports import TRAIN, VAL, LabelledSet
from cosal_torch.outputs.folder import COPIES, INSTANCES, LABELS
from cosal_torch.outputs.ledger import TextWriter

KINDS = (INSTANCES, COPIES, LABELS)
NAME = "data.yaml"
OPENING = "# Model-labelled by cosal.\n"

_LISTS = {TRAIN: "images-train.txt", VAL: "images-val.txt"}


def file_names(is_split: bool) -> list[str]:
    return [NAME, *_LISTS.values()]


def _is_whole_folder(labelled: LabelledSet) -> bool:
    """Whether the folder of copies holds just these images, so that it needs no list."""
    copies = labelled.folder.root / COPIES
    present = {name for name in os.listdir(copies) if not name.startswith(".")} if copies.is_dir() else set()
    return present <= {sample.entry.exported for sample in labelled.samples}


def write(labelled: LabelledSet, writing: TextWriter) -> None:
    """Without a split, both sides name all the images."""
    sides = {TRAIN: _LISTS[TRAIN], VAL: _LISTS[VAL if labelled.is_split else TRAIN]}
    if not labelled.is_split and _is_whole_folder(labelled):
        sides = dict.fromkeys(sides, COPIES)
    for side, name in _LISTS.items():
        if name in sides.values():
            with writing(name) as file:
                file.writelines(f"./{COPIES}/{sample.entry.exported}\n" for sample in labelled.on_side(side))
    names = {number: name for name, number in labelled.folder.class_numbers.items()}
    with writing(NAME) as file:
        file.write(OPENING)
        yaml.safe_dump({**sides, "nc": len(names), "names": names}, file, allow_unicode=True, sort_keys=False)
