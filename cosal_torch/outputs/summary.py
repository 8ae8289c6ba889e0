"""What became of each image of a job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cosal_torch.outputs.index import Index, Row

HOW_TO_OVERWRITE = "add --overwrite (in Python, overwrite=True)"
_NAMED_PER_CAUSE, _NAMED_EDITS = 3, 20


class Status(StrEnum):
    WRITTEN = "written"
    UP_TO_DATE = "up to date"
    SKIPPED = "skipped"
    FAILED = "failed"


class Outcome(NamedTuple):
    name: str
    status: Status
    cause: str = ""
    is_lasting: bool = False
    """The cause lies in the inputs themselves, and not in a disk that is out of reach or a lack of memory."""
    edited: Iterable[str] = ()

    @property
    def text(self) -> str:
        """For the index."""
        return f"{self.status}: {self.cause}" if self.cause else "ok"


def _some_of(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")


@dataclass
class Summary:
    """What a job did."""

    folder: Path
    counts: Counter[Status] = field(default_factory=Counter)
    """Of images, by `"written"`, `"up to date"`, `"skipped"` and `"failed"`."""
    problems: dict[str, Outcome] = field(default_factory=dict, repr=False)
    """By name, the images that failed or were skipped."""
    edited: set[str] = field(default_factory=set, repr=False)
    """Outputs that were left as they are, because someone has changed them. Paths are below the folder."""
    outdated: set[str] = field(default_factory=set, repr=False)
    """Those of them whose image, or whose set, has changed since they were written."""
    unmarked: list[str] = field(default_factory=list, repr=False)
    """Inputs whose marks and approvals were passed over, because they were made on another photo of that name."""
    unlisted: int = 0
    """Exported copies that stay in the folder, but are of no input of this job, or of a damaged one."""
    held_out: int | None = None
    """How many images are on the side of validation, if the exported set is split."""
    objects: list[Path] = field(default_factory=list)
    """The files of the objects that were fitted or discovered."""
    has_more_objects: bool = False
    """More things recur than `discover` was asked for."""
    seconds: float = 0
    index: Index = field(default_factory=Index, repr=False)

    @cached_property
    def rows(self) -> list[Row]:
        """The index: a dict of strings for each image."""
        return list(self.index)

    @property
    def ok(self) -> bool:
        """No image failed, and not all were skipped."""
        return not self.counts[Status.FAILED] and self.counts[Status.SKIPPED] < max(1, self.counts.total())

    def add(self, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        self.edited.update(outcome.edited)
        if outcome.cause:
            self.problems[outcome.name] = outcome

    def merge(self, other: "Summary") -> None:
        self.counts += other.counts
        self.problems |= other.problems
        self.edited |= other.edited

    def complaints(self) -> Iterator[str]:
        """One line for each cause, however many images it struck."""
        names = defaultdict(list)
        for name, outcome in sorted(self.problems.items()):
            names[outcome.status, outcome.cause].append(name)
        for (status, cause), struck in names.items():
            yield f"{status}: {_some_of(struck, _NAMED_PER_CAUSE)}: {cause}"

    def notices(self) -> Iterator[str]:
        if self.edited:
            named = _some_of(sorted(self.edited), _NAMED_EDITS)
            yield f"kept, as edited since they were written: {named}; to replace them, {HOW_TO_OVERWRITE}"
        if self.outdated:
            named = _some_of(sorted(self.outdated), _NAMED_EDITS)
            yield f"these edited files may no longer fit, since their image or their set has changed: {named}"
        if self.unmarked:
            named = _some_of(self.unmarked, _NAMED_EDITS)
            yield f"these photos have changed since they were marked or approved, so that no longer counts: {named}"
        if self.held_out == 0:
            yield "no image could be held out for validation: each class has only one, or only near-copies of one"
        if self.has_more_objects:
            yield f"more things recur than the {len(self.objects)} that are listed; raise --count to see them"
        if self.unlisted:
            yield f"copies that stay in images/ but are no longer listed in the exports: {self.unlisted:,}"

    def __str__(self) -> str:
        return ", ".join(f"{self.counts[status]:,} {status}" for status in Status if self.counts[status])
