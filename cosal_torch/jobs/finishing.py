"""From what was found at the working size to files on the disk.

Workers always encode and write. On the CPU they also draw the full-size layers. With a GPU they decode the photos into
shared memory, the device draws a tray of those at a time, and they encode what comes back.
"""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import torch

from cosal_torch.finishing.layers import Stencils, draw_layers, need_photos
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.jobs.analyses import Found
from cosal_torch.jobs.reading import IMAGE_ERRORS, Failure
from cosal_torch.jobs.stamps import Stamps
from cosal_torch.jobs.workers import Workers
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.ledger import ImageFacts
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.summary import Outcome, Status
from cosal_torch.outputs.writing import layers_for, write_image
from cosal_torch.runtime.constants import upload
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.shared_memory import SharedMemory, SharedTensor, blank, opened, wait_for
from cosal_torch.runtime.trees import rows_of

_DISK_WIDE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_TRAY_PIXELS = 37_000_000  # three phone photos, or 120 of 640x480
_TASK_PIXELS = 5_000_000


class Order(NamedTuple):
    """An image whose files are to be written."""

    entry: Entry
    original: Original
    stamps: Stamps
    row: int
    """Among what was found."""
    thumbnail_row: int
    is_stopgap: bool = False
    """Some of its group were out of reach."""


class Analysed(NamedTuple):
    """A batch whose analysis is under way."""

    found: Found
    """On the device."""
    shared: Found
    """The same, for the workers."""
    thumbnails: SharedTensor | None
    orders: list[Order]


@dataclass
class _Run:
    """Images of one size, which the device draws together."""

    orders: list[Order]
    photos: SharedTensor | None = None
    layers: Mapping[str, SharedTensor] | None = None


class _Item(NamedTuple):
    order: Order
    run: "_Run"
    """Without its orders."""
    place: int


class _Tray(NamedTuple):
    """Runs of one batch, and the tasks that are at work on them."""

    batch: Analysed
    runs: list[_Run]
    stencils: Stencils | None = None
    """With a row for each of the runs' images, in their order."""
    tasks: Sequence[Future[Any]] = ()


def _decode_whole(items: Sequence[_Item]) -> list[str]:
    """-> the names of the images that failed. They are read again when they are written, which then says why."""
    failed = []
    for order, run, place in items:
        assert run.photos is not None
        try:
            run.photos.open()[place] = order.original.read().channels
        except IMAGE_ERRORS:
            failed.append(order.entry.name)
    return failed


def _write_one(folder: OutputFolder, found: Found, thumbnails: SharedTensor | None, item: _Item) -> Iterable[str]:
    (entry, original, stamps, row, thumbnail_row, is_stopgap), run, place = item
    found = rows_of(found, slice(row, row + 1))
    pictures = Pictures(
        original,
        found.sketches,
        window=() if found.windows is None else found.windows[0, :4].long().tolist(),
        small=thumbnails.open()[thumbnail_row] if thumbnails else None,
        pixels=Pixels(run.photos.open()[place], original.profile) if run.photos else None,
        layers={name: layer.open()[place] for name, layer in (run.layers or {}).items()},
    )
    by_kind = {kind: replace(pictures, sketch=thing.sketches) for kind, thing in (found.things or {}).items()}
    facts = ImageFacts(entry.name, entry.folder, original.checksum, original.length, *stamps, found.row(original.size))
    return write_image(folder, entry, facts, pictures, by_kind, is_stopgap)


@in_float32
def _write(
    folder: OutputFolder, shared: Found, thumbnails: SharedTensor | None, items: Sequence[_Item]
) -> list[Outcome]:
    found, outcomes = opened(shared), []
    for item in items:
        name = item.order.entry.name
        try:
            outcomes.append(Outcome(name, Status.WRITTEN, edited=tuple(_write_one(folder, found, thumbnails, item))))
        except IMAGE_ERRORS as error:
            if isinstance(error, OSError) and error.errno in _DISK_WIDE_ERRORS:
                advice = "once that is mended, the same job finishes the rest"
                raise OSError(f"cannot write to {folder.root}: {error.strerror}; {advice}") from error
            outcomes.append(Outcome(name, Status.FAILED, Failure.of(error).cause))
    return outcomes


def _pixels(order: Order) -> int:
    return order.original.size[0] * order.original.size[1]


def _form(order: Order) -> tuple[int, ...]:
    return order.original.channels, *order.original.size


def _packed(weights: Sequence[int], most_weight: int, most_items: int) -> Iterator[slice]:
    """Runs of consecutive items. One that is too heavy goes alone."""
    start = total = 0
    for place, weight in enumerate(weights):
        if place > start and (total + weight > most_weight or place - start == most_items):
            yield slice(start, place)
            start, total = place, 0
        total += weight
    if weights:
        yield slice(start, len(weights))


def _tasks_in(tray: _Tray) -> int:
    return max(1, len(tray.tasks))


class Finisher:
    def __init__(self, folder: OutputFolder, workers: Workers, memory: SharedMemory, draws_on_device: bool) -> None:
        self._folder, self._workers, self._memory = folder, workers, memory
        self._layers = layers_for(folder.kinds) if draws_on_device else []

    def finish(self, batches: Iterable[Analysed]) -> Iterator[Outcome]:
        """Each step is started for later trays before an earlier one's is waited for."""
        trays: Iterable[_Tray] = (_Tray(batch, [_Run(batch.orders)]) for batch in batches)
        if self._layers:
            decoding = (self._start_decoding(tray) for batch in batches for tray in self._trays(batch))
            trays = self._workers.one_ahead(map(self._start_drawing, self._workers.ahead(decoding, _tasks_in)))
        for tray in self._workers.ahead(map(self._start_writing, trays), _tasks_in):
            for task in tray.tasks:
                yield from task.result()

    def _trays(self, batch: Analysed) -> Iterator[_Tray]:
        orders = sorted(batch.orders, key=_form)
        stencils = self.stencils(batch.found, orders)
        for span in _packed(list(map(_pixels, orders)), _TRAY_PIXELS, len(orders)):
            runs = [_Run(list(alike)) for _, alike in groupby(orders[span], _form)]
            yield _Tray(batch, runs, rows_of(stencils, span))

    def stencils(self, found: Found, orders: Sequence[Order]) -> Stencils:
        sketches = rows_of(found.sketches, upload([order.row for order in orders], found.sketches.maps))
        return Stencils.of(sketches, self._layers, [order.original.profile for order in orders])

    def _item_lists(self, runs: Sequence[_Run], undrawn: Iterable[str] = ()) -> Iterator[list[_Item]]:
        """One for each task."""
        items, undrawn = [], set(undrawn)
        for run in runs:
            bare = replace(run, orders=[])
            for place, order in enumerate(run.orders):
                items.append(_Item(order, _Run([]) if order.entry.name in undrawn else bare, place))
        weights, most = [_pixels(item.order) for item in items], self._workers.images_per_task(len(items))
        return (items[span] for span in _packed(weights, _TASK_PIXELS, most))

    def _start_decoding(self, tray: _Tray) -> _Tray:
        if not need_photos(self._layers, tray.batch.found.sketches.follows_edges):
            return tray
        stacks = [blank((len(run.orders), *_form(run.orders[0])), channels_last=True) for run in tray.runs]
        for run, photos in zip(tray.runs, self._memory.allocate(stacks)):
            run.photos = photos
        return tray._replace(tasks=[self._workers.submit(_decode_whole, one) for one in self._item_lists(tray.runs)])

    def _start_drawing(self, tray: _Tray) -> _Tray:
        assert tray.stencils is not None
        for task in tray.tasks:
            task.result()
        photos, ends = (
            self._memory.upload([run.photos for run in tray.runs]),
            accumulate(len(run.orders) for run in tray.runs),
        )
        spans = [slice(end - len(run.orders), end) for run, end in zip(tray.runs, ends)]
        try:
            drawn = [
                self.draw(rows_of(tray.stencils, span), run.orders[0].original, stack)
                for run, span, stack in zip(tray.runs, spans, photos)
            ]
        except torch.OutOfMemoryError:
            return tray  # the workers draw what has no layers
        for run, layers in zip(tray.runs, self._memory.download(drawn)):
            run.layers = layers
        return tray

    def draw(self, stencils: Stencils, like: Original, photos: Any) -> dict[str, torch.Tensor]:
        return draw_layers(self._layers, stencils, like.size, None if photos is None else Pixels(photos))

    def _start_writing(self, tray: _Tray) -> _Tray:
        (_, shared, thumbnails, _), tasks = tray.batch, []
        wait_for((shared, [run.layers for run in tray.runs]))
        for items in self._item_lists(tray.runs, undrawn=(name for task in tray.tasks for name in task.result())):
            folder = self._folder.for_only([item.order.entry for item in items])
            tasks.append(self._workers.submit(_write, folder, shared, thumbnails, items))
        return _Tray(tray.batch._replace(found=shared), [], None, tasks)
