"""Running an analysis over a tree of files: resumable, and with each bad file costing only itself."""

import errno
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from cosal_torch.cli import index, report
from cosal_torch.cli.analyses import ANALYSES, Analysis, Finding
from cosal_torch.cli.layout import Entry, Group, find_groups
from cosal_torch.cli.outputs import OutputFolder, Record, fingerprint, stamp
from cosal_torch.cli.ranks import Rank
from cosal_torch.data import Batch, GroupBatchSampler, GroupList, SingleImages, collate
from cosal_torch.data.inference import on_device
from cosal_torch.runtime.threads import map_in_threads

_BATCH_IMAGES = {"cpu": 32, "cuda": 256}
_DISK_WIDE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class _Task(NamedTuple):
    """Images whose results depend on each other, with their fingerprints from before they were read."""

    entries: list[Entry]
    fingerprints: list[bytes]


@dataclass
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    statuses: dict[str, str] = field(default_factory=dict)
    """By name, for the images that are not ok."""


class Job:
    def __init__(self, analysis: Analysis, outputs: OutputFolder) -> None:
        self.analysis, self.outputs, self.tally = analysis, outputs, _Tally()

    def pending(self, units: Iterable[list[Entry]]) -> Iterator[_Task]:
        for entries in units:
            task = _Task(entries, [fingerprint(entry) for entry in entries])
            expected = stamp(self.analysis.settings, task.fingerprints)
            if sum(len(self._missing_kinds(entry, expected)) for entry in entries):
                yield task
            else:
                self.tally.counts["up to date"] += len(entries)

    def run(self, tasks: list[_Task], device: torch.device, workers: int | None, show_progress: bool) -> None:
        paths, size = [[entry.path for entry in task.entries] for task in tasks], self.analysis.size
        dataset = GroupList(paths, size=size) if self.analysis.grouped else SingleImages([*chain(*paths)], size=size)
        sampler = GroupBatchSampler(dataset, _BATCH_IMAGES[device.type])
        # Half the cores write. The other half decode for a GPU, or else compute.
        threads = torch.get_num_threads() // 2
        if workers is None:
            workers = min(threads, len(sampler) - 1) if device.type == "cuda" else 0
        loader = DataLoader(
            dataset, batch_sampler=sampler, collate_fn=collate, num_workers=workers, pin_memory=device.type == "cuda"
        )
        work = (item for batch in on_device(loader, device) for item in self._analyse(batch, tasks))
        outcomes = map_in_threads(lambda item: self._finish(*item), work, threads, ahead=sampler.max_images)
        for entry, outcome, cause in tqdm(
            outcomes, total=sum(dataset.lengths), unit="image", disable=not show_progress
        ):
            self.tally.counts[outcome] += 1
            if cause:
                self.tally.statuses[entry.name] = f"{outcome}: {cause}"
                tqdm.write(f"cosal: {outcome}: {entry.path}: {cause}", file=sys.stderr)

    def rows(self, group: Group) -> Iterator[dict[str, str]]:
        for entry in group.entries:
            status = self.tally.statuses.get(entry.name, "ok")
            record = self.outputs.record(self.analysis.kinds[0], entry) if status == "ok" else None
            yield {"group": group.name, "file": entry.name, "status": status, **(record.row if record else {})}

    def _missing_kinds(self, entry: Entry, expected: str) -> list[str]:
        records = {kind: self.outputs.record(kind, entry) for kind in self.analysis.kinds}
        return [kind for kind, record in records.items() if not record or record.stamp != expected]

    def _analyse(self, batch: Batch, tasks: list[_Task]) -> Iterator[tuple[Entry, Finding | tuple[str, str], str]]:
        for member, cause, alone in batch.failures:
            yield tasks[member.group].entries[member.place], ("skipped" if alone else "failed", cause), ""
        if not batch.members:
            return
        findings = self.analysis(batch)
        for group, grouped in groupby(batch.members, key=lambda member: member.group):
            # Only the images that were read are stamped, so the rest are redone once a bad file is mended.
            task, places = tasks[group], [member.place for member in grouped]
            made_from = stamp(self.analysis.settings, (task.fingerprints[place] for place in places))
            for place in places:
                yield task.entries[place], next(findings), made_from

    def _finish(self, entry: Entry, finding: Finding | tuple[str, str], made_from: str) -> tuple[Entry, str, str]:
        """Write what the image lacks, or remove a failed one's stale outputs -> its outcome, and any cause."""
        if not isinstance(finding, Finding):
            for kind in self.analysis.kinds:
                self.outputs.discard(kind, entry)
            return entry, *finding
        if not (kinds := self._missing_kinds(entry, made_from)):
            return entry, "up to date", ""
        try:
            record = Record(made_from, finding.row())
            for kind in kinds:
                self.outputs.write(kind, entry, finding.pictures.draw(kind), record)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _DISK_WIDE_ERRORS:
                advice = "once that is mended, the same command finishes the job"
                raise OSError(f"cannot write to {self.outputs.root}: {error.strerror}; {advice}") from error
            return entry, "failed", str(error)
        return entry, "written", ""


def main(arguments: Namespace) -> int:
    started, rank, outputs = time.monotonic(), Rank.from_environment(), OutputFolder(arguments.output)
    device = rank.claim_device(arguments.device)
    groups = list(find_groups(arguments.inputs, outputs.root))
    if not groups:
        raise ValueError(f"there are no images in {', '.join(map(str, arguments.inputs))}")
    analysis = ANALYSES[arguments.command](arguments, device)
    outputs.check_spares(analysis.kinds, (entry for group in groups for entry in group.entries))
    for page in [index, report][: 1 + arguments.report]:
        outputs.check_owns(page.NAME, page.OPENING)
    outputs.root.mkdir(parents=True, exist_ok=True)

    units = [group.entries for group in groups]
    units = units if analysis.grouped else [[entry] for entries in units for entry in entries]
    job = Job(analysis, outputs)
    if tasks := list(job.pending(units[rank.number :: rank.total])):
        job.run(tasks, device, arguments.workers, show_progress=rank.number == 0 and sys.stderr.isatty())
    tallies = rank.gather(job.tally)
    if rank.number:
        return 0  # a failing rank would make torchrun stop the first one before it has written the index

    counts = sum((tally.counts for tally in tallies), Counter[str]())
    job.tally = _Tally(counts, {name: status for tally in tallies for name, status in tally.statuses.items()})
    index.write_index(outputs.root, (row for group in groups for row in job.rows(group)), arguments.command == "crop")
    if arguments.report:
        report.write_report(outputs.root, groups, job.rows, analysis.kinds[0])
    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items(), reverse=True))
    print(f"cosal: {summary} in {time.monotonic() - started:.1f} s; see {outputs.root / index.NAME}", file=sys.stderr)
    return int(counts["failed"] > 0 or counts["skipped"] == counts.total())
