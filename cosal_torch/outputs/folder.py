"""The output folder: where each file goes, and the lock that keeps a second job out."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cosal_torch.finishing.cutout_style import CutoutStyle
from cosal_torch.io.files import is_draft
from cosal_torch.outputs.index import Row, holds_object, is_approved
from cosal_torch.outputs.ledger import ImageFacts, JobFacts, Ledger
from cosal_torch.outputs.marks import Marked
from cosal_torch.outputs.names import UNNAMED_CLASS, Entry
from cosal_torch.registry import CUTOUT_FORMATS, MATCHES, SAVED_KINDS

# The kinds of file that an image can have, beside those of `registry.SAVED_KINDS`. Each is a folder.
CROPS, THUMBNAILS = "crops", "thumbnails"
COPIES, LABELS = "images", "labels"
"""The exported set, under the names that trainers look for."""
INSTANCES = "instances"
"""The picture that labels are made with."""
CUTOUTS, OVERLAYS, CLASSES = "cutouts", "overlays", "classes"

LEDGERS = ".cosal"

_OBJECT_KIND = re.compile(r"object-\d+")
_IMAGE_LEDGERS, _LEDGER_SUFFIX = "inputs", ".rec"
_LOCK = ".cosal.lock"


def is_object_kind(name: str) -> bool:
    """`discover` has a folder of thumbnails for each thing."""
    return _OBJECT_KIND.fullmatch(name) is not None


def is_kind(name: str) -> bool:
    return name in SAVED_KINDS or name in (CROPS, THUMBNAILS, COPIES) or is_object_kind(name)


def ledger_key(entry: Entry) -> str:
    return entry.output.removesuffix(".png")


@dataclass(frozen=True)
class OutputFolder:
    """A folder, and how a job writes each image's files to it."""

    root: Path
    kinds: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    """Kinds that an earlier job wrote, and that cannot agree with this one."""
    style: CutoutStyle = field(default_factory=CutoutStyle)
    overwrite: bool = False
    class_numbers: Mapping[str, int] = field(default_factory=dict)
    overrides: Mapping[str, Marked] = field(default_factory=dict)
    """By name, the images whose masks a person has approved or painted on."""
    approved_only: bool = False
    """Whether the exported set is limited to approved masks."""

    def for_only(self, entries: Collection[Entry]) -> "OutputFolder":
        """Quick to send to a worker, however many classes there are."""
        names = {name for entry in entries for name in entry.classes} & self.class_numbers.keys()
        overrides = {entry.name: self.overrides[entry.name] for entry in entries if entry.name in self.overrides}
        return replace(self, class_numbers={name: self.class_numbers[name] for name in names}, overrides=overrides)

    def wants(self, kind: str, row: Row) -> bool:
        """Whether an image with that part of the index has a file of this kind."""
        if kind in (COPIES, LABELS):
            return is_approved(row) or not self.approved_only
        return kind != MATCHES or holds_object(row)

    def path_of(self, kind: str, entry: Entry) -> str:
        if kind == LABELS:
            return f"{LABELS}/{os.path.splitext(entry.exported)[0]}.txt"
        if kind == MATCHES:
            return f"{MATCHES}/{ledger_key(entry)}{os.path.splitext(entry.name if entry.path else entry.exported)[1]}"
        if kind == CUTOUTS:
            return f"{CUTOUTS}/{ledger_key(entry)}{CUTOUT_FORMATS[self.style.format]}"
        return f"{kind}/{entry.exported if kind == COPIES else entry.output}"

    def stamp_of(self, kind: str, entry: Entry, stamp: str) -> str:
        """What shows classes also depends on their numbers, and a cut-out on its style."""
        if kind in (LABELS, CLASSES) or (entry.labels and kind in (OVERLAYS, THUMBNAILS)):
            return f"{stamp}:{','.join(str(self.class_numbers[name]) for name in entry.classes)}"
        return stamp + self.style.stamp if kind == CUTOUTS else stamp

    def job_ledger(self) -> Ledger[JobFacts]:
        return Ledger(self.root, f"{self.root}/{LEDGERS}/job{_LEDGER_SUFFIX}", JobFacts(), self.overwrite)

    def ledger(self, key: str) -> Ledger[ImageFacts]:
        path = f"{self.root}/{LEDGERS}/{_IMAGE_LEDGERS}/{key}{_LEDGER_SUFFIX}"
        return Ledger(self.root, path, ImageFacts(), self.overwrite)

    def class_of_search(self, identity: str) -> str:
        """For an object that has no name of its own: the one that it has had here, if any."""
        facts = self.job_ledger().facts
        return next(iter(facts.classes), UNNAMED_CLASS) if identity in facts.jobs else UNNAMED_CLASS

    def ledger_keys(self) -> Iterator[str]:
        """Of every image that has results here."""
        top = self.root / LEDGERS / _IMAGE_LEDGERS
        for folder, _, names in os.walk(top):
            below = "".join(f"{part}/" for part in Path(folder).relative_to(top).parts)
            yield from (below + name.removesuffix(_LEDGER_SUFFIX) for name in names if name.endswith(_LEDGER_SUFFIX))

    def tidy(self, tops: Collection[str]) -> None:
        """In those folders, remove the drafts that a kill has left, and any subfolder that has lost its files."""
        for top in tops:
            for folder, _, names in os.walk(self.root / top, topdown=False):
                for name in (drafts := list(filter(is_draft, names))):
                    os.unlink(os.path.join(folder, name))
                if len(drafts) == len(names) and top in (COPIES, LABELS, LEDGERS, *self.dropped):
                    with suppress(OSError):
                        os.rmdir(folder)

    @contextmanager
    def locked(self, name: str = _LOCK) -> Iterator[None]:
        """The system drops the lock when its process ends, however that happens."""
        from filelock import FileLock, Timeout

        if self.root.is_file():
            raise FileExistsError(f"{self.root} is a file, and the outputs need a folder")
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / name, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise FileExistsError(
                f"another job is writing to {self.root}; wait for it, or use another folder"
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file, and filelock removes it there itself
                (self.root / name).unlink()
            lock.release()
