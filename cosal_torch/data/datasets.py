"""Datasets whose items are groups, decoded and shrunk to the working size."""

import os
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from cosal_torch.data.batches import Batch, Failure, Member
from cosal_torch.data.samples import image_of, labels_of
from cosal_torch.functional.image.filters import resize
from cosal_torch.io.folders import counterparts, image_folders
from cosal_torch.io.images import Source
from cosal_torch.io.labels import read_mask
from cosal_torch.io.opening import UnreadableImageError, as_encoded
from cosal_torch.io.originals import Original, read_shrunk
from cosal_torch.registry import DEFAULT_METHOD, METHODS
from cosal_torch.runtime.checks import MAX_GROUP_SIZE, check_number, group_size_fault
from cosal_torch.runtime.chunks import OUT_OF_MEMORY, is_out_of_memory
from cosal_torch.runtime.threads import map_in_threads, own_cores

_Folder = str | os.PathLike[str]
_DEFAULT = METHODS[DEFAULT_METHOD]
_FEW_IMAGES = 8  # for which threads would cost more than they save


class _Loaded(NamedTuple):
    member: Member
    image: Tensor
    original: Original
    mask: Tensor | None


def _with_files_read(groups: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
    """File objects become their bytes, since workers can neither pickle one nor share its position."""

    def held(group: Sequence[Any]) -> Sequence[Any]:
        has_files = isinstance(group, list | tuple) and any(hasattr(image, "read") for image in group)
        return [as_encoded(image) if hasattr(image, "read") else image for image in group] if has_files else group

    return list(map(held, groups)) if isinstance(groups, list | tuple) else groups


class GroupList(Dataset[Batch]):
    """Groups, or pairs, given as lists of images of any kind, with optional masks in like lists.

    A file that cannot be read, and a group of fewer than `least_images`, go into the item's `failures`.
    That and `size` are those of the model to be fed, and by default those of the default method.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[Any]],
        masks: Sequence[Sequence[Any]] | None = None,
        *,
        size: int = _DEFAULT.size,
        least_images: int = _DEFAULT.least_images,
    ) -> None:
        check_number("size", size, 1, whole=True)
        check_number("least_images", least_images, 1, 2, whole=True)
        if any(isinstance(group, str | os.PathLike | bytes) for group in groups):
            raise TypeError("groups must be lists of images, not single paths")
        self.groups, self.masks, self.size = _with_files_read(groups), masks and _with_files_read(masks), size
        self.lengths, self.least_images = [len(group) for group in groups], least_images
        if masks is not None and [len(group) for group in masks] != self.lengths:
            raise ValueError("masks must hold one mask for each image of each group")

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> Batch:
        members = [Member(index, place, self._path(entry)) for place, entry in enumerate(self.groups[index])]
        if len(members) > MAX_GROUP_SIZE:
            return self._pack([], [Failure(member, group_size_fault(len(members))) for member in members])
        threads = own_cores() if len(members) > _FEW_IMAGES and own_cores() > 1 else 0
        outcomes = list(map_in_threads(self._load, members, threads))
        loaded = [outcome for outcome in outcomes if isinstance(outcome, _Loaded)]
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        if len(loaded) < self.least_images:
            return self._pack([], failures + [Failure(one.member, group_size_fault(1), alone=True) for one in loaded])
        return self._pack(loaded, failures)

    def _path(self, entry: Any) -> str | None:
        return os.fspath(entry) if isinstance(entry, str | os.PathLike) else None

    def _source(self, entry: Any) -> Source:
        return entry

    def _load(self, member: Member) -> _Loaded | Failure:
        subject = ""
        try:
            image, original = read_shrunk(self._source(self.groups[member.group][member.place]), self.size)
            original = original if isinstance(original.source, str | bytes) else Original(original.size)
            if self.masks is None:
                return _Loaded(member, image, original, None)
            subject = "its mask: "
            mask = read_mask(self.masks[member.group][member.place])[None, None].float()
            return _Loaded(member, image, original, resize(mask, (self.size, self.size))[0, 0] > 0.5)
        except UnreadableImageError as error:
            return Failure(member, subject + error.cause, is_damaged=True)
        except OSError as error:
            return Failure(member, subject + (error.strerror or str(error)))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return Failure(member, OUT_OF_MEMORY)

    def _pack(self, loaded: list[_Loaded], failures: list[Failure]) -> Batch:
        images = torch.empty(0, 3, self.size, self.size, dtype=torch.uint8)
        images = torch.stack([one.image for one in loaded]) if loaded else images
        masks = [one.mask for one in loaded if one.mask is not None]
        return Batch(
            images,
            None if self.masks is None else torch.stack(masks) if masks else images[:, 0].bool(),
            [len(loaded)] if loaded else [],
            [one.member for one in loaded],
            [one.original.size for one in loaded],
            failures,
            [one.original for one in loaded],
        )


def _folders_with_images(root: _Folder, masks: _Folder | None = None) -> list[tuple[Path, list[str]]]:
    skipped = None if masks is None else Path(masks).resolve()
    if folders := list(image_folders(Path(root), lambda folder: folder == skipped)):
        return folders
    raise ValueError(f"there are no images under {os.fspath(root)}")


class SingleImages(GroupList):
    """Each image of a list, or from a folder down, by itself: what a `CommonObject` takes."""

    def __init__(self, images: _Folder | Sequence[Source], *, size: int = _DEFAULT.size) -> None:
        if isinstance(images, str | os.PathLike):
            images = [
                str(Path(images, folder, name)) for folder, names in _folders_with_images(images) for name in names
            ]
        super().__init__([[image] for image in images], size=size, least_images=1)


class GroupFolder(GroupList):
    """Each folder from `root` down that holds images is a group; `names` has their relative paths.

    `masks` is a tree of the same shape, in which a mask has its image's name with any extension.
    """

    def __init__(
        self,
        root: _Folder,
        masks: _Folder | None = None,
        *,
        size: int = _DEFAULT.size,
        least_images: int = _DEFAULT.least_images,
    ) -> None:
        folders = _folders_with_images(root, masks)
        if masks is not None and not os.path.isdir(masks):
            raise FileNotFoundError(f"there is no folder of masks at {os.fspath(masks)}")
        self.names = [folder.as_posix() for folder, _ in folders]
        groups = [[str(Path(root, folder, name)) for name in names] for folder, names in folders]
        paired = None if masks is None else [counterparts(names, Path(masks, folder)) for folder, names in folders]
        super().__init__(groups, paired, size=size, least_images=least_images)


class ClassPairs(GroupList):
    """Pairs each image of a labelled dataset with another of its class; `groups` has the pairs of indices.

    Args:
        dataset: yields images, tuples that start with one, or dicts, as Hugging Face datasets do. From an
            `ImageFolder` with no loader or transform of its own, the files are read directly, which is faster.
        labels: one per item. The default is `dataset.targets`, or else each item's second field or "label".
        masks: one per item.
        seed: decides the pairing. An image that is alone in its class is in no pair.
    """

    def __init__(
        self,
        dataset: Any,
        labels: Sequence[Hashable] | None = None,
        masks: Sequence[Source] | None = None,
        *,
        size: int = _DEFAULT.size,
        seed: int = 0,
    ) -> None:
        labels = labels_of(dataset) if labels is None else labels
        if len(labels) != len(dataset) or (masks is not None and len(masks) != len(dataset)):
            raise ValueError(f"there must be a label, and any mask, for each of the {len(dataset)} items")
        classes = defaultdict(list)
        for index, label in enumerate(labels):
            classes[label.item() if isinstance(label, Tensor) else label].append(index)
        generator = random.Random(seed)
        rings = [generator.sample(indices, len(indices)) for indices in classes.values() if len(indices) > 1]
        pairs = sorted(pair for ring in rings for pair in zip(ring, ring[1:] + ring[:1]))
        self.dataset = dataset
        loader = getattr(getattr(dataset, "loader", None), "__module__", None)
        self._has_files = loader == "torchvision.datasets.folder" and dataset.transform is None
        super().__init__(pairs, None if masks is None else [(masks[a], masks[b]) for a, b in pairs], size=size)

    def _path(self, entry: int) -> str | None:
        return super()._path(self.dataset.samples[entry][0]) if self._has_files else None

    def _source(self, entry: int) -> Source:
        return self._path(entry) or image_of(self.dataset[entry])
