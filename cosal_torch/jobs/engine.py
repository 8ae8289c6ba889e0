"""The loop that takes a job's images from the disk, through an analysis, and back to the disk.

    reading.py            analyses.py           drawing.py, only with a GPU      writing.py
    workers decode small  -> the device judges  -> it draws at full size        -> workers encode and write

This process only hands batches from step to step. Each step is started for later batches before an earlier one's is
waited for, so the workers and the device are busy at once. A bad file costs only itself.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from torch import Tensor

from cosal_torch.finishing.layers import Sketches
from cosal_torch.finishing.pictures import THUMBNAIL_SIDE
from cosal_torch.finishing.refining.sam import SIDE as REFINER_SIDE
from cosal_torch.group import Group
from cosal_torch.io.originals import Original
from cosal_torch.jobs.analyses import Analysis
from cosal_torch.jobs.drawing import Drawer
from cosal_torch.jobs.plan import Role, Task, Unit, pack
from cosal_torch.jobs.reading import IMAGE_ERRORS, Decoded, Failure, Reading, Squares
from cosal_torch.jobs.stamps import Stamper, Stamps
from cosal_torch.jobs.workers import Workers
from cosal_torch.jobs.writing import Order, Orders, write_all
from cosal_torch.outputs.folder import THUMBNAILS
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.ownership import Claim
from cosal_torch.outputs.summary import Outcome, Status
from cosal_torch.prompt import Prompt, has_positive
from cosal_torch.runtime.checks import group_size_fault
from cosal_torch.runtime.constants import upload
from cosal_torch.runtime.shared_memory import SharedMemory, SharedTensor
from cosal_torch.runtime.trees import rows_of


class _Support(NamedTuple):
    """The images that a task's are judged by: its own group, or the last sample of a large one."""

    stamp: str = ""
    is_partial: bool = False
    """Some were out of reach, so results that were made with all of them are better than new ones."""
    fault: str = ""
    """Why there is nothing to judge by."""


class _Usable(NamedTuple):
    """An image that was read."""

    entry: Entry
    original: Original
    strip: Tensor | None
    row: int
    """In its batch's stacks."""
    task: int
    support: _Support


class Engine:
    """Runs an analysis for a claimed folder. `report` is told what becomes of each image."""

    def __init__(
        self,
        analysis: Analysis,
        claim: Claim,
        prompts: Mapping[str, Sequence[Prompt]],
        workers: Workers,
        memory: SharedMemory,
        report: Callable[[Outcome], None],
    ) -> None:
        self._analysis, self._claim, self._prompts, self._report = analysis, claim, prompts, report
        self._workers, self._memory = workers, memory
        self._stamper = Stamper(analysis.settings, prompts, claim.folder.overrides)
        self._last_sample = _Support()

    def pending(self, units: Iterable[Unit]) -> list[Task]:
        """The tasks, less the images whose files are up to date. A group is redone whole or not at all."""
        pending = []
        for unit in units:
            sample, needed = _Support(self._stamper.of_group(unit.sample.entries) if unit.sample else ""), []
            for role, entries in unit.tasks:
                support = _Support(self._stamper.of_group(entries)) if role is Role.GROUP else sample
                is_current = [self._is_current(entry, self._stamper.of(entry, support.stamp)) for entry in entries]
                if role is Role.GROUP and not all(is_current):
                    is_current = [False] * len(entries)
                for entry in (entry for entry, current in zip(entries, is_current) if current):
                    self._report_up_to_date(entry)
                if redone := [entry for entry, current in zip(entries, is_current) if not current]:
                    needed.append(Task(role, redone))
            pending += [unit.sample, *needed] if needed and unit.sample else needed
        return pending

    def run(self, tasks: Sequence[Task], batch_images: int, drawer: Drawer | None) -> None:
        started = ((batch, self._start_reading(batch)) for batch in pack(tasks, self._prompts, batch_images))
        read = self._workers.ahead(started, lambda pair: len(pair[1].futures))
        judged = self._workers.one_ahead(filter(None, starmap(self._analyse, read)))
        drawn = drawer.draw_all(judged) if drawer else (orders for orders, _ in judged)
        for outcome in write_all(drawn, self._claim.folder, self._workers):
            self._report(outcome)

    def _is_current(self, entry: Entry, stamps: Stamps, is_partial: bool = False) -> bool:
        standing = self._claim.standings.get(entry.name)
        return bool(standing and (standing.stamp == stamps.whole or (is_partial and standing.own_stamp == stamps.own)))

    def _report_up_to_date(self, entry: Entry) -> None:
        self._report(Outcome(entry.name, Status.UP_TO_DATE, edited=self._claim.standings[entry.name].edited))

    def _start_reading(self, batch: Sequence[Task]) -> Reading:
        is_written = batch[0].role is not Role.SAMPLE
        sides = Squares(
            working=self._analysis.size,
            for_refiner=REFINER_SIDE if is_written and self._analysis.refiner else None,
            for_thumbnails=THUMBNAIL_SIDE if is_written and THUMBNAILS in self._claim.folder.kinds else None,
        )
        entries = [entry for task in batch for entry in task.entries]
        return Reading.start(entries, sides, self._workers, self._memory, self._analysis.tiling if is_written else None)

    def _support_as_read(self, entries: Sequence[Entry], failures: Mapping[str, Failure]) -> _Support:
        """Files that are out of reach are left out of the stamp, so that the rest are redone once they are back."""
        reached = [entry for entry in entries if entry.name not in failures or failures[entry.name].is_lasting]
        read = [entry.name for entry in entries if entry.name not in failures]
        fault = ""
        if not failures.keys().isdisjoint(self._prompts):
            fault = "its group's prompted image could not be read"
        elif len(read) < self._analysis.least_images and not has_positive(self._prompts.get(name, ()) for name in read):
            fault = group_size_fault(len(read))
        return _Support(self._stamper.of_group(reached), len(reached) < len(entries), fault)

    def _sift(self, batch: Sequence[Task], reading: Reading) -> list[_Usable]:
        """Wait for a batch to be decoded. -> the images that can be judged; the others are reported."""
        outcomes, usable = enumerate(reading.wait()), []
        for number, (role, entries) in enumerate(batch):
            own = [(entry, *numbered) for entry, numbered in zip(entries, outcomes)]
            failures = {entry.name: outcome for entry, _, outcome in own if isinstance(outcome, Failure)}
            support = self._last_sample if role is Role.STREAM else self._support_as_read(entries, failures)
            if role is Role.SAMPLE:
                self._last_sample = support
            for entry, row, outcome in own:
                if isinstance(outcome, Decoded) and not support.fault:
                    usable.append(_Usable(entry, *outcome, row, number, support))
                elif role is Role.SAMPLE:
                    continue  # it is reported when its own turn comes
                elif isinstance(outcome, Failure):
                    self._report(Outcome(entry.name, Status.FAILED, *outcome))
                else:
                    self._report(Outcome(entry.name, Status.SKIPPED, support.fault, not support.is_partial))
        return usable

    def _analyse(self, batch: Sequence[Task], reading: Reading) -> tuple[Orders, Sketches] | None:
        """-> what there is to write, if anything, and its sketches on the device."""
        if not (usable := self._sift(batch, reading)):
            return None
        role, squares = batch[0].role, reading.squares
        prompts = {
            row: self._prompts[one.entry.name] for row, one in enumerate(usable) if one.entry.name in self._prompts
        }
        try:
            stacks = self._memory.upload((squares.working, squares.for_refiner))
            if len(usable) < squares.working.shape[0]:
                stacks = rows_of(stacks, upload([one.row for one in usable], stacks[0]))
            originals, refiner = [one.original for one in usable], self._analysis.refiner
            strips = {row: one.strip for row, one in enumerate(usable) if one.strip is not None}
            images = Group(stacks[0], originals, {}, refiner, stacks[1], self._analysis.tiling, strips)
            if role is Role.SAMPLE:
                self._analysis.learn(images, prompts)
                return None
            lengths = list(Counter(one.task for one in usable).values()) if role is Role.GROUP else None
            found = self._analysis.judge(images, lengths, prompts)
            shared = self._memory.download(found)
        except IMAGE_ERRORS as error:
            cause = Failure.of(error).cause
            if role is Role.SAMPLE:
                self._last_sample = self._last_sample._replace(fault=cause, is_partial=True)
            for one in usable if role is not Role.SAMPLE else ():
                self._report(Outcome(one.entry.name, Status.FAILED, cause))
            return None
        orders = list(self._orders(usable, squares.for_thumbnails))
        return (Orders(orders, shared), found.sketches) if orders else None

    def _orders(self, judged: Sequence[_Usable], thumbnails: SharedTensor | None) -> Iterator[Order]:
        for row, one in enumerate(judged):
            stamps = self._stamper.of(one.entry, one.support.stamp)
            if self._is_current(one.entry, stamps, one.support.is_partial):
                self._report_up_to_date(one.entry)
            else:
                thumbnail = thumbnails.row(one.row) if thumbnails else None
                yield Order(one.entry, one.original, stamps, row, one.support.is_partial, thumbnail)
