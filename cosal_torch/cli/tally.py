"""What became of each image, and how that is told."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cosal_torch.outputs.names import Entry

_NAMED_PER_CAUSE = 3


class Fate(StrEnum):
    WRITTEN = "written"
    UP_TO_DATE = "up to date"
    SKIPPED = "skipped"
    FAILED = "failed"


class Outcome(NamedTuple):
    entry: Entry
    fate: Fate
    cause: str = ""


@dataclass
class Tally:
    counts: Counter[Fate] = field(default_factory=Counter)
    statuses: dict[str, str] = field(default_factory=dict)
    """By name, for the images that are not ok."""

    def add(self, outcome: Outcome) -> None:
        self.counts[outcome.fate] += 1
        if outcome.cause:
            self.statuses[outcome.entry.name] = f"{outcome.fate}: {outcome.cause}"

    @staticmethod
    def joined(tallies: Sequence["Tally"]) -> "Tally":
        statuses = {name: status for tally in tallies for name, status in tally.statuses.items()}
        return Tally(sum((tally.counts for tally in tallies), Counter()), statuses)

    def complaints(self) -> Iterator[str]:
        """One line for each cause, however many images it struck."""
        names = defaultdict(list)
        for name, status in sorted(self.statuses.items()):
            names[status].append(name)
        for status, struck in names.items():
            fate, _, cause = status.partition(": ")
            more = f" and {len(struck) - _NAMED_PER_CAUSE:,} more" if len(struck) > _NAMED_PER_CAUSE else ""
            yield f"{fate}: {', '.join(struck[:_NAMED_PER_CAUSE])}{more}: {cause}"

    def summary(self) -> str:
        return ", ".join(f"{self.counts[fate]:,} {fate}" for fate in Fate if self.counts[fate])

    @property
    def exit_status(self) -> int:
        return int(self.counts[Fate.FAILED] > 0 or self.counts[Fate.SKIPPED] == self.counts.total())
