"""The marks, with undo and redo. A change is on the disk before it counts, so one that cannot be saved is not made."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

from cosal_torch.outputs import marks_file
from cosal_torch.outputs.marks import Marks
from cosal_torch.outputs.names import Entry

_MOST_STEPS = 100


class History:
    def __init__(self, root: Path, entries: Sequence[Entry]) -> None:
        path = root / marks_file.NAME
        if path.exists() and not marks_file.holds_marks(path):
            raise FileExistsError(f"{path} was not written by cosal, and would be overwritten; choose another folder")
        self.marks, self._writer = marks_file.read_marks(path).matched_to(entries), marks_file.MarksWriter(path)
        self._past, self._future = deque[Marks](maxlen=_MOST_STEPS), deque[Marks]()

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def change_to(self, marks: Marks, joins_last_step: bool = False) -> None:
        if (before := self.marks) != marks:
            self._save(marks)
            self._future.clear()
            if not (joins_last_step and self._past):
                self._past.append(before)

    def undo(self) -> None:
        self._step(self._past, self._future)

    def redo(self) -> None:
        self._step(self._future, self._past)

    def _step(self, source: deque[Marks], target: deque[Marks]) -> None:
        if source:
            before = self.marks
            self._save(source[-1])
            source.pop()
            target.append(before)

    def _save(self, marks: Marks) -> None:
        self._writer.write(marks)
        self.marks = marks
