"""Scoring saved maps against true masks."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.io.folders import counterparts, image_folders
from cosal_torch.io.images import read_pixels
from cosal_torch.io.labels import has_class_palette, read_mask
from cosal_torch.io.opening import opened
from cosal_torch.metrics import Scores, mean_scores, score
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


def score_files(predictions: Path, masks: Path) -> tuple[int, Scores]:
    """Two folders of the same shape, or two files. -> how many pairs there are, and their mean scores."""
    pairs = _pair_files(predictions, masks)
    return len(pairs), mean_scores(map_in_threads(_score_pair, pairs, own_cores()))
