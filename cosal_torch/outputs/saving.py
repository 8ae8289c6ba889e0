"""`Result.save`."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cosal_torch.finishing.pictures import Pictures
from cosal_torch.outputs import index
from cosal_torch.outputs.drawing import painters, write_pictures
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry, distinct_names, output_names
from cosal_torch.outputs.ownership import Claim, check_spares_inputs
from cosal_torch.outputs.records import Record, digest, path_digest
from cosal_torch.runtime.threads import map_in_threads, own_cores


def _checksum(one: Pictures) -> int:
    is_file = isinstance(one.original.source, str)
    return one.original.checksum if is_file else zlib.crc32(one.image.contiguous().numpy().tobytes())


def _entries(images: Sequence[Pictures]) -> list[Entry]:
    paths = [one.original.source if isinstance(one.original.source, str) else "" for one in images]
    files = [Path(path) for path in dict.fromkeys(paths) if path]
    own_names = dict(zip(map(str, files), distinct_names(files)))
    names = [own_names[path].as_posix() if path else str(place) for place, path in enumerate(paths)]
    repeats = Counter(names)
    names = [name if repeats[name] == 1 else f"{place}/{name}" for place, name in enumerate(names)]
    roots = [path_digest(path) if path else digest(b"%d" % _checksum(one))[:16] for path, one in zip(paths, images)]
    return list(map(Entry, paths, names, output_names(names), roots))


def save_pictures(
    images: Sequence[Pictures],
    presence: Tensor,
    confidence: Tensor,
    folder: str | os.PathLike[str],
    kinds: Iterable[str],
    *,
    trim: bool,
    overwrite: bool,
) -> None:
    chosen, outputs, entries = painters(kinds, trim), OutputFolder(Path(folder)), _entries(images)
    checksums = {entry: _checksum(one) for entry, one in zip(entries, images)}
    masks = [one.shape.mask for one in images if one.shape]
    extents = index.mask_extents(torch.stack(masks)) if masks else torch.empty(0, 5)
    rows = index.mask_rows(extents, [one.original.size for one in images], presence, confidence)

    def write(place: int) -> None:
        entry = entries[place]
        record = Record("", rows[place], name=entry.name, root=entry.root, checksum=checksums[entry])
        write_pictures(outputs, entry, replace(images[place]), chosen, record)  # a copy, which forgets what it drew

    files = [entry for entry in entries if entry.path]
    check_spares_inputs(outputs, chosen, files)
    with outputs.locked():
        claim = Claim(outputs, list(chosen), entries, [Path(entry.path) for entry in files], checksums.__getitem__)
        claim.check(overwrite, "pass overwrite=True")
        for _ in map_in_threads(write, range(len(images)), own_cores()):
            pass
        listed = ({"group": ".", "file": entry.name, "status": "ok", **row} for entry, row in zip(entries, rows))
        index.write_index(outputs.root, listed, index.MASK_COLUMNS)
