"""Dividing a job into tasks, in the same way whatever is already done and however many ranks there are."""

import heapq
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from cosal_torch.outputs.names import Entry, Folder

MAX_JOB_GROUP_SIZE = 1_000_000
WHOLE_GROUP_SIZE = 256  # a larger group is learnt once, then streamed
WHOLE_SAMPLE_SIZE = 1024  # up to this many, a group's exemplars are chosen among all its images
SAMPLE_SIZE = 64  # beyond that, among these. They are so few that adding some files to thousands seldom changes them


class Role(Enum):
    GROUP = auto()
    """Images that are judged by each other."""
    SAMPLE = auto()
    """Images to learn from. Nothing is written for them."""
    STREAM = auto()
    """Images that are each judged alone: by what the last sample taught, by a fitted object, or by nothing."""


class Task(NamedTuple):
    role: Role
    entries: list[Entry]


class Unit(NamedTuple):
    """A rank's share of a group: the tasks that write, and the sample that they need first, if any."""

    tasks: list[Task]
    sample: Task | None = None


def sample_of(entries: Sequence[Entry], prompted: Collection[str] = (), tiles: int = 1) -> list[Entry]:
    """The prompted images, and others that are chosen by their names. Tiled ones are larger, so fewer are held."""

    def rank(entry: Entry) -> tuple[bool, int]:
        return entry.name not in prompted, zlib.crc32(os.fsencode(entry.name))

    if len(entries) <= WHOLE_SAMPLE_SIZE // tiles**2:
        return sorted(entries, key=rank)
    count = SAMPLE_SIZE + sum(entry.name in prompted for entry in entries)
    return heapq.nsmallest(min(count, WHOLE_SAMPLE_SIZE), entries, rank)


def _streamed(entries: list[Entry], length: int) -> Iterator[Task]:
    return (Task(Role.STREAM, entries[start : start + length]) for start in range(0, len(entries), length))


def plan_singles(groups: Sequence[Folder], length: int, rank: int, ranks: int) -> list[Unit]:
    entries = list(chain.from_iterable(group.entries for group in groups))
    return [Unit([task]) for task in _streamed(entries, length)][rank::ranks]


def plan_groups(
    groups: Sequence[Folder], prompted: Collection[str], length: int, rank: int, ranks: int, tiles: int = 1
) -> list[Unit]:
    units = []
    for place, (_, entries) in enumerate(groups):
        if len(entries) <= WHOLE_GROUP_SIZE // tiles:
            units += [Unit([Task(Role.GROUP, entries)])] if place % ranks == rank else []
        elif tasks := list(_streamed(entries, length))[(rank - place) % ranks :: ranks]:
            units.append(Unit(tasks, Task(Role.SAMPLE, sample_of(entries, prompted, tiles))))
    return units


def pack(tasks: Iterable[Task], prompted: Collection[str], max_images: int) -> Iterator[list[Task]]:
    """Batches of tasks. Only whole groups without prompts can share one."""
    batch: list[Task] = []
    room = 0
    for task in tasks:
        can_share = task.role is Role.GROUP and not (prompted and any(entry.name in prompted for entry in task.entries))
        if batch and (not can_share or len(task.entries) > room):
            yield batch
            batch = []
        room = (room if batch else max_images) - len(task.entries) if can_share else 0
        batch.append(task)
    if batch:
        yield batch
