"""What is kept of each photo's result: a kilobyte or two, enough for its thumbnail and to tell that it has changed."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cosal_torch.finishing.classes import ClassMaps
from cosal_torch.finishing.layers import Shapes, Sketches
from cosal_torch.label.support import Support
from cosal_torch.result import Result

_SAME_MASK = 0.9  # IoU


def _unpacked(packed: bytes) -> np.ndarray:
    return np.frombuffer(bytearray(zlib.decompress(packed)), np.uint8)


class Finding(NamedTuple):
    support: Support
    confidence: float
    held: tuple[str, ...]
    """The classes that its mask has."""
    label_map: bytes
    """At the working size, and compressed: 0 for nothing, or else 1 + the class's place in the support's."""

    @staticmethod
    def each_of(result: Result, support: Support) -> Iterator["Finding"]:
        label_maps = result.shapes.masks.cpu().numpy().astype(np.uint8)
        if classes := result.working.classes:
            numbers = np.array([support.classes.index(label) + 1 for label in classes.labels], np.uint8)
            label_maps *= numbers[classes.places.cpu().numpy()]
        for label_map, confidence in zip(label_maps, result.confidence.tolist()):
            held = tuple(name for number, name in enumerate(support.classes, 1) if number in label_map)
            yield Finding(support, confidence, held, zlib.compress(label_map.tobytes(), 1))

    def differs_from(self, other: "Finding") -> bool:
        own, theirs = _unpacked(self.label_map), _unpacked(other.label_map)
        return bool(np.count_nonzero((own == theirs) & (own > 0)) < _SAME_MASK * np.count_nonzero(own | theirs))

    def sketch(self, image: Tensor, classes: tuple[str, ...]) -> Sketches:
        """On its (3, S, S) working image, with the names that the group's classes now have."""
        label_map = torch.from_numpy(_unpacked(self.label_map)).view(1, *image.shape[1:]).clamp_(max=len(classes))
        masks, presence = label_map > 0, torch.ones(1, len(classes))
        places = ClassMaps(label_map.clamp(min=1) - 1, presence, classes) if len(classes) > 1 else None
        return Sketches(image[None], masks.float(), torch.ones(1), Shapes(masks, image[None]), classes=places)


def blank_sketch(image: Tensor) -> Sketches:
    """For a (3, S, S) working image in which nothing has been sought."""
    masks = torch.zeros(1, *image.shape[1:], dtype=torch.bool)
    return Sketches(image[None], masks.float(), torch.zeros(1), Shapes(masks, image[None]))
