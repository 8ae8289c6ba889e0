"""Dividing a job into tasks, in the same way whatever is already done and however many ranks there are."""

import heapq
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from cosal_torch.outputs.names import Entry, Folder

MAX_JOB_GROUP_SIZE = 1_000_000
WHOLE_GROUP_SIZE = 256  # a larger group is learnt once, then streamed
SURVEY_SIZE = 1024  # the most images of a group among which its exemplars are chosen


class Role(Enum):
    GROUP = auto()
    """Images that are judged by each other."""
    SURVEY = auto()
    """Images to learn from. Nothing is written for them."""
    STREAM = auto()
    """Images that are each judged alone: by what the last survey taught, by a fitted object, or by nothing."""


class Task(NamedTuple):
    role: Role
    entries: list[Entry]


class Unit(NamedTuple):
    """A rank's share of a group: the tasks that write, and the survey that they need first, if any."""

    tasks: list[Task]
    survey: Task | None = None


def survey_of(entries: Sequence[Entry], prompted: Collection[str] = ()) -> list[Entry]:
    """The prompted images, and a sample by name that seldom changes when a few files are added."""

    def rank(entry: Entry) -> tuple[bool, int]:
        return entry.name not in prompted, zlib.crc32(os.fsencode(entry.name))

    return heapq.nsmallest(SURVEY_SIZE, entries, rank)


def _streamed(entries: list[Entry], length: int) -> Iterator[Task]:
    return (Task(Role.STREAM, entries[start : start + length]) for start in range(0, len(entries), length))


def plan_singles(groups: Sequence[Folder], length: int, rank: int, ranks: int) -> list[Unit]:
    entries = list(chain.from_iterable(group.entries for group in groups))
    return [Unit([task]) for task in _streamed(entries, length)][rank::ranks]


def plan_groups(groups: Sequence[Folder], prompted: Collection[str], length: int, rank: int, ranks: int) -> list[Unit]:
    units = []
    for place, (_, entries) in enumerate(groups):
        if len(entries) <= WHOLE_GROUP_SIZE:
            units += [Unit([Task(Role.GROUP, entries)])] if place % ranks == rank else []
        elif tasks := list(_streamed(entries, length))[(rank - place) % ranks :: ranks]:
            units.append(Unit(tasks, Task(Role.SURVEY, survey_of(entries, prompted))))
    return units
