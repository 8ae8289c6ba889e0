"""Running a model over a loader."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch

from cosal_torch.common_object import CommonObject
from cosal_torch.data.batches import Batch
from cosal_torch.module import CoSaliency
from cosal_torch.result import Result, Working


def on_device(loader: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """The loader's batches on `device`. On CUDA each is copied on a side stream, while earlier work still runs."""
    if device.type != "cuda":
        yield from loader
        return
    copying = torch.cuda.Stream(device)
    for batch in loader:
        with torch.cuda.stream(copying):
            moved = batch.to(device)
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        for tensor in moved.images, moved.masks:
            if tensor is not None:
                tensor.record_stream(computing)
        yield moved


def predict_batch(model: CoSaliency | CommonObject, batch: Batch) -> Result:
    """One result for all the batch's images. Its groups of equal length run together."""
    if batch.images.shape[-1] != model.size:
        raise ValueError(
            f"the dataset's size is {batch.images.shape[-1]}; make it with size={model.size} for this model"
        )
    if isinstance(model, CommonObject) or len(set(batch.lengths)) < 2:
        found = model(batch.images if isinstance(model, CommonObject) else batch.stacked())
        maps, presence = found.maps.flatten(0, -3), found.presence.flatten()
    else:
        groups, by_length = batch.images.split(batch.lengths), defaultdict(list)
        outputs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        for index, length in enumerate(batch.lengths):
            by_length[length].append(index)
        for indices in by_length.values():
            found = model(torch.stack([groups[index] for index in indices]))
            outputs.update(zip(indices, zip(found.maps, found.presence)))
        maps, presence = (torch.cat(field) for field in zip(*(outputs[index] for index in range(len(groups)))))
    paths = [member.path for member in batch.members]
    return Result(Working(batch.images, maps, model.method.finish), presence, batch.sizes, paths)


def predict(model: CoSaliency | CommonObject, loader: Iterable[Batch]) -> Iterator[tuple[Batch, Result]]:
    """Yield each batch, on the model's device, with its result. Images that were left out are warned of.

    The next batch is under way before one is yielded, so a GPU stays busy while the caller reads results.
    """
    ready = None
    for batch in on_device(loader, model.method.device):
        for failure in batch.failures:
            warnings.warn(f"left out {failure.member.path or failure.member}: {failure.cause}", stacklevel=2)
        started = batch, predict_batch(model, batch)
        if ready:
            yield ready
        ready = started
    if ready:
        yield ready
