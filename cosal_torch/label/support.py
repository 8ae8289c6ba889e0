"""What a group is learnt from. With a photo, that decides its mask, so a mask can be made again just as it was seen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cosal_torch.jobs.plan import SAMPLE_SIZE, sample_of
from cosal_torch.jobs.teaching import Teachers
from cosal_torch.outputs.names import Entry

_FIRST_SAMPLE_SIZE = 32
_QUICK_SAMPLE_SIZE = 2  # the fewest that every method can learn from


@dataclass(frozen=True, eq=False)
class Support:
    sample: Sequence[Entry]
    """The images among which the exemplars are chosen."""
    teachers: Teachers
    classes: tuple[str, ...]
    """The group's at the time, with its own first."""
    is_partial: bool = False
    """Whether the sample is only a part of the one that `cosal run` would take."""

    @staticmethod
    def of(entries: Sequence[Entry], teachers: Teachers, classes: tuple[str, ...], tiles: int) -> "Support":
        return Support(sample_of(entries, {entry.name for entry in teachers}, tiles), teachers, classes)

    def to_begin_with(self) -> "Support":
        """So that masks show before a large sample has been decoded."""
        if len(self.sample) <= SAMPLE_SIZE + len(self.teachers):
            return self
        return self._with_only(self.sample[: _FIRST_SAMPLE_SIZE + len(self.teachers)])

    def to_answer(self, entry: Entry) -> "Support":
        """So that a click is answered at once: its own photo, an example of each class, and next to nothing else."""
        examples = {label: one for one, marked in self.teachers.items() for label in marked.labels}
        needed = dict.fromkeys([entry, *examples.values()])
        sample = list(needed | dict.fromkeys(self.sample[:_QUICK_SAMPLE_SIZE]))
        return self._with_only(sample[: max(len(needed), _QUICK_SAMPLE_SIZE)])

    def fits(self, classes: Collection[str]) -> bool:
        """It does not once a class has been renamed."""
        return set(self.classes) <= set(classes)

    def _with_only(self, sample: Sequence[Entry]) -> "Support":
        is_whole = not self.is_partial and set(sample) == set(self.sample)
        return self if is_whole else Support(sample, self.teachers, self.classes, is_partial=True)
