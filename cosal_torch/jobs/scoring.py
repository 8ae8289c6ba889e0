"""Scoring saved maps against true masks."""

from collections.abc import Iterable, Iterator
from itertools import groupby, repeat
from pathlib import Path
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.io.folders import counterparts, image_folders
from cosal_torch.io.images import read_pixels
from cosal_torch.io.labels import has_class_palette, read_mask
from cosal_torch.io.opening import opened
from cosal_torch.metrics import Scores, mean_scores, score, summarise
from cosal_torch.runtime.threads import map_in_threads, own_cores


def _pair_files(predictions: Path, masks: Path) -> list[tuple[Path, Path]]:
    for path in predictions, masks:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
    if masks.is_file():
        return [(predictions, masks)]
    pairs = [
        (prediction, masks / folder / name)
        for folder, names in image_folders(masks)
        for name, prediction in zip(names, counterparts(names, predictions / folder))
    ]
    if not pairs:
        raise ValueError(f"there are no masks in {masks}")
    if missing := [str(prediction) for prediction, _ in pairs if not prediction.exists()]:
        named = ", ".join(missing[:5]) + ", ..." * (len(missing) > 5)
        raise FileNotFoundError(f"{len(missing)} of {len(pairs)} masks have no prediction: {named}")
    return pairs


def _read_map(path: Path) -> Tensor:
    """(H, W) float levels."""
    with opened(path) as image:
        if has_class_palette(image):
            return read_mask(image) * 255.0
        pixels = read_pixels(image)
    levels = pixels.colours.float().mean(0)
    return levels if pixels.alpha is None else levels * pixels.alpha[0] / 255


def _score_pair(pair: tuple[Path, Path]) -> Scores:
    levels, mask = _read_map(pair[0]), read_mask(pair[1])
    return score(round_to_uint8(F.interpolate(levels[None, None], mask.shape, mode="bilinear")[0]), mask[None])


class Evaluation(NamedTuple):
    overall: Scores
    """The mean over all images."""
    groups: list[dict[str, Any]]
    """Each folder's name, number of images and figures, the lowest IoU first."""
    images: list[dict[str, Any]]
    """Likewise each mask's path and figures."""


def _worst_first(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: row["iou"])


def score_files(predictions: Path, masks: Path) -> Evaluation:
    """Two folders of the same shape, or two files. Curves are kept for no more than one image at a time."""
    pairs, groups, images = _pair_files(predictions, masks), [], []
    names = (mask.relative_to(masks if masks.is_dir() else masks.parent) for _, mask in pairs)

    def noting(scored: Iterable[tuple[Path, Scores]]) -> Iterator[Scores]:
        for name, scores in scored:
            images.append({"file": name.as_posix(), **summarise(scores)})
            yield scores

    def by_group() -> Iterator[Scores]:
        for folder, scored in groupby(
            zip(names, map_in_threads(_score_pair, pairs, own_cores())), lambda one: one[0].parent
        ):
            before = len(images)
            mean = mean_scores(noting(scored))
            groups.append({"group": folder.as_posix(), "images": len(images) - before, **summarise(mean)})
            yield from repeat(mean, len(images) - before)

    return Evaluation(mean_scores(by_group()), _worst_first(groups), _worst_first(images))
