"""What a person has said of the images in `cosal label`. All of it is immutable, so an edit can be undone."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cosal_torch.io.files import digest
from cosal_torch.io.images import Size
from cosal_torch.io.originals import Original, file_checksum
from cosal_torch.outputs.names import Entry, Folder

Label = str | None
"""A class's name, or None for the group's own class, which follows a photo to whichever folder it is moved."""


class Tool(StrEnum):
    POINT = "point"
    NEGATIVE = "negative"
    BOX = "box"
    ABSENT = "absent"
    BRUSH = "brush"
    ERASER = "eraser"


class Mark(NamedTuple):
    tool: Tool
    at: tuple[tuple[int, int], ...] = ()
    """(x, y) pixels: a click, two corners of a box, or the path of a stroke."""
    label: Label = None
    """Negatives and the eraser hold for every class."""
    radius: float = 0

    @property
    def is_stroke(self) -> bool:
        """A stroke is painted over the mask. The other marks are prompts."""
        return self.tool in (Tool.BRUSH, Tool.ERASER)

    @property
    def shows_object(self) -> bool:
        return self.tool in (Tool.POINT, Tool.BOX)


class Approval(NamedTuple):
    path: Path
    """Of its `ApprovedMask`."""
    labels: tuple[Label, ...]
    """The classes that the mask has."""


class Photo(NamedTuple):
    """Marks are of one photo, and not of whichever has its name."""

    size: Size
    length: int
    checksum: int
    modified: int
    """In nanoseconds. While this and the length stay, the file need not be read again."""

    @staticmethod
    def of(original: Original) -> "Photo":
        assert isinstance(original.source, str)
        return Photo(original.size, original.length, original.checksum, os.stat(original.source).st_mtime_ns)

    def is_in(self, path: str) -> bool:
        status = os.stat(path)
        is_untouched = status.st_mtime_ns == self.modified
        return status.st_size == self.length and (is_untouched or file_checksum(path) == self.checksum)


class Marked(NamedTuple):
    """One image's."""

    photo: Photo
    marks: tuple[Mark, ...] = ()
    approval: Approval | None = None

    @property
    def strokes(self) -> tuple[Mark, ...]:
        return tuple(mark for mark in self.marks if mark.is_stroke)

    @property
    def prompts(self) -> tuple[Mark, ...]:
        return tuple(mark for mark in self.marks if not mark.is_stroke)

    @property
    def overrides_mask(self) -> bool:
        return bool(self.approval or self.strokes)

    @property
    def labels(self) -> tuple[Label, ...]:
        """The classes that it is said to hold."""
        if self.approval:
            return self.approval.labels
        return tuple(mark.label for mark in self.marks if mark.shows_object or mark.tool is Tool.BRUSH)

    @property
    def stamp(self) -> str:
        """Of what overrides its mask."""
        override = (self.approval.path.name, self.approval.labels) if self.approval else self.strokes
        return digest(repr(override).encode()) if override else ""


@dataclass(frozen=True)
class Marks:
    """A whole folder's."""

    images: Mapping[str, Marked] = field(default_factory=dict)
    """By the index's `file`, oldest first."""
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By group: the name of its own class, and then any others."""
    set_aside: Sequence[tuple[str, Marked]] = ()
    """Those of photos that are not among the inputs. They are kept for when the photos come back."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.images)}

    def matched_to(self, entries: Sequence[Entry]) -> "Marks":
        """Give each photo its marks: by its name if it is still that photo, or else by its content."""
        paths = {entry.name: entry.path for entry in entries if entry.path}
        images, unmatched = dict[str, Marked](), []
        for name, marked in (*self.images.items(), *self.set_aside):
            if name in paths and name not in images and _may_be_in(marked.photo, paths[name]):
                images[name] = marked
            else:
                unmatched.append((name, marked))
        moved = _moved(unmatched, {name: path for name, path in paths.items() if name not in images})
        images |= {name: unmatched[place][1] for place, name in moved.items()}
        return replace(
            self, images=images, set_aside=[one for place, one in enumerate(unmatched) if place not in moved]
        )

    def over(self, others: "Marks") -> "Marks":
        """Both together. These win where they differ, but an approved mask yields only to another."""
        kept = {name: one for name, one in others.images.items() if one.approval}
        own = {name: one for name, one in self.images.items() if one.approval or name not in kept}
        return Marks({**others.images, **own}, {**others.classes, **self.classes}, (*self.set_aside, *others.set_aside))

    def outdated(self, names: Collection[str]) -> list[str]:
        """Those of the inputs that were marked while another photo had their name."""
        return sorted({name for name, _ in self.set_aside if name in names and name not in self.images})

    def named(self, group: Folder) -> Folder:
        """With its own class under the name that it was given."""
        if not (classes := self.classes.get(group.name)):
            return group
        return Folder(group.name, [entry._replace(class_name=classes[0]) for entry in group.entries])

    def classes_of(self, group: Folder) -> tuple[str, ...]:
        """Its own, those that were added to it, and any that a photo brought from another folder."""
        given = self.classes.get(group.name) or (group.entries[0].class_name,)
        marked = [self.images[entry.name] for entry in group.entries if entry.name in self.images]
        used = (label for one in marked for label in (*one.labels, *(mark.label for mark in one.marks)) if label)
        return tuple(dict.fromkeys([*given, *used]))

    def with_classes(self, group: Folder) -> Folder:
        """Each image gains any class that it is said to hold, although that is not sought in it."""
        return Folder(group.name, list(map(self._with_classes, group.entries))) if self.images else group

    def _with_classes(self, entry: Entry) -> Entry:
        if (marked := self.images.get(entry.name)) is None or not marked.overrides_mask:
            return entry
        classes = tuple(dict.fromkeys([*entry.classes, *names_of(marked.labels, entry.class_name)]))
        return entry if classes == entry.classes else entry._replace(labels=classes)


def names_of(labels: Iterable[Label], own_class: str) -> list[str]:
    return [label or own_class for label in labels]


def _may_be_in(photo: Photo, path: str) -> bool:
    try:
        return photo.is_in(path)
    except OSError:  # only out of reach, which reading it will report
        return True


def _moved(unmatched: Sequence[tuple[str, Marked]], paths: Mapping[str, str]) -> dict[int, str]:
    """By their places among the `unmatched`, the names that photos now have."""
    by_length, moved = defaultdict(list), dict[int, str]()
    for place, (_, marked) in enumerate(unmatched):
        by_length[marked.photo.length].append(place)
    for name, path in paths.items() if unmatched else ():
        with suppress(OSError):
            if candidates := by_length.get(os.stat(path).st_size):
                checksum = file_checksum(path)
                same = (place for place in candidates if unmatched[place][1].photo.checksum == checksum)
                if (found := next((place for place in same if place not in moved), None)) is not None:
                    moved[found] = name
    return moved
