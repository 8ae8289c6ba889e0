"""Whether a job may write to a folder, and what it must keep up to date there. Nothing is written if it may not."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from cosal_torch.finishing.cutout_style import CutoutStyle
from cosal_torch.io.originals import file_checksum, file_length
from cosal_torch.outputs import index, report, yolo
from cosal_torch.outputs.carrying import carry_edits
from cosal_torch.outputs.folder import (
    CLASSES,
    COPIES,
    CUTOUTS,
    LABELS,
    LEDGERS,
    THUMBNAILS,
    OutputFolder,
    is_object_kind,
    ledger_key,
)
from cosal_torch.outputs.ledger import JobFacts, Ledger, State
from cosal_torch.outputs.marks import Marks
from cosal_torch.outputs.migration import adopt_older_folder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.summary import HOW_TO_OVERWRITE
from cosal_torch.outputs.writing import due_kinds
from cosal_torch.registry import EXPORTS, SAVED_KINDS
from cosal_torch.runtime.checks import MAX_CLASSES, check_choice, check_number

INDEX, REPORT, OBJECTS = "index", "report", "objects"
"""The kinds of file that belong to the job as a whole, beside each export's."""

_MASK_KINDS = (*SAVED_KINDS, COPIES, LABELS)


def exporter(name: str) -> Any:
    return import_module(EXPORTS[name])


def choices_from(name: str, given: str | Iterable[str], choices: Iterable[str]) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    chosen = [part.strip() for part in given.split(",")] if isinstance(given, str) else list(given)
    for one in chosen:
        check_choice(name, one, list(choices))
    return tuple(dict.fromkeys(chosen))


@dataclass(frozen=True)
class Request:
    """What a job asks to write."""

    identities: tuple[str, ...]
    """What the job is, and then what an older folder may call it."""
    kinds: tuple[str, ...]
    makes_masks: bool = False
    """Whether it can draw every kind of picture, and so export labels."""
    exports: tuple[str, ...] = ()
    val: float = 0
    style: CutoutStyle = field(default_factory=CutoutStyle)
    report: bool = False
    objects: Mapping[str, bytes] | None = None
    """The files of `discover`'s things, by name."""
    overwrite: bool = False
    approved_only: bool = False
    marks: Marks = field(default_factory=Marks)
    """What a person has said of its inputs."""

    def __post_init__(self) -> None:
        check_number("val", self.val, 0, 0.9)
        if self.val and not self.exports:
            raise ValueError("val splits the exported set, so it needs an export, such as yolo")
        if self.approved_only and not self.exports:
            raise ValueError("approved_only limits the exported set, so it needs an export, such as yolo")


class Standing(NamedTuple):
    """How an image's files stand before a job."""

    stamp: str
    """That of its results, if they are all there; or else empty."""
    own_stamp: str
    edited: Sequence[str]
    foreign: Sequence[str]


@dataclass(frozen=True)
class Claim:
    """A request, widened to everything that is in the folder already."""

    folder: OutputFolder
    request: Request
    standings: Mapping[str, Standing] = field(default_factory=dict)
    """By name. An image that has nothing in the folder may be left out."""
    leftovers: Sequence[str] = ()
    """The keys of the ledgers that are of no input of this job."""
    is_new: bool = False
    """No job has written here before."""


Inspector = Callable[[Callable[[Sequence[Entry]], list[Standing]], Sequence[Entry]], Iterable[Standing]]
"""Calls the function on runs of the entries, perhaps in parallel."""


def inspect_files(folder: OutputFolder, entries: Sequence[Entry]) -> list[Standing]:
    standings = []
    for entry in entries:
        ledger = folder.ledger(ledger_key(entry))
        due = due_kinds(folder, entry, ledger)
        foreign = [folder.path_of(kind, entry) for kind, state in due.items() if state is State.FOREIGN]
        is_whole = not due and not any(one.kind in folder.dropped for one in ledger.files)
        stamps = (ledger.facts.stamp, ledger.facts.own_stamp) if is_whole else ("", "")
        standings.append(Standing(*stamps, tuple(ledger.edited), tuple(foreign)))
    return standings


@dataclass
class _Holdings:
    """What a folder holds, from its ledgers."""

    contents: set[tuple[int, int]] = field(default_factory=set)
    """The checksum and length of each input that its results came from."""
    kinds: set[str] = field(default_factory=set)
    """Those of which this job's inputs have a file."""
    leftovers: list[str] = field(default_factory=list)
    has_unchecked_input: bool = False
    """One of this job's inputs has results, and cannot be compared: it is out of reach, or they are of format 1."""

    @staticmethod
    def of(folder: OutputFolder, entries: Sequence[Entry]) -> "_Holdings":
        holdings, by_key = _Holdings(), {ledger_key(entry): entry for entry in entries}
        for key in folder.ledger_keys():
            ledger, entry = folder.ledger(key), by_key.get(key)
            if entry is None:
                holdings.leftovers.append(key)
            if not any(map(ledger.is_present, ledger.files)):
                continue
            holdings.contents.add((ledger.facts.checksum, ledger.facts.length))
            if entry is not None:
                unseen = (one for one in ledger.files if one.kind not in holdings.kinds)
                holdings.kinds.update(one.kind for one in list(unseen) if ledger.is_present(one))
                is_away = entry.folder == ledger.facts.folder != "" and not os.access(entry.path, os.R_OK)
                holdings.has_unchecked_input |= is_away or not ledger.facts.checksum
        return holdings

    def came_from_any(self, entries: Iterable[Entry], checksums: Callable[[Entry], Iterable[int]]) -> bool:
        lengths = {length for _, length in self.contents}

        def is_known(entry: Entry) -> bool:
            try:
                length = file_length(entry.source or b"")
                candidates = checksums(entry) if not lengths.isdisjoint((0, length)) else ()
                return any(not self.contents.isdisjoint([(one, length), (one, 0)]) for one in candidates)
            except OSError:
                return False

        return self.has_unchecked_input or any(map(is_known, entries))


def _file_checksums(entry: Entry) -> list[int]:
    return [] if entry.source is None else [file_checksum(entry.source)]


def _other_job(
    job: JobFacts, holdings: _Holdings, request: Request, came_from_inputs: Callable[[], bool]
) -> str | None:
    """Whose results the folder holds, if not this job's."""
    if not holdings.contents:
        return None
    if job.jobs and set(job.jobs).isdisjoint(request.identities):
        command, is_search, _ = min(job.jobs).partition(" ")
        if is_search:
            return f"a search for {'another' if ' ' in request.identities[0] else 'a fitted'} object"
        return f"another kind of job, {command}"
    return None if came_from_inputs() else "a job on other inputs"


def _widened(request: Request, held: set[str], job: Ledger[JobFacts]) -> Request:
    """Whatever is in the folder must agree with this job, so it is written too."""
    present = {one.kind for one in job.files if job.is_present(one)} | ({"yolo"} if LABELS in held else set())
    exports = [name for name in EXPORTS if name in request.exports or (request.makes_masks and name in present)]
    has_report = request.report or REPORT in present
    kinds = [*request.kinds, *(kind for kind in _MASK_KINDS if request.makes_masks and kind in held)]
    kinds += chain.from_iterable(exporter(name).KINDS for name in exports)
    kinds += [THUMBNAILS] if has_report or THUMBNAILS in held else []
    limits = job.facts if exports and not request.exports else request
    kept_style = CutoutStyle(*(getattr(job.facts, name) for name in CutoutStyle._fields))
    style = kept_style if CUTOUTS in held and CUTOUTS not in request.kinds else request.style
    unique = tuple(dict.fromkeys(kinds))
    widened = replace(request, kinds=unique, exports=tuple(exports), report=has_report, style=style)
    return replace(widened, val=limits.val, approved_only=limits.approved_only)


def _dropped_kinds(request: Request, job: JobFacts, is_taken_over: bool) -> tuple[str, ...]:
    """Those that cannot agree with this job: another job's that it cannot draw, and things that are no longer found."""
    unwanted = [kind for kind in (*job.kinds, OBJECTS, *EXPORTS) if kind not in (*request.kinds, *request.exports)]
    if is_taken_over:
        return tuple(unwanted)
    return (
        () if request.objects is None else tuple(kind for kind in unwanted if kind == OBJECTS or is_object_kind(kind))
    )


def _class_numbers(request: Request, job: Ledger[JobFacts], is_empty: bool, entries: Sequence[Entry]) -> dict[str, int]:
    """A class keeps its number when others come or go, since edited labels and unlisted ones stay.

    Numbers that the user has added to `data.yaml` are taken too. A search has only its own classes, by any names.
    """
    is_search = " " in request.identities[0]
    are_needed = bool(request.exports) or CLASSES in request.kinds or any(entry.labels for entry in entries)
    earlier = [] if is_empty or (is_search and are_needed) else list(job.facts.classes)
    if not is_search and not request.overwrite and job.inspect(yolo.NAME)[0] is State.EDITED:
        added = yolo.stated_classes(job.root)[len(earlier) :]
        earlier += [f"{name} again" if name in earlier else name for name in added]
    classes = dict.fromkeys([*earlier, *(name for entry in entries if are_needed for name in entry.classes)])
    if len(classes) > MAX_CLASSES and (CLASSES in request.kinds or any(entry.labels for entry in entries)):
        raise ValueError(f"a label map holds at most {MAX_CLASSES} classes, and this folder would have {len(classes)}")
    return {name: number for number, name in enumerate(classes)}


def _check_has_room(folder: OutputFolder, entries: Iterable[Entry]) -> None:
    """Not even overwriting allows these."""
    present = [folder.root / kind for kind in folder.kinds if (folder.root / kind).exists()]
    for path in present:
        if not path.is_dir():
            raise FileExistsError(f"{path} is a file, and outputs need a folder of that name; move it away")
    tops = tuple(os.path.realpath(path) + os.sep for path in present)
    for entry in entries if tops else ():
        if entry.path and os.path.realpath(entry.path).startswith(tops):
            raise ValueError(f"the input {entry.path} lies where outputs would be written; choose another folder")


def _job_files(request: Request, images: int) -> Iterator[str]:
    yield index.NAME
    yield from report.page_names(images) if request.report else ()
    yield from request.objects or ()
    for name in request.exports:
        yield from exporter(name).file_names(bool(request.val))


def _claim(
    root: Path,
    request: Request,
    entries: Sequence[Entry],
    inspector: Inspector,
    checksums: Callable[[Entry], Iterable[int]],
) -> Claim:
    folder = OutputFolder(root)
    job, holdings = folder.job_ledger(), _Holdings.of(folder, entries)
    advice = f"choose another folder, or {HOW_TO_OVERWRITE}"
    other_job = _other_job(job.facts, holdings, request, partial(holdings.came_from_any, entries, checksums))
    if other_job and not request.overwrite:
        raise FileExistsError(f"{root} holds the results of {other_job}; {advice}")

    request = _widened(request, holdings.kinds, job)
    dropped = _dropped_kinds(request, job.facts, is_taken_over=bool(other_job))
    numbers = _class_numbers(request, job, not holdings.contents, entries)
    overrides = {name: one for name, one in request.marks.images.items() if one.overrides_mask}
    folder = OutputFolder(
        root, request.kinds, dropped, request.style, request.overwrite, numbers, overrides, request.approved_only
    )
    _check_has_room(folder, entries)
    has_no_files = not any(os.path.lexists(root / kind) for kind in folder.kinds)
    standings = [] if has_no_files else list(inspector(partial(inspect_files, folder), entries))
    foreign = [name for name in _job_files(request, len(entries)) if job.inspect(name)[0] is State.FOREIGN]
    foreign += chain.from_iterable(standing.foreign for standing in standings)
    if foreign and not request.overwrite:
        raise FileExistsError(f"{root / foreign[0]} was not written by cosal, and would be overwritten; {advice}")

    is_first_job = not job.facts.kinds
    others = [] if other_job or not holdings.contents else set(job.facts.jobs) - set(request.identities)
    kinds = sorted({*job.facts.kinds, *folder.kinds})
    jobs = sorted([request.identities[0], *others])
    job.facts = JobFacts(jobs, kinds, list(numbers), request.val, *request.style, request.approved_only)
    job.save(job.files)
    by_name = {entry.name: standing for entry, standing in zip(entries, standings)}
    if holdings.contents and not other_job and not request.overwrite:
        unfinished = (entry for entry in entries if entry.name not in by_name or not by_name[entry.name].stamp)
        carry_edits(folder, unfinished, holdings.leftovers, checksums)
    return Claim(folder, request, by_name, holdings.leftovers, is_first_job)


def claim(
    root: Path,
    request: Request,
    entries: Sequence[Entry],
    inspector: Inspector = lambda inspect, entries: inspect(entries),
    checksums: Callable[[Entry], Iterable[int]] = _file_checksums,
) -> Claim:
    """Make a locked folder this job's, or raise an error that says why not. `checksums` are those of an input."""
    if request.approved_only and not any(one.approval for one in request.marks.images.values()):
        raise ValueError(f"no mask of these inputs is approved in {root}; approve some with cosal label")
    was_adopted = adopt_older_folder(root, entries)
    try:
        return _claim(root, request, entries, inspector, checksums)
    except BaseException:
        if was_adopted:
            shutil.rmtree(root / LEDGERS)
        raise
