"""Splitting an exported set for validation: within each class, with near-copies together, and the same next time."""

import base64
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.views import THUMBNAIL
from cosal_torch.functional.matching.copies import layout_signatures
from cosal_torch.io.files import written_atomically
from cosal_torch.outputs.annotations import class_of
from cosal_torch.outputs.exports import TRAIN, VAL, LabelledSet, Sample
from cosal_torch.outputs.folder import LEDGERS
from cosal_torch.runtime.precision import in_float32

_NEAR_COPY, _SAME_PHOTO = 0.78, 0.97  # correlations of two layouts: within a class, and between classes
_CELL, _CELLS_EACH = 2048, 3  # in a large set, an image is compared with those in the few cells that it is nearest to
_LEVELS = 127


def signature_of(image: Tensor) -> str:
    """(1, 3, S, S) uint8 -> its layout, as text."""
    signature = layout_signatures(F.adaptive_avg_pool2d(image.float(), THUMBNAIL))[0]
    levels = (F.normalize(signature, p=torch.inf, dim=0) * _LEVELS).round().to(torch.int8)
    return base64.b64encode(levels.cpu().numpy().tobytes()).decode()


def _unit(levels: Tensor) -> Tensor:
    return F.normalize(levels.float(), dim=1)


def _cells(signatures: Tensor) -> Iterator[Tensor]:
    """Sets of rows, such that near-copies share one. A set of a few thousand images is one cell."""
    count = len(signatures) // _CELL
    if count <= _CELLS_EACH:
        yield torch.arange(len(signatures))
        return
    centres = _unit(signatures[::_CELL])
    nearest = torch.cat([(_unit(block) @ centres.T).topk(_CELLS_EACH).indices for block in signatures.split(_CELL)])
    cells, order = nearest.flatten().sort(stable=True)
    yield from (order // _CELLS_EACH).split(cells.bincount().tolist())


@in_float32
def near_copy_sets(signatures: Tensor, classes: Tensor) -> np.ndarray:
    """(N, D) int8 signatures and (N,) class numbers -> (N,): the same number for images that are near-copies."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def joined(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
        return connected_components(coo_array((np.ones(len(first), bool), (first, second)), (count, count)), False)[1]

    links = []
    for cell in _cells(signatures):
        vectors = _unit(signatures[cell])
        for start in range(0, len(cell), _CELL):
            rows = slice(start, start + _CELL)
            bars = torch.where(classes[cell[rows], None] == classes[cell], _NEAR_COPY, _SAME_PHOTO)
            first, second = (vectors[rows] @ vectors.T > bars).numpy().nonzero()
            # A burst has a link for every two of its frames. One for each, to the first, says the same.
            _, firsts, numbers = np.unique(joined(first + start, second, len(cell)), True, True)
            links.append(torch.stack([cell, cell[firsts[numbers]]]))
    members, firsts = torch.cat(links, 1).numpy()
    return joined(members, firsts, len(signatures))


def _choose_sides(
    samples: Sequence[Sample], classes: Sequence[str], sets: Sequence[int], earlier: Sequence[str], share: float
) -> list[str]:
    """An image keeps its `earlier` side, and a new near-copy joins it. Other sets fill each class's share in turn."""
    members = defaultdict(list)
    for place, number in enumerate(sets):
        members[number].append(place)
    sides = list(earlier)
    for places in members.values():
        joined = min(filter(None, (earlier[place] for place in places)), default="")
        for place in places:
            sides[place] = sides[place] or joined

    totals, held_out = Counter(classes), Counter(name for name, side in zip(classes, sides) if side == VAL)

    def suits_val(name: str, more: int) -> bool:
        """It must bring the class nearer its share, or give it its first, and leave some to train on."""
        after = held_out[name] + more
        is_nearer = after - share * totals[name] <= share * totals[name] - held_out[name]
        return after < totals[name] and (is_nearer or (not held_out[name] and after <= totals[name] / 2))

    def turn(places: list[int]) -> int:
        return min(zlib.crc32(b"%d" % samples[place].checksum) for place in places)

    for places in sorted((places for places in members.values() if not sides[places[0]]), key=turn):
        counts = Counter(classes[place] for place in places)
        side = VAL if all(suits_val(*item) for item in counts.items()) else TRAIN
        held_out.update(counts if side == VAL else {})
        for place in places:
            sides[place] = side
    return sides


def _remembered(path: Path, share: float) -> dict[str, tuple[int, str]]:
    """Each name's checksum and side, from earlier splits at the same share."""
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads(path.read_bytes())
        if stored["share"] == share:
            return stored["sides"]
    return {}


def split(labelled: LabelledSet, share: float) -> LabelledSet:
    """Put about `share` of each class on the side of validation. An image is known by its name or its content."""
    samples, path = labelled.samples, labelled.folder.root / LEDGERS / "split.rec"
    if not samples:
        return labelled._replace(is_split=True)
    remembered = _remembered(path, share)
    by_content = dict(remembered.values())
    earlier = [by_content.get(one.checksum) or remembered.get(one.entry.name, (0, ""))[1] for one in samples]

    signatures = torch.zeros(len(samples), 3 * THUMBNAIL**2, dtype=torch.int8)
    classes = []  # an image with several counts under that of its best object
    for row, sample in zip(signatures.numpy(), samples):
        objects, signature = labelled.labels_of(sample)
        classes.append(class_of(objects[0] if objects else {}, sample.entry))
        if signature:
            row[:] = np.frombuffer(base64.b64decode(signature), np.int8)
    numbers = torch.tensor([labelled.folder.class_numbers.get(name, -1) for name in classes])
    sides = _choose_sides(samples, classes, near_copy_sets(signatures, numbers).tolist(), earlier, share)

    remembered |= {sample.entry.name: (sample.checksum, side) for sample, side in zip(samples, sides)}
    with written_atomically(path) as file:
        file.write(json.dumps({"share": share, "sides": remembered}, sort_keys=True).encode())
    return LabelledSet(labelled.folder, [one._replace(side=side) for one, side in zip(samples, sides)], is_split=True)
