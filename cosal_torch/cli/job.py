"""Running an analysis over a tree of files: resumable, and with each bad file costing only itself."""

import errno
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from tqdm import tqdm

from cosal_torch.cli.analyses import Analysis, Finding, Started
from cosal_torch.cli.loading import load, pack
from cosal_torch.cli.plan import Role, Task, Unit
from cosal_torch.cli.prompt_files import prompt_fingerprint
from cosal_torch.cli.tally import Fate, Outcome, Tally
from cosal_torch.data.batches import Batch, Failure
from cosal_torch.outputs.drawing import write_pictures
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import Record, fingerprint, stamp
from cosal_torch.prompt import Prompt
from cosal_torch.runtime.checks import group_size_fault
from cosal_torch.runtime.chunks import OUT_OF_MEMORY, is_out_of_memory
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.streams import overlapped
from cosal_torch.runtime.threads import map_in_threads

_DISK_WIDE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Staff(NamedTuple):
    """How a rank's cores are used."""

    decoders: int
    """Processes. With none, threads decode each batch in turn."""
    writers: int
    """Threads."""
    batch_images: int


class _Basis(NamedTuple):
    """What a task's results rest on: the files of its group, or of its survey."""

    stamp: str
    is_partial: bool = False
    """Some could not be reached, so results made with all of them are better than new ones."""
    fault: str = ""
    """Why there is nothing to judge by."""


class _Writing(NamedTuple):
    entry: Entry
    finding: Finding
    basis: _Basis


class _InFlight(NamedTuple):
    outcomes: list[Outcome]
    """Of the images that were left out."""
    started: Started | None = None
    awaited: Sequence[tuple[Entry, _Basis]] = ()


class Job:
    def __init__(self, analysis: Analysis, outputs: OutputFolder, prompts: Mapping[str, Prompt]) -> None:
        self._analysis, self._outputs, self._prompts = analysis, outputs, prompts
        self._fingerprints: dict[str, bytes] = {}  # taken before the files are read, so that no change is missed
        self._survey = _Basis("")
        self.tally = Tally()

    def pending(self, units: Iterable[Unit]) -> list[Task]:
        """The tasks, cut down to the images whose pictures are missing, damaged or out of date."""
        tasks = []
        for unit in units:
            survey = self._basis(unit.survey.entries) if unit.survey else _Basis("")
            needed = []
            for role, entries in unit.tasks:
                basis = self._basis(entries) if role is Role.GROUP else survey
                stale = [entry for entry in entries if self._missing_kinds(entry, basis)]
                redone = entries if stale and role is Role.GROUP else stale
                self.tally.counts[Fate.UP_TO_DATE] += len(entries) - len(redone)
                needed += [Task(role, redone)] if redone else []
            tasks += [unit.survey, *needed] if needed and unit.survey else needed
        return tasks

    def run(self, tasks: Sequence[Task], device: torch.device, staff: Staff, show_progress: bool) -> None:
        batches = list(pack(tasks, self._prompts, staff.batch_images))
        loaded = load(tasks, batches, self._analysis.size, min(staff.decoders, len(batches)), device)
        move = partial(Batch.to, device=device)
        work = (
            item for flight in overlapped(loaded, move, partial(self._start, tasks), device) for item in _land(flight)
        )
        outcomes = map_in_threads(self._finish, work, staff.writers, ahead=staff.batch_images)
        total = sum(len(task.entries) for task in tasks if task.role is not Role.SURVEY)
        for outcome in tqdm(outcomes, total=total, unit="image", disable=not show_progress):
            self.tally.add(outcome)

    def _fingerprint(self, entry: Entry) -> bytes:
        if entry.name not in self._fingerprints:
            prompt = prompt_fingerprint(self._prompts[entry.name]) if entry.name in self._prompts else ()
            self._fingerprints[entry.name] = fingerprint(entry.path, entry.name, entry.output, *prompt)
        return self._fingerprints[entry.name]

    def _basis(self, entries: Iterable[Entry]) -> _Basis:
        return _Basis(stamp({}, map(self._fingerprint, entries)))

    def _stamps(self, entry: Entry, basis: _Basis) -> tuple[str, str]:
        """Of all that the image's pictures are made from, and of the settings and its own file alone."""
        own = stamp(self._analysis.settings, [self._fingerprint(entry)])
        return stamp({"own": own, "basis": basis.stamp}, []), own

    def _missing_kinds(self, entry: Entry, basis: _Basis) -> list[str]:
        whole, own = self._stamps(entry, basis)
        records = {kind: self._outputs.record(kind, entry, if_whole=True) for kind in self._analysis.painters}
        return [
            kind
            for kind, record in records.items()
            if not record or not (record.stamp == whole or (basis.is_partial and record.own_stamp == own))
        ]

    def _basis_as_read(self, task: Task, failures: Sequence[Failure]) -> _Basis:
        """Files that could not be reached are left out of the stamp, so that the rest are redone once they can be."""
        absent = {failure.member.place for failure in failures if not failure.is_damaged}
        lost = {task.entries[failure.member.place].name for failure in failures}
        read = [entry.name for entry in task.entries if entry.name not in lost]
        fault = ""
        if not lost.isdisjoint(self._prompts):
            fault = "its group's prompted image could not be read"
        elif len(read) < 2 and self._prompts.keys().isdisjoint(read):
            fault = group_size_fault(len(read))
        present = (entry for place, entry in enumerate(task.entries) if place not in absent)
        return _Basis(self._basis(present).stamp, bool(absent), fault)

    def _give_up(self, entry: Entry, failure: Failure) -> Outcome:
        """Only a file that has itself gone bad loses its pictures. Those of one that is out of reach stay."""
        for kind in self._analysis.painters if failure.is_damaged else ():
            self._outputs.discard(kind, entry)
        return Outcome(entry, Fate.FAILED, failure.cause)

    @in_float32
    def _start(self, tasks: Sequence[Task], batch: Batch) -> _InFlight:
        numbers = dict.fromkeys(member.group for member in (*batch.members, *(one.member for one in batch.failures)))
        role = tasks[next(iter(numbers))].role
        bases = dict.fromkeys(numbers, self._survey)
        for number in numbers if role is not Role.STREAM else ():
            failures = [failure for failure in batch.failures if failure.member.group == number]
            bases[number] = self._basis_as_read(tasks[number], failures)
        self._survey = bases[next(iter(numbers))] if role is Role.SURVEY else self._survey

        read = [(tasks[member.group].entries[member.place], bases[member.group]) for member in batch.members]
        awaited = [(entry, basis) for entry, basis in read if not basis.fault]
        prompts = {
            place: self._prompts[one.name] for place, (one, _) in enumerate(awaited) if one.name in self._prompts
        }
        outcomes, started = [Outcome(entry, Fate.SKIPPED, basis.fault) for entry, basis in read if basis.fault], None
        try:
            if awaited:
                started = self._analysis.start(_only(batch, [not basis.fault for _, basis in read]), role, prompts)
        except (OSError, ValueError, MemoryError, RuntimeError) as error:
            outcomes += [Outcome(entry, Fate.FAILED, _cause(error)) for entry, _ in awaited]
            self._survey = self._survey._replace(fault=_cause(error)) if role is Role.SURVEY else self._survey
        if role is Role.SURVEY:
            return _InFlight([])
        for failure in batch.failures:
            outcomes.append(self._give_up(tasks[failure.member.group].entries[failure.member.place], failure))
        return _InFlight(outcomes, started, awaited)

    def _finish(self, item: _Writing | Outcome) -> Outcome:
        if isinstance(item, Outcome):
            return item
        entry, (row, pictures, by_kind), basis = item
        if not (kinds := self._missing_kinds(entry, basis)):
            return Outcome(entry, Fate.UP_TO_DATE)
        whole, own = self._stamps(entry, basis)
        checksum, sought = pictures.original.checksum, self._analysis.sought
        record = Record(whole, row, own, entry.name, entry.root, checksum, sought=sought)
        pictures = replace(pictures)  # a copy, so that what is made at full size is freed with it
        try:
            for kind in kinds:
                painter = {kind: self._analysis.painters[kind]}
                write_pictures(self._outputs, entry, by_kind[kind] if by_kind else pictures, painter, record)
        except (OSError, ValueError, MemoryError, RuntimeError) as error:
            if isinstance(error, OSError) and error.errno in _DISK_WIDE_ERRORS:
                advice = "once that is mended, the same command finishes the job"
                raise OSError(f"cannot write to {self._outputs.root}: {error.strerror}; {advice}") from error
            return Outcome(entry, Fate.FAILED, _cause(error))
        return Outcome(entry, Fate.WRITTEN)


def _cause(error: Exception) -> str:
    """Why an image failed. Any other `RuntimeError` is no fault of the image's, and is raised again."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if isinstance(error, RuntimeError):
        raise error
    return getattr(error, "strerror", None) or str(error)


def _only(batch: Batch, is_kept: Sequence[bool]) -> Batch:
    if all(is_kept):
        return batch
    places = [place for place, kept in enumerate(is_kept) if kept]
    members, originals = [batch.members[place] for place in places], [batch.originals[place] for place in places]
    lengths = list(Counter(member.group for member in members).values())
    return Batch(batch.images[places], None, lengths, members, [one.size for one in originals], [], originals)


def _land(flight: _InFlight) -> Iterator[_Writing | Outcome]:
    yield from flight.outcomes
    if flight.started:
        for (entry, basis), finding in zip(flight.awaited, flight.started.collect()):
            yield _Writing(entry, finding, basis)
