"""Handing what was found to the workers, who draw whatever a device has not, encode it and write it."""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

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
from cosal_torch.outputs.writing import write_image
from cosal_torch.runtime.chunks import spans
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.shared_memory import SharedTensor, as_tensors, wait_for
from cosal_torch.runtime.trees import rows_of

_DISK_WIDE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_PIXELS_PER_CALL = 5_000_000
_PIXELS_PER_WORKER = 12_000_000  # in flight at each step. Larger photos keep fewer workers busy, to bound the memory


class Order(NamedTuple):
    """An image whose files are to be written."""

    entry: Entry
    original: Original
    stamps: Stamps
    row: int
    """Among what was found."""
    is_stopgap: bool = False
    """Some of its group were out of reach."""
    thumbnail: SharedTensor | None = None
    photo: SharedTensor | None = None
    layers: Mapping[str, SharedTensor] | None = None
    """Those that a device has drawn."""

    @property
    def pixels(self) -> int:
        return self.original.size[0] * self.original.size[1]


class Orders(NamedTuple):
    """Some images of one batch. The device may still be filling in their shared memory."""

    each: Sequence[Order]
    found: Found
    """Of the whole batch, in shared memory."""


def calls_for(orders: Sequence[Order], workers: Workers) -> Iterator[Sequence[Order]]:
    """The orders that each call to a worker gets."""
    weights, most = [order.pixels for order in orders], workers.images_per_call(len(orders))
    return (orders[span] for span in spans(weights, _PIXELS_PER_CALL, most))


def load_of(orders: Sequence[Order], calls: int) -> int:
    """How many workers those orders count for, in deciding how far to work ahead."""
    return max(1, calls, sum(order.pixels for order in orders) // _PIXELS_PER_WORKER)


def _write_one(folder: OutputFolder, found: Found, order: Order) -> set[str]:
    entry, original, found = order.entry, order.original, rows_of(found, slice(order.row, order.row + 1))
    pictures = Pictures(
        original,
        found.sketches,
        window=() if found.windows is None else found.windows[0, :4].long().tolist(),
        small=order.thumbnail.open() if order.thumbnail else None,
        pixels=Pixels(order.photo.open(), original.profile) if order.photo else None,
        layers={name: layer.open() for name, layer in (order.layers or {}).items()},
    )
    by_kind = {kind: replace(pictures, sketch=thing.sketches) for kind, thing in (found.things or {}).items()}
    content, row = (original.checksum, original.length), found.row(original.size)
    facts = ImageFacts(entry.name, entry.folder, *content, *order.stamps, row)
    return write_image(folder, entry, facts, pictures, by_kind, order.is_stopgap)


@in_float32
def _write(folder: OutputFolder, orders: Orders) -> list[Outcome]:
    found, outcomes = as_tensors(orders.found), []
    for order in orders.each:
        try:
            outcomes.append(Outcome(order.entry.name, Status.WRITTEN, edited=tuple(_write_one(folder, found, order))))
        except IMAGE_ERRORS as error:
            if isinstance(error, OSError) and error.errno in _DISK_WIDE_ERRORS:
                advice = "once that is mended, the same job finishes the rest"
                raise OSError(f"cannot write to {folder.root}: {error.strerror}; {advice}") from error
            outcomes.append(Outcome(order.entry.name, Status.FAILED, Failure.of(error).cause))
    return outcomes


class _Writing(NamedTuple):
    futures: list[Future[list[Outcome]]]
    load: int


def write_all(stream: Iterable[Orders], folder: OutputFolder, workers: Workers) -> Iterator[Outcome]:
    def start(orders: Orders) -> _Writing:
        wait_for(orders.found, next((order.layers for order in orders.each if order.layers), None))  # all in one block
        futures = [
            workers.submit(_write, folder.for_only([order.entry for order in some]), Orders(some, orders.found))
            for some in calls_for(orders.each, workers)
        ]
        return _Writing(futures, load_of(orders.each, len(futures)))

    for writing in workers.ahead(map(start, stream), lambda started: started.load):
        for future in writing.futures:
            yield from future.result()
