"""The end of a job: clearing away what no longer belongs, and writing the index, the report and the exports."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from io import TextIOWrapper
from typing import IO

from cosal_torch.functional.image.views import THUMBNAIL
from cosal_torch.io.originals import read_shrunk
from cosal_torch.outputs import index, report
from cosal_torch.outputs.annotations import Labels, class_of
from cosal_torch.outputs.exports import VAL, LabelledSet, Sample
from cosal_torch.outputs.folder import COPIES, LABELS, LEDGERS, OutputFolder, is_object_kind, ledger_key
from cosal_torch.outputs.index import Index, Row
from cosal_torch.outputs.ledger import ImageFacts, JobFacts, Ledger, State
from cosal_torch.outputs.names import Entry, Folder
from cosal_torch.outputs.ownership import INDEX, OBJECTS, REPORT, Claim, exporter
from cosal_torch.outputs.split import split
from cosal_torch.outputs.summary import Status, Summary
from cosal_torch.outputs.writing import save_copy
from cosal_torch.registry import MATCHES

_EXPORTED = (COPIES, LABELS)


def _has_copy(ledger: Ledger[ImageFacts], path: str = "") -> bool:
    return any(one.kind == COPIES and path in ("", one.path) and ledger.is_present(one) for one in ledger.files)


def _remove(ledger: Ledger[ImageFacts], kinds: Sequence[str], summary: Summary) -> None:
    if any(one.kind in kinds for one in ledger.files):
        with ledger.revising(ledger.facts, dropped=kinds):
            pass
        summary.edited |= ledger.edited


def _strip_older_copies(ledger: Ledger[ImageFacts]) -> None:
    """A copy of format 2 has all its photo's tags. One that stays, with no input to be made from again, loses them."""
    for old in ledger.files:
        if old.kind == COPIES and not old.stamp and ledger.inspect(old.path)[0] is State.UNCHANGED:
            with suppress(ValueError), ledger.revising(ledger.facts), ledger.writing(COPIES, old.path, "bare") as file:
                original = read_shrunk(ledger.root / old.path, THUMBNAIL)[1]
                save_copy(file, old.path, original, original.read)


def _clear_leftovers(claim: Claim, entries: Sequence[Entry], summary: Summary) -> set[str]:
    """Of the images that have results here, but are no inputs of this job. -> the folders that it took only part of."""
    folder, inputs = claim.folder, {(entry.folder, entry.name) for entry in entries}
    input_folders = {entry.folder: os.path.dirname(entry.path) for entry in entries if entry.path}
    lost_objects, taken_in_part = list(filter(is_object_kind, folder.dropped)), set()

    @cache
    def names_in(digest: str) -> set[str] | None:
        try:
            return set(os.listdir(input_folders[digest]))
        except (KeyError, OSError):
            return None

    for key in claim.leftovers:
        ledger = folder.ledger(key)
        facts, beside = ledger.facts, names_in(ledger.facts.folder)
        if (facts.folder, facts.name) in inputs and facts.name not in summary.problems:
            _remove(ledger, [one.kind for one in ledger.files], summary)  # its files go by other names now
        elif beside is not None and facts.name.rpartition("/")[2] not in beside:
            _remove(ledger, [*lost_objects, *_EXPORTED], summary)
        else:
            _remove(ledger, lost_objects, summary)
            _strip_older_copies(ledger)
            taken_in_part.add(facts.folder)
        summary.unlisted += _has_copy(ledger)
        if not any(map(ledger.is_present, ledger.files)):
            os.unlink(ledger.path)
    return taken_in_part


def _settle(folder: OutputFolder, entry: Entry, is_subset: bool, summary: Summary) -> tuple[Row, Sample | None]:
    """An input's part of the index, and of the exports if they can list it."""
    ledger, problem = folder.ledger(ledger_key(entry)), summary.problems.get(entry.name)
    facts, is_listed = ledger.facts, ledger.has_labels and folder.wants(COPIES, ledger.facts.row)
    if problem:
        # A skipped image's labels came from a group that is no more.
        is_orphaned = problem.status is Status.SKIPPED and problem.is_lasting and not is_subset
        _remove(ledger, [*folder.dropped, *(_EXPORTED if is_orphaned else ())], summary)
        _strip_older_copies(ledger)
        is_listed = is_listed and not problem.is_lasting and _has_copy(ledger, folder.path_of(COPIES, entry))
        is_listed = is_listed and all(class_of(one, entry) in entry.classes for one in Labels(*ledger.labels).objects)
        summary.unlisted += not is_listed and _has_copy(ledger)
    elif facts.folder != entry.folder:  # the inputs have been moved
        ledger.facts = facts._replace(folder=entry.folder)
        ledger.save(ledger.files)
    summary.outdated.update(
        one.path for one in ledger.files if one.path in summary.edited and one.checksum not in (0, facts.checksum)
    )
    row = {"file": entry.name, **({"status": problem.text} if problem else {"status": "ok", **facts.row})}
    if not is_listed:
        return row, None
    width, height = int(facts.row["width"]), int(facts.row["height"])
    return row, Sample(entry, width, height, facts.checksum, index.is_approved(facts.row))


@contextmanager
def _text_file(ledger: Ledger[JobFacts], kind: str, name: str) -> Iterator[IO[str]]:
    with ledger.writing(kind, name) as file, TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as text:
        yield text


def conclude(claim: Claim, groups: Sequence[Folder], columns: Sequence[str], summary: Summary) -> None:
    """Once every image's files are written. It completes the summary."""
    folder, request, job = claim.folder, claim.request, claim.folder.job_ledger()
    entries = [entry for group in groups for entry in group.entries]
    taken_in_part, samples = _clear_leftovers(claim, entries, summary), []
    columns = [*columns, *index.class_columns(label for entry in entries for label in entry.labels)]
    summary.index = Index([*columns, index.APPROVED] if request.marks.images else columns)
    summary.unmarked = request.marks.outdated({entry.name for entry in entries})
    for group in groups:
        for entry in group.entries:
            row, sample = _settle(folder, entry, entry.folder in taken_in_part, summary)
            summary.index.add({"group": group.name, **row})
            samples += [sample] if sample else []
    labelled = LabelledSet(folder, samples, is_split=False)
    if request.val:
        labelled = split(labelled, request.val)
        summary.held_out = len(list(labelled.on_side(VAL)))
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
            link = partial(folder.path_of, next(kind for kind in folder.kinds if kind != MATCHES))
            report.write_report(partial(_text_file, job, REPORT), entries, summary.index, link)
        for name, content in (request.objects or {}).items():
            with job.writing(OBJECTS, name) as saved:
                saved.write(content)
            summary.objects.append(folder.root / name)
    summary.edited |= job.edited
    summary.outdated |= job.overtaken
    summary.unlisted *= bool(request.exports)
