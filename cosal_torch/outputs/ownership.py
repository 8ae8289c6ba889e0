"""Whether a job may write to a folder: it must replace neither the user's own files nor another job's results."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cosal_torch.io.files import begins_with
from cosal_torch.outputs import index
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import ForeignFileError, Record, path_digest, read_record

_SAMPLES = 9  # files that are compared, to tell whether an input has only moved


class _Picture(NamedTuple):
    """One that was made from an input which the job does not name."""

    name: str
    checksum: int
    entry: Entry | None
    """The job's image of the same name."""
    is_in_the_way: bool


def check_spares_inputs(outputs: OutputFolder, kinds: Iterable[str], entries: Iterable[Entry]) -> None:
    folders = tuple(os.path.realpath(outputs.root / kind) + os.sep for kind in kinds if (outputs.root / kind).exists())
    for entry in entries if folders else ():
        if os.path.realpath(entry.path).startswith(folders):
            raise ValueError(f"the input {entry.path} lies where outputs would be written; choose another folder")


def check_owns_file(path: Path, opening: str) -> None:
    """Refuse to replace a text file that does not begin as ours do."""
    if path.exists() and path.stat().st_size and not begins_with(path, opening):
        raise ForeignFileError(path)


def check_owns_index(outputs: OutputFolder, overwrite: bool) -> None:
    header, path = next(index.read_index(outputs.root), None), outputs.root / index.NAME
    if header is not None and not index.is_own_header(header):
        raise ForeignFileError(path)
    if header and (added := index.added_columns(header)) and not overwrite:
        raise FileExistsError(f"{path} has a column {added[0]!r} of yours, which would be lost; move it away first")


class Claim:
    """What a job would write to a folder, against what is there.

    Args:
        inputs: the files and folders that the job was given.
        checksum: of an entry's file.
        made_first_format: whether pictures of format 1, which do not say where they came from, are from these inputs.
        sought: as in a `Record`.
    """

    def __init__(
        self,
        outputs: OutputFolder,
        kinds: Sequence[str],
        entries: Sequence[Entry],
        inputs: Sequence[Path],
        checksum: Callable[[Entry], int],
        made_first_format: Callable[[], bool] = lambda: False,
        sought: str = "",
    ) -> None:
        self._outputs, self._kinds, self._entries, self._inputs = outputs, set(kinds), entries, inputs
        self._checksum, self._made_first_format, self._sought = checksum, made_first_format, sought

    def check(self, overwrite: bool, advice: str) -> None:
        """`advice` says how to ask for `overwrite`, which allows replacing another job's pictures, but nothing else."""
        check_owns_index(self._outputs, overwrite)
        pictures = self._outputs.pictures()
        if (first := next(pictures, None)) is None:
            return
        by_output = {os.path.splitext(entry.output)[0]: entry for entry in self._entries}
        roots = {entry.root for entry in self._entries}
        others: dict[str, list[_Picture]] = defaultdict(list)
        has_own = False
        for path in chain([first], pictures):
            kind, *below = path.relative_to(self._outputs.root).with_suffix("").parts
            entry = by_output.get("/".join(below))
            is_in_the_way = entry is not None and kind in self._kinds and self._outputs.path(kind, entry) == path
            record = self._record(path, is_in_the_way)
            if record and is_in_the_way and record.sought != self._sought and not overwrite:
                what = f"a search for {record.sought!r}" if record.sought else "another kind of job"
                raise FileExistsError(f"{path} is the result of {what}; choose another folder, or {advice}")
            if record and record.root in roots:
                has_own = True
            elif record:
                name = record.name or "/".join(below)
                others[record.root].append(_Picture(name, record.checksum, entry, is_in_the_way))
        if others and not overwrite and (lost := self._first_loss(others, has_own)):
            whose = f"{self._outputs.root} holds the results of a job on other inputs, such as {lost}"
            raise FileExistsError(f"{whose}; choose another folder, or {advice}")

    @staticmethod
    def _record(path: Path, is_in_the_way: bool) -> Record | None:
        try:
            return read_record(path)
        except ForeignFileError:
            if is_in_the_way:
                raise
            return None

    def _first_loss(self, others: dict[str, list[_Picture]], has_own: bool) -> str | None:
        """The name of an image of another job whose picture, or whose row of the index, would be replaced."""
        covered = self._covered()
        strangers = [pictures for root, pictures in others.items() if not self._is_ours(root, pictures, covered)]
        has_own = has_own or len(strangers) < len(others)
        listed = {row[1] for row in index.read_index(self._outputs.root) if len(row) > 1} if strangers else set()
        listed |= {os.path.splitext(name)[0] for name in listed}
        parents = {path.absolute().parent for path in self._inputs}
        for name, _, entry, is_in_the_way in chain.from_iterable(strangers):
            # An input that a shell's * named last time may since have been deleted.
            is_deleted = not any((parent / name).exists() for parent in parents) and len(self._inputs) > 1
            if is_in_the_way or not has_own or (entry is None and index.as_text(name) in listed and not is_deleted):
                return name
        return None

    def _covered(self) -> set[str]:
        """The digests of every file and folder that this job takes in."""
        inputs = {Path(os.path.abspath(path)) for path in self._inputs}
        paths = set(inputs)
        for entry in self._entries:
            path = Path(entry.path)
            while path not in paths and not inputs.isdisjoint(path.parents):
                paths.add(path)
                path = path.parent
        return set(map(path_digest, paths))

    def _is_ours(self, root: str, pictures: list[_Picture], covered: set[str]) -> bool:
        if not root:
            return self._made_first_format()
        if root in covered:
            return True
        matched = [(checksum, entry) for _, checksum, entry, _ in pictures if entry]
        votes = []
        for checksum, entry in matched[:: max(1, len(matched) // _SAMPLES)]:
            with suppress(OSError):
                votes.append(self._checksum(entry) == checksum)
        return 2 * sum(votes) > len(votes)
