"""A folder job from start to end: claiming the output folder, sharing out the work, and concluding."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch

from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.group import Group
from cosal_torch.jobs.analyses import Analysis
from cosal_torch.jobs.drawing import Drawer
from cosal_torch.jobs.engine import Engine
from cosal_torch.jobs.inputs import groups_for
from cosal_torch.jobs.options import JobOptions, Progress, Staffing, batch_images, is_large
from cosal_torch.jobs.plan import MAX_JOB_GROUP_SIZE, Unit, plan_groups, plan_singles, sample_of
from cosal_torch.jobs.prompt_files import Prompts, prompts_path, read_prompts
from cosal_torch.jobs.ranks import Rank
from cosal_torch.jobs.reading import Failure, Reading, Squares
from cosal_torch.jobs.stamps import Stamper
from cosal_torch.jobs.teaching import prompts_from, teachers_among
from cosal_torch.jobs.workers import Workers
from cosal_torch.outputs import marks_file
from cosal_torch.outputs.concluding import conclude
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.marks import Marks
from cosal_torch.outputs.names import Entry, Folder
from cosal_torch.outputs.ownership import Claim, Request, Standing, claim
from cosal_torch.outputs.summary import Outcome, Status, Summary
from cosal_torch.prompt import labels_in
from cosal_torch.runtime.checks import group_size_fault
from cosal_torch.runtime.shared_memory import SharedMemory
from cosal_torch.runtime.threads import torch_threads

_INSPECTED_PER_CALL = 64


class FolderJob:
    """The inputs, the device and the workers of a job. `run` does the rest, given what to compute."""

    def __init__(
        self, options: JobOptions, rank: Rank, held: ExitStack, prompts: Prompts | None, class_name: str
    ) -> None:
        self._started, self._options, self._rank = time.monotonic(), options, rank
        self.root, self.device = Path(options.out).expanduser(), rank.claim_device(options.device)
        self._set_groups(groups_for(options.inputs, self.root, path := prompts_path(prompts), class_name))
        self.marks = self._marks_in(self.root / marks_file.NAME)
        if path and marks_file.holds_marks(path):
            if not (given := self._marks_in(path)).images:
                raise ValueError(f"{path} has no marks for any of these inputs")
            self.marks, prompts = self.marks.over(given), None
        self.prompts = read_prompts(prompts, self.entries)

        staffing = Staffing.of(self.device, is_large(self.entries[:: rank.total]), options.workers)
        if self.device.type == "cuda":
            held.enter_context(torch.cuda.device(self.device))  # or pinning memory would also start the first GPU
        self._memory = held.enter_context(self._make_memory())
        held.enter_context(torch_threads(staffing.torch_threads))
        self._workers = held.enter_context(Workers(staffing))

    @classmethod
    @contextmanager
    def opened(
        cls, options: JobOptions, prompts: Prompts | None = None, class_name: str = "", is_shared: bool = True
    ) -> Iterator[Self]:
        """Workers start at once, so they are ready by the time that the model is. Ranks share it if `is_shared`."""
        with ExitStack() as held:
            rank = held.enter_context(Rank.joined()) if is_shared else Rank()
            yield cls(options, rank, held, prompts, class_name)

    def label(self, labels_of: Callable[[Folder], tuple[str, ...]]) -> None:
        """Say which classes are sought in each group, if any."""
        self._set_groups([group.labelled(labels_of(group)) for group in self.groups])

    def learn_from_marks(self, as_one_group: bool = False) -> None:
        """Add them to the prompts. An image's own prompt wins over its marks, unless its mask is approved."""
        self._set_groups(list(map(self.marks.named, self.groups)))
        approved = {name for name, one in self.marks.images.items() if one.approval}
        given = {name: listed for name, listed in self.prompts.items() if name not in approved}
        self.prompts = prompts = dict(given)
        for entries in [self.entries] if as_one_group else (group.entries for group in self.groups):
            teachers = teachers_among([entry for entry in entries if entry.name not in given], self.marks)
            prompts |= prompts_from(teachers, bool(labels_in(given.get(entry.name, ()) for entry in entries)))

    def read_sample(self, side: int, tiling: Tiling | None = None) -> tuple[Group, list[Entry], Summary]:
        """All the inputs as one group on the host, or a sample of them. -> it, its entries, and those that failed."""
        chosen, summary = sample_of(self.entries, self.prompts, tiling.tiles if tiling else 1), Summary(self.root)
        reading = Reading.start(chosen, Squares(tiling.side if tiling else side), self._workers, self._memory)
        read = {}
        for row, (entry, outcome) in enumerate(zip(chosen, reading.wait())):
            if isinstance(outcome, Failure):
                summary.add(Outcome(entry.name, Status.FAILED, *outcome))
            else:
                read[row] = outcome.original
        images = reading.squares.working.open()[list(read)]
        return Group(images, list(read.values()), tiling=tiling), [chosen[row] for row in read], summary

    def sample_stamp(self) -> str:
        return Stamper({}, self.prompts).of_group(sample_of(self.entries, self.prompts))

    def run(self, analysis: Analysis, request: Request) -> Summary:
        """Only the first rank's summary says what was done."""
        summary = Summary(self.root)
        if request.makes_masks:
            request = replace(request, marks=self.marks)
            self._set_groups(list(map(self.marks.with_classes, self.groups)))
        with ExitStack() as locks:

            def claim_folder() -> Claim:
                locks.enter_context(OutputFolder(self.root).locked())
                locks.callback(self._workers.stop)  # so that none writes once the lock is gone
                return claim(self.root, request, self.entries, self._inspect)

            if (claimed := self._rank.from_first(claim_folder)) is None:
                return summary
            shares = self._rank.gather(self._work(analysis, claimed))
            if self._rank.number == 0:
                for share in shares:
                    summary.merge(share)
                conclude(claimed, self.groups, analysis.columns, summary)
        summary.seconds = time.monotonic() - self._started
        return summary

    def _set_groups(self, groups: list[Folder]) -> None:
        self.groups, self.entries = groups, [entry for group in groups for entry in group.entries]

    def _marks_in(self, path: Path) -> Marks:
        return marks_file.read_marks(path).matched_to(self.entries)

    def _make_memory(self) -> SharedMemory:
        return SharedMemory(self.device)

    def _make_drawer(self, folder: OutputFolder) -> Drawer | None:
        """On the CPU, the workers draw for themselves."""
        return Drawer(folder, self._workers, self._memory) if self.device.type == "cuda" else None

    def _batch_images(self, analysis: Analysis) -> int:
        return batch_images(self.device, analysis.cost)

    def _inspect(
        self, inspect: Callable[[Sequence[Entry]], list[Standing]], entries: Sequence[Entry]
    ) -> list[Standing]:
        starts = range(0, len(entries), _INSPECTED_PER_CALL)
        futures = [self._workers.submit(inspect, entries[start : start + _INSPECTED_PER_CALL]) for start in starts]
        return [standing for future in futures for standing in future.result()]

    def _units(self, analysis: Analysis, length: int, share: Summary) -> list[Unit]:
        place = self._rank.number, self._rank.total
        if not analysis.is_grouped:
            return plan_singles(self.groups, length, *place)
        for _, entries in self.groups if self._rank.number == 0 else ():
            for entry in entries if len(entries) > MAX_JOB_GROUP_SIZE else ():
                share.add(Outcome(entry.name, Status.FAILED, group_size_fault(len(entries), MAX_JOB_GROUP_SIZE)))
        groups = [group for group in self.groups if len(group.entries) <= MAX_JOB_GROUP_SIZE]
        return plan_groups(groups, self.prompts, length, *place, analysis.tiling.tiles if analysis.tiling else 1)

    def _work(self, analysis: Analysis, claimed: Claim) -> Summary:
        """This rank's share."""
        share, length = Summary(self.root), self._batch_images(analysis)
        units = self._units(analysis, length, share)
        total = share.counts.total() + sum(len(task.entries) for unit in units for task in unit.tasks)

        def report(outcome: Outcome) -> None:
            share.add(outcome)
            if self._options.progress and self._rank.number == 0:
                self._options.progress(Progress(share.counts.total(), total))

        engine = Engine(analysis, claimed, self.prompts, self._workers, self._memory, report)
        engine.run(engine.pending(units), length, self._make_drawer(claimed.folder))
        return share
