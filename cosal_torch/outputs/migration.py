"""Giving ledgers to an output folder of format 1 or 2, which had only the records in its pictures.

A picture with a record counts as unchanged. Any other file does if it holds what the records give.
"""

import csv
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from cosal_torch.io.files import file_digest, path_digest
from cosal_torch.io.object_files import holds_object
from cosal_torch.outputs import coco, index, report, yolo
from cosal_torch.outputs.annotations import Labels, yolo_lines
from cosal_torch.outputs.folder import COPIES, CUTOUTS, INSTANCES, LABELS, LEDGERS, OutputFolder, is_kind, ledger_key
from cosal_torch.outputs.ledger import FORMAT_VERSION, ImageFacts, JobFacts, Written
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import Record, read_record

SAVED_RESULT = "Result.save"
"""What a folder is called that `Result.save` wrote, since its records do not say whether an object was sought."""

_COLUMNS = {*index.FIRST_COLUMNS, *index.MASK_COLUMNS, "focus", "object", *(f"presence-{n}" for n in range(1, 17))}


class _Image(NamedTuple):
    pictures: dict[str, tuple[str, Record]]
    """By kind: the path, and the record there."""

    @property
    def record(self) -> Record:
        return self.pictures.get(INSTANCES, next(iter(self.pictures.values()), ("", Record())))[1]


def _older_pictures(root: Path) -> dict[str, _Image]:
    images: dict[str, _Image] = defaultdict(lambda: _Image({}))
    for kind in filter(is_kind, sorted(os.listdir(root))):
        for path in sorted((root / kind).rglob("*")):
            if path.suffix in (".png", ".jpg") and (record := read_record(path)) and record.version < FORMAT_VERSION:
                key = path.relative_to(root / kind).with_suffix("").as_posix()
                images[key].pictures[kind] = path.relative_to(root).as_posix(), record
    return dict(images)


def _job_of(record: Record) -> str:
    if record.sought:
        return f"find {record.sought}"
    if "object" in record.row or not record.row:
        return "discover"
    if record.row.get("presence"):
        return "run" if record.stamp else SAVED_RESULT
    return "crop" if "focus" in record.row else "saliency"


def _written(root: Path, kind: str, path: str, is_unchanged: bool) -> Written:
    return Written(kind, path, file_digest(root / path) if is_unchanged else "")


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _class_of(record: Record, entries: Sequence[Entry]) -> str:
    return record.sought or record.name.rpartition("/")[0] or entries[0].class_name


def _is_label_of(root: Path, key: str, record: Record, number: int) -> bool:
    if record.objects is None or not (path := root / LABELS / f"{key}.txt").is_file():
        return False
    numbers = [number] * len(record.objects)
    return path.read_bytes() == yolo_lines(numbers, record.objects, int(record.row["width"]), int(record.row["height"]))


def _classes(root: Path, images: Mapping[str, _Image], entries: Sequence[Entry]) -> list[str]:
    """In the order of their numbers. If the user has renamed one in the data file, its labels show which it is."""
    classes = yolo.stated_classes(root)
    for key, image in images.items():
        if image.record.objects and (name := _class_of(image.record, entries)) not in classes:
            for number in (number for number in range(len(classes)) if _is_label_of(root, key, image.record, number)):
                classes[number] = name
    return classes


def _label_file(root: Path, key: str, image: _Image, classes: list[str], entries: Sequence[Entry]) -> Iterator[Written]:
    path, name = f"{LABELS}/{key}.txt", _class_of(image.record, entries)
    if COPIES in image.pictures and (root / path).is_file():
        if name not in classes:
            yield Written(LABELS, path, "")
            return
        number = classes.index(name)
        yield _written(root, LABELS, path, _is_label_of(root, key, image.record, number))._replace(stamp=f":{number}")


def _are_trimmed(root: Path, images: Mapping[str, _Image]) -> bool:
    for path, record in (image.pictures[CUTOUTS] for image in images.values() if CUTOUTS in image.pictures):
        with Image.open(root / path) as cutout:
            if "width" in record.row and cutout.size != (int(record.row["width"]), int(record.row["height"])):
                return True
    return False


def _is_index_unchanged(lines: list[str], images: Mapping[str, _Image], entries: Sequence[Entry]) -> bool:
    """It may have been saved by a spreadsheet, with another separator."""
    reader = csv.DictReader(lines, delimiter=lines[0][len("group")])
    rows = list(reader)
    results = defaultdict(list)
    for key, image in images.items():
        for _, record in image.pictures.values():
            results[record.name or key].append(record.row)

    def is_as_recorded(row: dict[str, str]) -> bool:
        name, given = row["file"].removeprefix("'"), {column: row[column] for column in list(row)[3:] if row[column]}
        recorded = results.get(name) or results.get(os.path.splitext(name)[0]) or [given]
        if row["status"] != "ok":
            return (row["status"] or "").startswith(("failed: ", "skipped: "))
        return any(given == {column: cell for column, cell in one.items() if cell} for one in recorded)

    finished = {index.as_text(entry.name) for entry in entries if ledger_key(entry) in images}
    lacks_none = finished <= {row["file"] for row in rows}
    return lacks_none and set(reader.fieldnames or ()) <= _COLUMNS and all(map(is_as_recorded, rows))


def _is_coco_unchanged(
    stored: Any, images: Mapping[str, _Image], entries: Sequence[Entry], index_lines: list[str]
) -> bool:
    records = {image.record.name: image.record for image in images.values() if image.record.objects is not None}
    categories = {one["name"]: one["id"] for one in stored["categories"]}
    listed, annotations = [], list[dict[str, Any]]()
    for number, name in enumerate((one["file_name"] for one in stored["images"]), 1):
        record = records[name]
        height, width = int(record.row["height"]), int(record.row["width"])
        listed.append({"id": number, "file_name": name, "width": width, "height": height})
        for one in record.objects or ():
            places = len(annotations) + 1, number, categories[_class_of(record, entries)]
            annotations.append(coco.annotation(one, {"size": [height, width], "counts": one["counts"]}, *places))
    in_index = {row[1] for row in csv.reader(index_lines) if row[2:3] == ["ok"]}
    in_file = {index.as_text(one["file_name"]) for one in listed}
    lacks_none = in_index & set(map(index.as_text, records)) <= in_file
    named = [{"id": number, "name": name} for number, name in enumerate(categories, 1)]
    rebuilt = {"info": coco.INFO, "licenses": [], "categories": named, "images": listed, "annotations": annotations}
    return lacks_none and stored == rebuilt


def _job_files(
    root: Path, images: Mapping[str, _Image], classes: list[str], entries: Sequence[Entry]
) -> Iterator[Written]:
    kinds = {kind for image in images.values() for kind in image.pictures}
    lines = _text(root / index.NAME).splitlines(keepends=True)
    if lines and lines[0].replace(";", ",").replace("\t", ",").startswith(",".join(index.FIRST_COLUMNS)):
        yield _written(root, "index", index.NAME, _is_index_unchanged(lines, images, entries))
    for page in sorted(root.glob("report*.html")):
        if _text(page).startswith(report.OPENING):
            yield _written(root, "report", page.name, is_unchanged=True)
    for path in sorted(root.glob("object-*.safetensors")):
        if path.stem in kinds and holds_object(path):
            yield _written(root, "objects", path.name, is_unchanged=True)
    if COPIES in kinds and (text := _text(root / yolo.NAME)):
        names = "".join(f"  {number}: {json.dumps(name, ensure_ascii=False)}\n" for number, name in enumerate(classes))
        as_written = f"{yolo.OPENING}train: {COPIES}\nval: {COPIES}\nnc: {len(classes)}\nnames:\n{names}"
        used = {_class_of(image.record, entries) for image in images.values() if COPIES in image.pictures}
        yield _written(root, "yolo", yolo.NAME, text == as_written and used <= set(classes))
    if INSTANCES in kinds and coco.INFO["description"] in (text := _text(root / coco.NAME)):
        is_unchanged = False
        with suppress(ValueError, LookupError, TypeError):
            is_unchanged = _is_coco_unchanged(json.loads(text), images, entries, lines)
        yield _written(root, "coco", coco.NAME, is_unchanged)


def _folders(images: Mapping[str, _Image], entries: Sequence[Entry]) -> dict[tuple[str, str], str]:
    """A record knows its input's root and the path below it. Today's inputs show which folders those are."""
    folders = {}
    for entry in entries:
        if entry.path and (image := images.get(ledger_key(entry))):
            place = image.record.root, entry.name.rpartition("/")[0]
            if place not in folders and place[0] in map(path_digest, Path(entry.path).parents):
                folders[place] = entry.folder
    return folders


def adopt_older_folder(root: Path, entries: Sequence[Entry]) -> bool:
    """-> whether it was one. The ledgers appear all at once."""
    if (root / LEDGERS).exists():
        return False
    classes = _classes(root, images := _older_pictures(root), entries)
    job_files = list(_job_files(root, images, classes, entries))
    if not images and not job_files:
        return False
    draft, folders = OutputFolder(root / f"{LEDGERS}.partial"), _folders(images, entries)
    shutil.rmtree(draft.root, ignore_errors=True)
    kinds = sorted({kind for image in images.values() for kind in image.pictures})

    listed = {row[1] for row in csv.reader(_text(root / index.NAME).splitlines(keepends=True)) if row[2:3] == ["ok"]}
    recordless = {ledger_key(entry): _Image({}) for entry in entries if index.as_text(entry.name) in listed}
    for key, image in (recordless | images).items():
        ledger, record = draft.ledger(key), image.record
        folder = folders.get((record.root, record.name.rpartition("/")[0]), "")
        ledger.facts = ImageFacts(record.name, folder, record.checksum, row=record.row)
        ledger.labels = None if record.objects is None else Labels(record.objects)
        files = [_written(root, kind, path, is_unchanged=True) for kind, (path, _) in image.pictures.items()]
        # An editor drops the record, so a picture without one, where the job did write, was edited.
        others = {kind: f"{kind}/{key}.png" for kind in kinds if kind not in image.pictures}
        files += [Written(kind, path, "") for kind, path in others.items() if (root / path).exists()]
        files += _label_file(root, key, image, classes, entries)
        ledger.save([one._replace(checksum=record.checksum) for one in files])
    job = draft.job_ledger()
    jobs = {_job_of(record) for image in images.values() for _, record in image.pictures.values()}
    kinds, classes = ([*kinds, LABELS], classes) if COPIES in kinds else (kinds, [])
    job.facts = JobFacts(sorted(jobs), kinds, classes, trim=_are_trimmed(root, images))
    job.save(job_files)
    (draft.root / LEDGERS).rename(root / LEDGERS)
    draft.root.rmdir()
    return True
