"""Splitting a full-size mask into objects."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cosal_torch.functional.masks.morphology import dilate
from cosal_torch.ops.runs import Runs

_EDGE_SHIFT = 2  # working pixels by which a full-size outline can lie outside the working one
_SIZE_POWER = 0.25  # of an object's area against the largest's, in its score: crumbs are less often whole objects


class Instances(NamedTuple):
    """The objects in one image, best first. They are kept as runs, since a mask for each would be large."""

    runs: Runs
    numbers: np.ndarray
    """For each run, its object, counted from one. The background's is zero."""
    scores: np.ndarray

    def boxes(self) -> np.ndarray:
        """(K, 4) xyxy of each object's outermost pixels."""
        y, x = np.divmod(self.runs.starts, self.runs.shape[2])
        corners = np.stack([x, y, -(x + self.runs.lengths - 1), -y], 1)
        least = np.full((len(self.scores) + 1, 4), np.iinfo(np.int64).max)
        np.minimum.at(least, self.numbers, corners)
        return np.abs(least[1:])

    def mask(self, number: int) -> Tensor:
        return self.runs.paint(self.numbers == number)[0]

    def as_detections(self, device: torch.device) -> dict[str, Tensor]:
        masks = torch.empty(len(self.scores), *self.runs.shape, dtype=torch.bool)
        for index, mask in enumerate(masks):
            mask[0] = self.mask(index + 1)
        detections = {
            "masks": masks,
            "boxes": torch.from_numpy(self.boxes()).float(),
            "scores": torch.from_numpy(self.scores).float(),
            "labels": torch.ones(len(masks), dtype=torch.int64),
        }
        return {name: tensor.to(device) for name, tensor in detections.items()}


def _instance_ids_at_full_size(instance_ids: Tensor, mask: Tensor) -> Tensor:
    for _ in range(_EDGE_SHIFT):
        instance_ids = torch.where(instance_ids > 0, instance_ids, dilate(instance_ids))
    rows, columns = ((2 * torch.arange(n, device=mask.device) + 1) * len(instance_ids) // (2 * n) for n in mask.shape)
    return instance_ids.clamp(min=1).index_select(1, columns).index_select(0, rows).mul_(mask.view(torch.uint8))


def find_instances(mask: Tensor, saliency: Tensor, presence: float, instance_ids: Tensor | None) -> Instances:
    """An (H, W) mask's 8-connected pieces, or with (s, s) `instance_ids`, its share of each of those.

    An object's score grows with its (S, S) working map, its size and the image's presence.
    """
    runs = Runs.of((mask if instance_ids is None else _instance_ids_at_full_size(instance_ids, mask))[None])
    names = runs.values if instance_ids is not None else (runs.first_runs(across_corners=True) + 1) * runs.values
    numbers = np.unique(np.pad(names, (0, 1)), return_inverse=True)[1][:-1]

    y, x = np.divmod(runs.starts + runs.lengths // 2, mask.shape[1])
    levels = saliency.cpu().numpy()[y * len(saliency) // mask.shape[0], x * len(saliency) // mask.shape[1]]
    areas, support = (np.bincount(numbers, runs.lengths * weight)[1:] for weight in (1, levels))
    scores = presence * support / areas * (areas / areas.max(initial=1)) ** _SIZE_POWER
    best_first = np.argsort(-scores, kind="stable")
    return Instances(runs, np.append(0, best_first.argsort() + 1)[numbers], scores[best_first])
