"""A folder job from start to end: claiming the output folder, sharing out the work, and writing the index."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

import torch

from cosal_torch.cli import first_format
from cosal_torch.cli.analyses import Analysis
from cosal_torch.cli.job import Job, Staff
from cosal_torch.cli.layout import find_groups
from cosal_torch.cli.plan import MAX_JOB_GROUP_SIZE, plan_groups, plan_singles
from cosal_torch.cli.prompt_files import read_prompts
from cosal_torch.cli.ranks import Rank
from cosal_torch.cli.tally import Fate, Outcome, Tally
from cosal_torch.io.originals import file_checksum
from cosal_torch.outputs import index, report
from cosal_torch.outputs.annotations import Labels
from cosal_torch.outputs.drawing import ANNOTATED
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.index import Row
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.ownership import Claim, check_owns_file, check_spares_inputs
from cosal_torch.outputs.records import Record
from cosal_torch.registry import EXPORTS
from cosal_torch.runtime.checks import group_size_fault
from cosal_torch.runtime.threads import own_cores

_BATCH_IMAGES = {"cpu": 32, "cuda": 256}
_LEAST_BATCH_IMAGES = 16


def exporters(arguments: Namespace) -> list[Any]:
    return [import_module(EXPORTS[name]) for name in arguments.export]


def staff_for(device: torch.device, cost: int, workers: int | None) -> Staff:
    """Half the cores write. The other half decode for a GPU, or else compute."""
    half = max(1, own_cores() // 2)
    decoders = (half if device.type == "cuda" else 0) if workers is None else workers
    return Staff(decoders, half, max(_LEAST_BATCH_IMAGES, _BATCH_IMAGES[device.type] // cost))


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class FolderJob:
    """Finds the inputs and the device at once. `run` does the rest, given what to compute."""

    def __init__(self, arguments: Namespace, rank: Rank) -> None:
        self._started, self._arguments, self.rank = time.monotonic(), arguments, rank
        self.outputs, self.device = OutputFolder(arguments.output), rank.claim_device(arguments.device)
        if any(
            path.exists() and arguments.output.exists() and path.samefile(arguments.output) for path in arguments.inputs
        ):
            raise ValueError(f"the output folder must not be the input folder itself; use {arguments.output / 'out'}")
        self.groups = find_groups(arguments.inputs, arguments.prompts)
        self.entries = list(chain.from_iterable(group.entries for group in self.groups))
        self._prompts = read_prompts(arguments.prompts, self.entries)

    def run(self, analysis: Analysis, conclude: Callable[[Callable[[Entry], Row]], None] | None = None) -> int:
        """-> the exit status. `conclude` writes whatever else the command gives, from each image's row."""
        with ExitStack() as held:
            if not self.rank.led_by_first(partial(self._claim, analysis, held)):
                return 0
            tally = Tally.joined(self.rank.gather(self._work(analysis)))
            if self.rank.number:
                return 0  # a failing rank would make torchrun stop the first one before it has written the index
            self._write_summaries(analysis, tally.statuses, conclude)
        for complaint in tally.complaints():
            print(f"cosal: {complaint}", file=sys.stderr)
        seconds, listing = time.monotonic() - self._started, self.outputs.root / index.NAME
        print(f"cosal: {tally.summary()} in {seconds:.1f} s; see {listing}", file=sys.stderr)
        return tally.exit_status

    def _claim(self, analysis: Analysis, held: ExitStack) -> None:
        arguments, outputs, kinds = self._arguments, self.outputs, list(analysis.painters)
        held.enter_context(outputs.locked())
        check_spares_inputs(outputs, kinds, self.entries)
        if arguments.report:
            check_owns_file(outputs.root / report.NAME, report.OPENING)
        for exporter in exporters(arguments):
            exporter.check(outputs, self.entries)
        is_own = partial(first_format.are_from, outputs, arguments.inputs, self.groups, analysis, self.device)
        claim = Claim(
            outputs, kinds, self.entries, arguments.inputs, lambda one: file_checksum(one.path), is_own, analysis.sought
        )
        claim.check(arguments.overwrite, "add --overwrite")

    def _work(self, analysis: Analysis) -> Tally:
        staff = staff_for(self.device, analysis.cost, self._arguments.workers)
        job, groups = Job(analysis, self.outputs, self._prompts), self.groups
        if analysis.is_grouped:
            groups = [group for group in groups if len(group.entries) <= MAX_JOB_GROUP_SIZE]
            for _, entries in self.groups if self.rank.number == 0 else ():
                for entry in entries if len(entries) > MAX_JOB_GROUP_SIZE else ():
                    job.tally.add(Outcome(entry, Fate.FAILED, group_size_fault(len(entries), MAX_JOB_GROUP_SIZE)))
            units = plan_groups(groups, self._prompts, staff.batch_images, *self.rank)
        else:
            units = plan_singles(groups, staff.batch_images, *self.rank)
        if tasks := job.pending(units):
            # Beside a GPU each thread draws its own picture, and a team of threads for each would only contend.
            with _torch_threads(1 if self.device.type == "cuda" else own_cores()):
                job.run(tasks, self.device, staff, show_progress=self.rank.number == 0 and sys.stderr.isatty())
        return job.tally

    def _write_summaries(
        self, analysis: Analysis, statuses: Mapping[str, str], conclude: Callable[[Callable[[Entry], Row]], None] | None
    ) -> None:
        kinds, root = list(analysis.painters), self.outputs.root

        def row_of(entry: Entry) -> Row:
            status = statuses.get(entry.name, "ok")
            record = self.outputs.record(kinds[0], entry) if status == "ok" else None
            return {"file": entry.name, "status": status, **(record.row if record else {})}

        rows = ({"group": group.name, **row_of(entry)} for group in self.groups for entry in group.entries)
        index.write_index(root, rows, analysis.columns)
        for exporter in exporters(self._arguments):
            exporter.write(self._labels(analysis))
        if conclude:
            conclude(row_of)
        elif self._arguments.report:
            report.write_report(root, self.groups, row_of, kinds[0])

    def _labels(self, analysis: Analysis) -> Labels:
        """A class is a group, or the one object that is searched for."""
        names = [group.class_name if analysis.is_grouped else analysis.sought for group in self.groups]
        classes = list(dict.fromkeys(names))
        places = {name: place for place, name in enumerate(classes)}

        def images() -> Iterator[tuple[int, Entry, Record]]:
            for name, group in zip(names, self.groups):
                for entry in group.entries:
                    if (record := self.outputs.record(ANNOTATED, entry)) and record.objects is not None:
                        yield places[name], entry, record

        return Labels(self.outputs, classes, images)
