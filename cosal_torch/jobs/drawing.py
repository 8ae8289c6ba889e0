"""Drawing full-size layers on a GPU, a tray of images at a time.

Workers decode the photos into shared memory. The device draws together those of one size, and sends the layers back
the same way. What it cannot draw, for a bad file or a lack of memory, is left to the workers who write.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain, groupby
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.finishing.layers import Sketches, Stencils, draw_each_size, need_photos
from cosal_torch.io.images import Pixels, Size
from cosal_torch.jobs.reading import IMAGE_ERRORS
from cosal_torch.jobs.workers import Workers
from cosal_torch.jobs.writing import Order, Orders, calls_for, load_of
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.writing import layers_for, needs_pixels
from cosal_torch.runtime.chunks import spans
from cosal_torch.runtime.constants import upload
from cosal_torch.runtime.shared_memory import SharedMemory, SharedTensor, blank
from cosal_torch.runtime.trees import rows_of

_TRAY_PIXELS = 62_000_000  # five phone photos, or 200 of 640x480


class _Tray(NamedTuple):
    """Orders that are sorted by size, while their photos are being decoded."""

    orders: Orders
    stencils: Stencils | None
    """With a row for each order. None if there was no memory for them."""
    photos: Sequence[SharedTensor] = ()
    """A stack for each size, if the layers need them."""
    decoding: Sequence[Future[list[str]]] = ()


def _shape(order: Order) -> tuple[int, ...]:
    return order.original.channels, *order.original.size


def _of_each_size(orders: Iterable[Order]) -> list[list[Order]]:
    return [list(alike) for _, alike in groupby(orders, _shape)]


def _decode_whole(orders: Sequence[Order]) -> list[str]:
    """-> the names of the images that failed. They are read again when they are written, which then says why."""
    failed = []
    for order in orders:
        assert order.photo is not None
        try:
            order.photo.open().copy_(order.original.read().channels)
        except IMAGE_ERRORS:
            failed.append(order.entry.name)
    return failed


class Drawer:
    def __init__(self, folder: OutputFolder, workers: Workers, memory: SharedMemory) -> None:
        self._folder, self._workers, self._memory = folder, workers, memory
        self._layers = layers_for(folder.kinds)

    def draw_all(self, batches: Iterable[tuple[Orders, Sketches]]) -> Iterator[Orders]:
        """Each batch comes with its sketches on the device, and leaves in trays whose orders have their layers."""
        if not self._layers:
            return (orders for orders, _ in batches)
        trays = chain.from_iterable(self._start_decoding(*batch) for batch in batches)
        decoded = self._workers.ahead(trays, lambda tray: load_of(tray.orders.each, len(tray.decoding)))
        return self._workers.one_ahead(map(self._start_drawing, decoded))

    def _stencils(self, sketches: Sketches, orders: Sequence[Order]) -> Stencils:
        in_order = rows_of(sketches, upload([order.row for order in orders], sketches.maps))
        return Stencils.of(in_order, self._layers, [order.original.profile for order in orders])

    def _draw(self, stacks: Sequence[tuple[Stencils, Size, Pixels | None]]) -> list[dict[str, Tensor]]:
        return draw_each_size(self._layers, stacks)

    def _start_decoding(self, batch: Orders, sketches: Sketches) -> Iterator[_Tray]:
        ordered, stencils = sorted(batch.each, key=_shape), None
        with suppress(torch.OutOfMemoryError):
            stencils = self._stencils(sketches, ordered)
        for span in spans([order.pixels for order in ordered], _TRAY_PIXELS):
            orders = ordered[span]
            if stencils is None or not need_photos(self._layers, sketches.follows_edges):
                yield _Tray(Orders(orders, batch.found), rows_of(stencils, span))
                continue
            sized = _of_each_size(orders)
            photos = self._memory.allocate([blank((len(some), *_shape(some[0])), channels_last=True) for some in sized])
            orders = [
                order._replace(photo=stack.row(row))
                for some, stack in zip(sized, photos)
                for row, order in enumerate(some)
            ]
            decoding = [self._workers.submit(_decode_whole, some) for some in calls_for(orders, self._workers)]
            yield _Tray(Orders(orders, batch.found), rows_of(stencils, span), photos, decoding)

    def _start_drawing(self, tray: _Tray) -> Orders:
        failed = {name for future in tray.decoding for name in future.result()}
        sized, drawn = _of_each_size(tray.orders.each), None
        with suppress(torch.OutOfMemoryError):
            drawn = tray.stencils and self._memory.download(self._draw(list(self._stacks(tray, sized))))

        orders = []
        for place, some in enumerate(sized):
            for row, order in enumerate(some):
                if order.entry.name in failed:
                    order = order._replace(photo=None)
                elif drawn:
                    is_photo_needed = needs_pixels(self._folder, order.entry, order.original)
                    layers = {name: stack.row(row) for name, stack in drawn[place].items()}
                    order = order._replace(layers=layers, photo=order.photo if is_photo_needed else None)
                orders.append(order)
        return Orders(orders, tray.orders.found)

    def _stacks(self, tray: _Tray, sized: list[list[Order]]) -> Iterator[tuple[Stencils, Size, Pixels | None]]:
        assert tray.stencils is not None
        start, photos = 0, self._memory.upload(tray.photos) or [None] * len(sized)
        for some, stack in zip(sized, photos):
            stencils = rows_of(tray.stencils, slice(start, start + len(some)))
            yield stencils, some[0].original.size, None if stack is None else Pixels(stack)
            start += len(some)
