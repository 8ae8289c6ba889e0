"""All that the page can ask or do, apart from HTTP. Photos and groups go by their numbers."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cosal_torch import jobs
from cosal_torch.common_object import fittable_method
from cosal_torch.jobs.commands import method_from
from cosal_torch.jobs.inputs import groups_for
from cosal_torch.label import edits
from cosal_torch.label.board import Board
from cosal_torch.label.exporting import Exporter, save_fitted
from cosal_torch.label.finder import Finder
from cosal_torch.label.history import History
from cosal_torch.label.spreading import Spreader
from cosal_torch.label.views import Subject, View
from cosal_torch.methods.running import Learnt
from cosal_torch.outputs.approved import approve
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.marks import Approval, Marked, Marks, Photo
from cosal_torch.outputs.marks_file import mark_from
from cosal_torch.registry import DEFAULT_METHOD
from cosal_torch.runtime.checks import check_choice, check_number
from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import in_float32

_LOCK = ".cosal-label.lock"  # not a job's, so that one may run while the page is open
_GIGABYTE, _LEAST_GIGABYTES = 10**9, 0.1


class Look(NamedTuple):
    """A photo, as the page is to show it."""

    version: int
    is_settled: bool
    """Whether it has been judged by all that its group now knows."""
    marked: Marked
    preview: bytes


class Workspace:
    def __init__(
        self, root: Path, history: History, board: Board, finder: Finder, spreader: Spreader, exporter: Exporter
    ) -> None:
        self.root, self.history, self.board, self.exporter = root, history, board, exporter
        self._finder, self._foreground = finder, spreader.held_back

    @staticmethod
    @contextmanager
    def opened(
        inputs: Sequence[Path],
        out: str | os.PathLike[str],
        method: str = DEFAULT_METHOD,
        parameters: Mapping[str, Any] | None = None,
        tiles: int = 1,
        device: str | None = None,
        memory: float = 2,
    ) -> Iterator["Workspace"]:
        """`memory` is in gigabytes. The rest are `jobs.run`'s."""
        check_number("memory", memory, _LEAST_GIGABYTES)
        groups = groups_for(inputs, root := Path(out).expanduser())
        own_method = method_from(method, dict(parameters or {}), fittable_method, resolve_device(device))
        finder = Finder(own_method, tiles, round(memory * _GIGABYTE))
        run = partial(jobs.run, inputs, root, method=method, tiles=tiles, device=device, set=parameters)
        with OutputFolder(root).locked(_LOCK):
            history = History(root, [entry for group in groups for entry in group.entries])
            board = Board(groups, history.marks, tiles)
            with Spreader(board, finder) as spreader, Exporter(run) as exporter:
                yield Workspace(root, history, board, finder, spreader, exporter)

    def look(self, number: int) -> Look:
        with self._foreground:
            subject, support = self._subject(number), self.board.open(number)
            is_settled = bool(subject.marked.approval) or support is self.board.group_of(number).support
            return Look(self.board.version_of(support), is_settled, subject.marked, subject.preview(support))

    def photo(self, number: int) -> bytes:
        return self._subject(number).photo()

    def thumbnail(self, number: int) -> bytes:
        return self._subject(number).thumbnail(self.board.photos[number].finding)

    def view(self, number: int, view: View, version: int) -> bytes:
        return self._subject(number).view(view, self.board.support_of(number, version))

    def mark(self, number: int, fields: Mapping[str, Any]) -> Look:
        """The answer is ready before the rest of the group begins to follow."""
        with self._foreground:
            subject = self._subject(number)
            mark = mark_from(fields, subject.marked.photo)
            if mark.label is not None:
                check_choice("a mark's class", mark.label, subject.classes)
            mark = mark._replace(label=None) if mark.label == subject.classes[0] else mark
            self._edit(edits.add_mark, subject.entry.name, subject.marked.photo, mark)
            return self.look(number)

    def clear(self, number: int) -> Look:
        with self._foreground:
            self._edit(edits.clear, self.board.photos[number].name)
            return self.look(number)

    def approve(self, versions: Mapping[int, int], joins_last_step: bool = False) -> None:
        """Each photo's mask in the version that was shown, even if it has moved on since."""
        each = {number: self._approval(number, version) for number, version in versions.items()}
        approvals = {self.board.photos[number].name: one for number, one in each.items() if one}
        self._edit(edits.approve, approvals, joins_last_step=joins_last_step)

    def withdraw(self, numbers: Sequence[int]) -> None:
        self._edit(edits.withdraw, [self.board.photos[number].name for number in numbers])

    def name_class(self, group: int, name: str, old: str | None = None) -> None:
        """Add a class, or rename the `old` one."""
        folder = self.board.groups[group].found
        if old is None:
            self._edit(edits.add_class, folder, name)
        else:
            self._edit(edits.rename_class, folder, old, name)

    def undo(self) -> list[int]:
        """-> the photos that it changed."""
        return self._saved(self.history.undo)

    def redo(self) -> list[int]:
        return self._saved(self.history.redo)

    @in_float32
    def save_fitted(self, only_group: int | None = None) -> Path:
        """A class that is in several groups is taken from the one in which most was marked."""
        groups = self.board.groups if only_group is None else [self.board.groups[only_group]]
        classes: dict[str, Learnt] = {}
        for group in sorted(groups, key=lambda group: -len(group.support.teachers)):
            sought = self._finder.learn(group.next_support or group.support)
            for name, learnt in {group.classes[0]: sought}.items() if isinstance(sought, Learnt) else sought.items():
                classes.setdefault(name, learnt)
        return save_fitted(self._finder.method, classes, self.root)

    def _subject(self, number: int) -> Subject:
        group = self.board.group_of(number)
        shrunk = self._finder.read(entry := group.entry(number))
        marked = self.board.marked(number) or Marked(Photo.of(shrunk.original))
        return Subject(self._finder, entry, group.classes, shrunk, marked)

    @in_float32
    def _approval(self, number: int, version: int) -> tuple[Marked, Approval] | None:
        if (subject := self._subject(number)).marked.approval:
            return None
        drawn = subject.drawn(self.board.support_of(number, version))
        with self._saving():
            return subject.marked, approve(drawn, [None, *subject.classes[1:]], self.root)

    def _edit(self, edit: Callable[..., Marks], *arguments: object, joins_last_step: bool = False) -> None:
        self._saved(lambda: self.history.change_to(edit(self.history.marks, *arguments), joins_last_step))

    def _saved(self, change: Callable[[], None]) -> list[int]:
        with self._foreground, self._saving():
            change()
            return self.board.follow(self.history.marks)

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(f"that could not be saved in {self.root}, so it was not done: {error.strerror}") from error
