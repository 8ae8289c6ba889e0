"""Running a model over a loader."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cosal_torch.common_object import Fitted
from cosal_torch.data.batches import Batch, collate
from cosal_torch.data.samples import image_of, label_of
from cosal_torch.group import Group, least_images
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.methods.interface import Findings
from cosal_torch.methods.running import find_in_groups
from cosal_torch.module import CoSaliency, shrink_batch
from cosal_torch.registry import DEFAULT_METHOD, METHODS
from cosal_torch.result import Result
from cosal_torch.runtime.checks import check_group_size, check_images
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.streams import overlapped

Model = CoSaliency | Fitted


@in_float32
def predict_batch(model: Model, batch: Batch) -> Result:
    """One result for all the batch's images. Its groups run together, whatever their lengths."""
    if (size := batch.images.shape[-1]) != model.size:
        if size != METHODS[DEFAULT_METHOD].size or size < model.size:
            raise ValueError(f"the dataset's size is {size}; make it with size={model.size} for this model")
        batch = replace(batch, images=shrink_batch(batch.images, model.method)[1])  # one that was left at its default
    method, originals = model.method, batch.originals or [Original(size) for size in batch.sizes]
    if isinstance(model, Fitted):
        return Group(batch.images, originals).search(method, model.learnt_on(method.device), model.digest)
    for length in set(batch.lengths):
        check_group_size(length, least_images(method.name))
    if len(set(batch.lengths)) == 1:
        findings = Findings(*(field.flatten(0, 1) for field in model.find_shrunk(batch.stacked().to(method.device))))
    else:
        findings = find_in_groups(method, batch.images, batch.lengths, method.device)
    return Group(batch.images, originals, refiner=model.refiner).result(method, findings)


def _predict_by_label(model: CoSaliency, images: Tensor, labels: list[Any]) -> Result:
    """The images of a label are a group. One that is alone has no object, if the method needs a partner."""
    places = defaultdict(list)
    for place, label in enumerate(labels):
        places[label].append(place)
    groups = [members for members in places.values() if len(members) >= least_images(model.method.name)]
    if alone := len(places) - len(groups):
        warnings.warn(f"images alone with their label in a batch get no object: {alone}; use ClassPairs", stacklevel=2)
    images, shrunk = shrink_batch(images, model.method)
    order = torch.tensor([place for members in groups for place in members], dtype=torch.int64, device=shrunk.device)
    found = find_in_groups(model.method, shrunk[order], [len(members) for members in groups], shrunk.device)
    findings = Findings(
        *(field.new_zeros(len(images), *field.shape[1:]).index_copy_(0, order, field) for field in found)
    )
    originals = [Original.of(Pixels(image)) for image in images]
    return Group(shrunk, originals, refiner=model.refiner).result(model.method, findings)


@in_float32
def _predict_plain(model: Model, batch: Any) -> Result:
    """For what an ordinary loader yields."""
    images, labels = image_of(batch), label_of(batch)
    if not isinstance(images, Tensor):
        got = type(images).__name__
        raise TypeError(f"a batch must hold a tensor of images, got {got}; for files, use a cosal_torch.data dataset")
    if isinstance(model, Fitted):
        return model(images.flatten(0, 1) if images.ndim == 5 else images).flatten()
    if images.ndim == 5:
        return model(images).flatten()
    if isinstance(labels, Tensor) and labels.shape == images.shape:  # a dataset of pairs
        return model(torch.stack([images, labels], 1)).flatten()
    labels = labels.tolist() if isinstance(labels, Tensor) and labels.ndim == 1 else labels
    is_labelled = isinstance(labels, list | tuple) and len(labels) == len(images)
    check_images(images, "B")
    return _predict_by_label(model, images, list(labels) if is_labelled else [None] * len(images))


def predict(model: Model, loader: Iterable[Any]) -> Iterator[tuple[Any, Result]]:
    """Yield each batch with one result for all its images. Images that were left out are warned of.

    A `Batch` comes back on the model's device. An ordinary loader's batch comes back as it was: it holds groups as
    (B, N, 3, H, W), or (B, 3, H, W) images, of which those with the same label, or else all, are a group.
    """

    def move(batch: Any) -> Any:
        if isinstance(batch, list) and batch and isinstance(batch[0], Batch):
            batch = collate(batch)
        if not isinstance(batch, Batch):
            return batch
        if isinstance(model, CoSaliency) and least_images(model.method.name) > 1:
            batch = batch.without_lone_images()
        for failure in batch.failures:
            warnings.warn(f"left out {failure.member.path or failure.member}: {failure.cause}", stacklevel=2)
        return batch.to(model.method.device)

    def compute(batch: Any) -> tuple[Any, Result]:
        return batch, predict_batch(model, batch) if isinstance(batch, Batch) else _predict_plain(model, batch)

    return overlapped(loader, move, compute, model.method.device)
