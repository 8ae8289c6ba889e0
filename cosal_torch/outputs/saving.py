"""`Result.save`."""

import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from cosal_torch.finishing.cutout_style import CutoutStyle
from cosal_torch.finishing.layers import Sketches
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.outputs import index, marks_file
from cosal_torch.outputs.concluding import conclude
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.ledger import ImageFacts
from cosal_torch.outputs.migration import SAVED_RESULT
from cosal_torch.outputs.names import Entry, listing_of, name_outputs
from cosal_torch.outputs.ownership import Request, choices_from, claim
from cosal_torch.outputs.summary import Outcome, Status, Summary
from cosal_torch.outputs.writing import write_image
from cosal_torch.registry import EXPORTS, SAVED_KINDS
from cosal_torch.runtime.threads import map_in_threads, own_cores
from cosal_torch.runtime.trees import rows_of


def _checksums(original: Original, working_image: Tensor) -> Iterator[int]:
    """An image that has no file is known by its pixels, or in a folder of format 2 by those at the working size."""
    if isinstance(original.source, str | bytes):
        yield original.checksum
        return
    for levels in [original.source.channels, working_image] if isinstance(original.source, Pixels) else [working_image]:
        yield zlib.crc32(np.ascontiguousarray(levels.cpu().numpy()).data)


def save_result(
    sketches: Sketches,
    confidence: Tensor,
    originals: Sequence[Original],
    sought: str,
    folder: str | os.PathLike[str],
    kinds: Iterable[str],
    *,
    style: CutoutStyle,
    export: Iterable[str],
    val: float,
    overwrite: bool,
) -> Summary:
    """From a result on the host. `sought` is the digest of the object that it is a search for, if it is one."""
    assert sketches.shapes is not None
    started, root = time.monotonic(), Path(folder).expanduser()
    request = Request(
        identities=(f"find {sought}" if sought else "run", SAVED_RESULT),
        kinds=choices_from("each kind of picture", kinds, SAVED_KINDS),
        makes_masks=True,
        exports=choices_from("each export", export, EXPORTS),
        val=val,
        style=style,
        overwrite=overwrite,
    )
    listing = listing_of([None if isinstance(one.source, Pixels) else one.source for one in originals])
    groups = name_outputs([listing], OutputFolder(root).class_of_search(request.identities[0]) if sought else "")
    marks = marks_file.read_marks(root / marks_file.NAME).matched_to(groups[0].entries)
    group = groups[0] if sought else marks.named(groups[0])
    groups = [marks.with_classes(group.labelled(sketches.classes.labels if sketches.classes else ()))]
    entries, summary = groups[0].entries, Summary(root)
    places = {entry.name: place for place, entry in enumerate(entries)}
    extents = index.mask_extents(sketches.shapes.masks).tolist() if originals else []

    def checksums(entry: Entry) -> Iterator[int]:
        return _checksums(originals[places[entry.name]], sketches.images[places[entry.name]])

    def write(place: int) -> Outcome:
        entry, original = entries[place], originals[place]
        row = index.mask_row(extents[place], original.size, float(sketches.presence[place]), float(confidence[place]))
        found = Pictures(original, rows_of(sketches, slice(place, place + 1)))
        row |= index.class_row(found.sketch.classes)
        facts = ImageFacts(entry.name, entry.folder, next(checksums(entry)), original.length, row=row)
        return Outcome(entry.name, Status.WRITTEN, edited=write_image(claimed.folder, entry, facts, found))

    with OutputFolder(root).locked():
        claimed = claim(root, replace(request, marks=marks), entries, checksums=checksums)
        for outcome in map_in_threads(write, range(len(entries)), own_cores()):
            summary.add(outcome)
        conclude(claimed, groups, index.MASK_COLUMNS, summary)
    summary.seconds = time.monotonic() - started
    return summary
