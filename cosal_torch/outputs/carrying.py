"""Carrying a user's edits along when an input's outputs get other paths, as when it is renamed or moved."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cosal_torch.io.files import written_atomically
from cosal_torch.io.originals import file_length
from cosal_torch.outputs.folder import LABELS, OutputFolder, ledger_key
from cosal_torch.outputs.ledger import ImageFacts, Ledger, State, Written
from cosal_torch.outputs.names import Entry


def _renumbered(label: bytes, old: Written, new_stamp: str) -> bytes:
    """A label's stamp ends in its classes' numbers. Lines that the user gave other classes are left as they are."""
    before, after = (stamp.rpartition(":")[2].encode().split(b",") for stamp in (old.stamp, new_stamp))
    if len(before) > 1 or len(after) > 1 or not before[0]:
        return label  # each of several classes keeps its number
    return re.sub(rb"(?m)^%s(?=\s)" % before[0], after[0], label)


def _carry(folder: OutputFolder, entry: Entry, earlier: Ledger[ImageFacts], ledger: Ledger[ImageFacts]) -> None:
    """The copy counts as edited from the start. The edited file itself stays where it is."""
    for old in earlier.files:
        path = folder.path_of(old.kind, entry)
        is_moved = old.kind in folder.kinds and path != old.path and Path(path).suffix == Path(old.path).suffix
        if is_moved and earlier.inspect(old.path)[0] is State.EDITED and ledger.inspect(path)[0] is State.MISSING:
            content, stamp = (folder.root / old.path).read_bytes(), folder.stamp_of(old.kind, entry, "")
            others = [one for one in ledger.files if one.path not in (path, old.path)]
            ledger.save([*ledger.files, Written(old.kind, path, "", stamp, old.checksum)])
            with written_atomically(folder.root / path) as file:
                file.write(_renumbered(content, old, stamp) if old.kind == LABELS else content)
            ledger.save([*others, Written(old.kind, path, "", stamp, old.checksum)])


def carry_edits(
    folder: OutputFolder,
    entries: Iterable[Entry],
    leftovers: Sequence[str],
    checksums: Callable[[Entry], Iterable[int]],
) -> None:
    """For entries that lack files: from their own ledgers, or from the `leftovers` that are of the same content."""
    by_length: dict[int, dict[int, str]] = defaultdict(dict)
    for key in leftovers:
        facts = folder.ledger(key).facts
        by_length[facts.length][facts.checksum] = key

    def predecessors(entry: Entry) -> Iterator[str]:
        with suppress(OSError):
            # The ledgers of older folders know no lengths.
            known = [by_length[length] for length in {0, file_length(entry.source or b"")} if length in by_length]
            for checksum in checksums(entry) if known else ():
                yield from (keys[checksum] for keys in known if checksum in keys)

    for entry in entries:
        ledger = folder.ledger(ledger_key(entry))
        for earlier in [ledger] if ledger.files else map(folder.ledger, predecessors(entry)):
            _carry(folder, entry, earlier, ledger)
