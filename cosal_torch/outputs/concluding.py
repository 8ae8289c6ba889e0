"""The end of a job: clearing away what no longer belongs, and writing the index, the report and the exports."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from io import TextIOWrapper
from typing import IO

from cosal_torch.outputs import index, report
from cosal_torch.outputs.exports import LabelledSet, Sample
from cosal_torch.outputs.folder import COPIES, LABELS, LEDGERS, OutputFolder, is_object_kind, ledger_key
from cosal_torch.outputs.index import Index, Row
from cosal_torch.outputs.ledger import ImageFacts, JobFacts, Ledger
from cosal_torch.outputs.names import Entry, Folder
from cosal_torch.outputs.ownership import INDEX, OBJECTS, REPORT, Claim, exporter
from cosal_torch.outputs.split import split
from cosal_torch.outputs.summary import Status, Summary

_EXPORTED = (COPIES, LABELS)


def _has_copy(ledger: Ledger[ImageFacts], path: str = "") -> bool:
    return any(one.kind == COPIES and path in ("", one.path) and ledger.is_present(one) for one in ledger.files)


def _remove(ledger: Ledger[ImageFacts], kinds: Sequence[str], summary: Summary) -> None:
    if any(one.kind in kinds for one in ledger.files):
        with ledger.revising(ledger.facts, dropped=kinds):
            pass
        summary.edited |= ledger.edited


def _clear_leftovers(claim: Claim, entries: Sequence[Entry], summary: Summary) -> None:
    """Of the images that have results here, but are no inputs of this job."""
    folder, inputs = claim.folder, {(entry.folder, entry.name) for entry in entries}
    input_folders = {entry.folder: os.path.dirname(entry.path) for entry in entries if entry.path}
    lost_objects = list(filter(is_object_kind, folder.dropped))

    @cache
    def names_in(digest: str) -> set[str] | None:
        try:
            return set(os.listdir(input_folders[digest]))
        except (KeyError, OSError):
            return None

    for key in claim.leftovers:
        ledger = folder.ledger(key)
        beside = names_in(ledger.facts.folder)
        is_gone = beside is not None and ledger.facts.name.rpartition("/")[2] not in beside
        if (ledger.facts.folder, ledger.facts.name) in inputs and ledger.facts.name not in summary.problems:
            _remove(ledger, [one.kind for one in ledger.files], summary)  # its files go by other names now
        else:
            _remove(ledger, [*lost_objects, *(_EXPORTED if is_gone else ())], summary)
        summary.unlisted += _has_copy(ledger)
        if not any(map(ledger.is_present, ledger.files)):
            os.unlink(ledger.path)


def _rows(folder: OutputFolder, groups: Sequence[Folder], summary: Summary, samples: list[Sample]) -> Iterator[Row]:
    """Each image's row of the index. Those that the exports can list are added to `samples`."""
    for group in groups:
        for entry in group.entries:
            ledger, problem = folder.ledger(ledger_key(entry)), summary.problems.get(entry.name)
            row = ledger.facts.row
            if problem and problem.is_lasting:
                if problem.status is Status.SKIPPED:  # its labels came from a group that is no more
                    _remove(ledger, _EXPORTED, summary)
                summary.unlisted += _has_copy(ledger)
            elif ledger.has_labels and (not problem or _has_copy(ledger, folder.path_of(COPIES, entry))):
                samples.append(Sample(entry, int(row["width"]), int(row["height"]), ledger.facts.checksum))
            yield {
                "group": group.name,
                "file": entry.name,
                **({"status": problem.text} if problem else {"status": "ok", **row}),
            }


@contextmanager
def _text_file(ledger: Ledger[JobFacts], kind: str, name: str) -> Iterator[IO[str]]:
    with ledger.writing(kind, name) as file, TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as text:
        yield text


def conclude(claim: Claim, groups: Sequence[Folder], columns: Sequence[str], summary: Summary) -> None:
    """Once every image's files are written. It completes the summary."""
    folder, request, job = claim.folder, claim.request, claim.folder.job_ledger()
    entries = [entry for group in groups for entry in group.entries]
    samples: list[Sample] = []
    _clear_leftovers(claim, entries, summary)
    summary.index = Index(columns, _rows(folder, groups, summary, samples))
    labelled = LabelledSet(folder, samples, is_split=False)
    labelled = split(labelled, request.val) if request.val else labelled
    if not claim.is_new:
        folder.tidy([*job.facts.kinds, LEDGERS])

    with job.revising(job.facts, folder.dropped):
        with _text_file(job, INDEX, index.NAME) as file:
            summary.index.write(file)
        for name in request.exports:
            exporter(name).write(labelled, partial(_text_file, job, name))
        if request.objects is not None:
            kinds = list(filter(is_object_kind, folder.kinds))
            report.write_discoveries(partial(_text_file, job, REPORT), entries, summary.index, kinds)
        elif request.report:
            report.write_report(partial(_text_file, job, REPORT), entries, summary.index, folder.kinds[0])
        for name, content in (request.objects or {}).items():
            with job.writing(OBJECTS, name) as saved:
                saved.write(content)
            summary.objects.append(folder.root / name)
    summary.edited |= job.edited
    summary.unlisted *= bool(request.exports)
