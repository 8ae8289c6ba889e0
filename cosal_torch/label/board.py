"""How each photo stands, and which are still to be done. Several threads share it, and none computes in its lock."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from cosal_torch.jobs.reading import Failure
from cosal_torch.jobs.teaching import teachers_among
from cosal_torch.label.findings import Finding
from cosal_torch.label.support import Support
from cosal_torch.outputs.marks import Marked, Marks, names_of
from cosal_torch.outputs.names import Entry, Folder


@dataclass(slots=True)
class PhotoState:
    name: str
    group: int
    finding: Finding | None = None
    seen: Finding | None = None
    """Its finding before the latest marks, or when it was last open."""
    has_changed: bool = False
    problem: str = ""
    revision: int = 1
    """The board's, when anything about it last changed."""
    picture: int = 1
    """Likewise, when its thumbnail did."""


@dataclass
class GroupState:
    found: Folder
    """As it is on the disk."""
    numbers: range
    """Of its photos."""
    entries: Sequence[Entry] = ()
    """With its own class under its present name."""
    classes: tuple[str, ...] = ()
    support: Support = field(init=False)
    next_support: Support | None = None
    """For a second pass, if the first is by a part of the sample."""
    due: OrderedDict[int, None] = field(default_factory=OrderedDict)
    """The photos that are yet to be judged by `support`, in turn."""
    revision: int = 1

    def entry(self, number: int) -> Entry:
        return self.entries[number - self.numbers.start]


class Board:
    def __init__(self, folders: Sequence[Folder], marks: Marks, tiles: int) -> None:
        self.photos, self.groups = list[PhotoState](), list[GroupState]()
        for place, folder in enumerate(folders):
            self.groups.append(GroupState(folder, range(len(self.photos), len(self.photos) + len(folder.entries))))
            self.photos += [PhotoState(entry.name, place) for entry in folder.entries]
        self.marks, self._tiles, self._revision = marks, tiles, 1
        self._numbers = {photo.name: number for number, photo in enumerate(self.photos)}
        self._supports, self._versions = list[Support](), dict[Support, int]()
        self._busy_groups = OrderedDict[int, None]()
        self._guard, self._is_closed = threading.Condition(), False
        with self._guard:
            for place in reversed(range(len(self.groups))):
                self._teach(place)

    def group_of(self, number: int) -> GroupState:
        return self.groups[self.photos[number].group]

    def marked(self, number: int) -> Marked | None:
        return self.marks.images.get(self.photos[number].name)

    def version_of(self, support: Support) -> int:
        """By which the page says what it has shown."""
        with self._guard:
            if support not in self._versions:
                self._versions[support] = len(self._supports)
                self._supports.append(support)
            return self._versions[support]

    def support_of(self, number: int, version: int) -> Support:
        group = self.group_of(number)
        support = self._supports[version] if 0 <= version < len(self._supports) else None
        is_own = support and self._numbers[support.sample[0].name] in group.numbers
        if not (support and is_own and support.fits(group.classes)):
            raise ValueError(f"the mask of {self.photos[number].name} has changed since it was shown; look again")
        return support

    def follow(self, marks: Marks) -> list[int]:
        """Take up the marks as they now are. -> the photos whose own have changed."""
        with self._guard:
            before, self.marks = self.marks, marks
            names = before.images.keys() | marks.images.keys()
            touched = sorted(self._numbers[name] for name in names if before.images.get(name) != marks.images.get(name))
            self._revision += 1
            places = {self.photos[number].group for number in touched}
            for place, group in enumerate(self.groups) if before.classes != marks.classes else ():
                if before.classes.get(group.found.name) != marks.classes.get(group.found.name):
                    places.add(place)
                    self._touch(number for number in group.numbers if self.marked(number))
            for place in places:
                self._teach(place)
            self._touch(touched)
            self._hurry(touched)
            return touched

    def open(self, number: int) -> Support:
        """Put a photo first in line. -> what to show it by until its turn."""
        with self._guard:
            photo, group = self.photos[number], self.group_of(number)
            entry, finding = group.entry(number), photo.finding
            if photo.has_changed:
                self._revision += 1
                photo.has_changed, photo.revision = False, self._revision
            self._hurry([number])
            knows_its_marks = finding and finding.support.teachers.get(entry) == group.support.teachers.get(entry)
            if finding and knows_its_marks and finding.support.fits(group.classes):
                photo.seen = finding
                return finding.support
            return group.support.to_answer(entry)

    def wait_for_work(self) -> bool:
        """-> False once the board is closed."""
        with self._guard:
            self._guard.wait_for(lambda: self._busy_groups or self._is_closed)
            return not self._is_closed

    def next_batch(self, count: int) -> tuple[dict[Entry, int], Support] | None:
        """Up to `count` photos of one group, with their numbers."""
        with self._guard:
            if not self._busy_groups:
                return None
            group = self.groups[next(iter(self._busy_groups))]
            return {group.entry(number): number for number in islice(group.due, count)}, group.support

    def record(self, outcomes: Mapping[int, Finding | Failure], support: Support) -> None:
        """Those by a support that has been replaced meanwhile are dropped, since they are due again."""
        with self._guard:
            place = self.photos[next(iter(outcomes))].group
            if (group := self.groups[place]).support is not support:
                return
            self._revision += 1
            for number, outcome in outcomes.items():
                group.due.pop(number, None)
                self._record(self.photos[number], outcome)
            if not group.due:
                self._end_pass(place)

    def close(self) -> None:
        with self._guard:
            self._is_closed = True
            self._guard.notify_all()

    def changes(self, since: int) -> dict[str, Any]:
        """For the page: all that is new after that revision."""
        with self._guard:
            return {
                "revision": self._revision,
                "due": sum(len(self.groups[place].due) for place in self._busy_groups),
                "classes": {place: one.classes for place, one in enumerate(self.groups) if one.revision > since},
                "photos": [self._row(number) for number, one in enumerate(self.photos) if one.revision > since],
            }

    def _row(self, number: int) -> dict[str, Any]:
        photo, marked, classes = self.photos[number], self.marked(number), self.group_of(number).classes
        finding, is_approved = photo.finding, self._is_approved(number)
        held = [*names_of(marked.labels if marked else (), classes[0]), *(finding.held if finding else ())]
        return {
            "number": number,
            "version": self.version_of(finding.support) if finding else None,
            "confidence": round(finding.confidence, 3) if finding else None,
            "classes": names_of(marked.labels, classes[0]) if marked and is_approved else list(dict.fromkeys(held)),
            "isApproved": is_approved,
            "isMarked": bool(marked and marked.marks),
            "hasChanged": photo.has_changed and not is_approved,
            "problem": photo.problem,
            "picture": photo.picture,
        }

    def _is_approved(self, number: int) -> bool:
        return bool((marked := self.marked(number)) and marked.approval)

    def _touch(self, numbers: Iterable[int]) -> None:
        for photo in map(self.photos.__getitem__, numbers):
            photo.revision = photo.picture = self._revision
            photo.seen, photo.has_changed = None, False

    def _teach(self, place: int) -> None:
        group = self.groups[place]
        is_first = not group.entries
        group.entries, group.revision = self.marks.named(group.found).entries, self._revision
        group.classes = self.marks.classes_of(group.found)
        teachers = teachers_among(group.entries, self.marks)
        if not is_first and teachers == group.support.teachers and group.support.fits(group.classes):
            return
        whole = Support.of(group.entries, teachers, group.classes, self._tiles)
        first = whole.to_begin_with() if is_first or group.next_support else whole
        group.next_support = None if first is whole else whole
        self._begin_pass(place, first)

    def _begin_pass(self, place: int, support: Support) -> None:
        """In the order of the grid, but for the photos that have no mask yet, which come first."""

        def turn(number: int) -> float:
            finding = self.photos[number].finding
            return finding.confidence if finding else -1

        group = self.groups[place]
        group.support = support
        group.due = OrderedDict.fromkeys(sorted((one for one in group.numbers if not self._is_approved(one)), key=turn))
        if group.due:
            self._put_first(place)
        else:
            self._end_pass(place)

    def _end_pass(self, place: int) -> None:
        group = self.groups[place]
        self._busy_groups.pop(place, None)
        if support := group.next_support:
            group.next_support = None
            self._begin_pass(place, support)

    def _put_first(self, place: int) -> None:
        self._busy_groups[place] = None
        self._busy_groups.move_to_end(place, last=False)
        self._guard.notify_all()

    def _hurry(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            photo, group = self.photos[number], self.group_of(number)
            if not self._is_approved(number) and not (photo.finding and photo.finding.support is group.support):
                group.due[number] = None
                group.due.move_to_end(number, last=False)
                self._put_first(photo.group)

    def _record(self, photo: PhotoState, outcome: Finding | Failure) -> None:
        before, photo.revision = photo.finding, self._revision
        if isinstance(outcome, Failure):
            photo.finding, photo.problem, photo.picture = None, outcome.cause, self._revision
            return
        photo.finding, photo.problem = outcome, ""
        if before is None or before.label_map != outcome.label_map:
            photo.picture = self._revision
        if photo.seen is None or photo.seen.support.teachers == outcome.support.teachers:
            photo.seen = outcome
        photo.has_changed = outcome.differs_from(photo.seen)
