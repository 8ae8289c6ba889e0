"""The set that the exports describe."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cosal_torch.outputs.annotations import Labels
from cosal_torch.outputs.folder import OutputFolder, ledger_key
from cosal_torch.outputs.names import Entry

TRAIN, VAL = "train", "val"


class Sample(NamedTuple):
    """An image that has a copy and labels."""

    entry: Entry
    width: int
    height: int
    checksum: int
    is_approved: bool = False
    side: str = TRAIN


class LabelledSet(NamedTuple):
    folder: OutputFolder
    samples: Sequence[Sample]
    is_split: bool

    def labels_of(self, sample: Sample) -> Labels:
        """Read when they are needed, so memory stays flat."""
        return Labels(*self.folder.ledger(ledger_key(sample.entry)).labels)

    @property
    def approved(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.is_approved]

    def on_side(self, side: str) -> Iterator[Sample]:
        return (sample for sample in self.samples if sample.side == side)
