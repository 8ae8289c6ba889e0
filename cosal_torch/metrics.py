"""Scores of saliency maps against masks, by the definitions that PySODMetrics uses.

Maps are scored at 8 bits, as they would be saved. Every measure then follows from one histogram per image.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.runtime.checks import check_maps
from cosal_torch.runtime.constants import constant

_BETA_SQUARED = 0.3
_EPSILON = torch.finfo(torch.float64).eps


class Scores(NamedTuple):
    """Float64 scores per image: (B,), or (B, 256) for curves, whose entry t keeps the levels from t upward."""

    precision: Tensor
    recall: Tensor
    adaptive_f: Tensor
    adaptive_e: Tensor
    mae: Tensor
    s_measure: Tensor
    iou: Tensor
    precision_curve: Tensor
    recall_curve: Tensor
    f_curve: Tensor
    e_curve: Tensor


def _level_values() -> Tensor:
    """Made on the host: CUDA divides by multiplying with the reciprocal, whose last bit moves levels between bins."""
    return torch.arange(256, dtype=torch.float64) / 255


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator > 0, numerator / denominator, 0)


def _count_levels(levels: Tensor, masks: Tensor) -> Tensor:
    """-> (B, 4, 2, 256) pixels by quadrant around the mask's centroid, by background or object, and by level."""
    filled, beyond = masks.view(torch.uint8).clamp(max=1), []  # Pillow's bools hold 255
    for profile in filled.sum(2, dtype=torch.int32), filled.sum(1, dtype=torch.int32):
        position = torch.arange(profile.shape[1], device=masks.device)
        centroid = _ratio((profile * position).sum(1).double(), profile.sum(1)).round()
        beyond.append((position > centroid[:, None]).int())
    first_bin = torch.arange(len(masks), device=masks.device, dtype=torch.int32)[:, None] * 2048
    bins = ((first_bin + beyond[0] * 1024)[:, :, None] + beyond[1][:, None] * 512).add_(filled, alpha=256).add_(levels)
    return bins.flatten().bincount(minlength=len(masks) * 2048).view(-1, 4, 2, 256)


def _moments(counts: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and sample variance of `values` that occur `counts` times, along the last axis."""
    total = counts.sum(-1, keepdim=True)
    mean = (_ratio(counts, total) * values).sum(-1, keepdim=True)
    return mean[..., 0], _ratio((counts * (values - mean).square()).sum(-1), total[..., 0] - 1)


def _s_measure(counts: Tensor, values: Tensor) -> Tensor:
    """Fan et al., ICCV 2017."""
    by_label = counts.sum(1)
    share = by_label.sum(2) / by_label.sum((1, 2))[:, None]
    agreement, variance = _moments(by_label, torch.stack([1 - values, values], 1))
    objects = (share * 2 * agreement / (agreement.square() + 1 + variance.sqrt())).sum(1)

    area = counts.sum((2, 3))
    map_mean, map_variance = _moments(counts.sum(2), values[:, None])
    mask_mean, mask_variance = _moments(counts.sum(3), torch.arange(2, device=counts.device))
    covariance = _ratio((counts[:, :, 1] * (values[:, None] - map_mean[..., None])).sum(2), area - 1)
    above = 4 * map_mean * mask_mean * covariance * (mask_variance > 0)
    below = (map_mean.square() + mask_mean.square()) * (map_variance + mask_variance)
    similarity = torch.where(below > 0, above / (below + _EPSILON), 1)
    regions = (similarity * area).sum(1) / area.sum(1)
    return torch.where((share > 0).all(1), ((objects + regions) / 2).relu(), (share * agreement).sum(1))


def _e_measure(hits: Tensor, kept: Tensor, objects: Tensor, pixels: int) -> Tensor:
    """Fan et al., IJCAI 2018."""
    total = torch.zeros_like(hits)
    outcomes = (1, 1, hits), (1, 0, kept - hits), (0, 1, objects - hits), (0, 0, pixels - kept - objects + hits)
    for predicted, true, count in outcomes:
        a, b = predicted - kept / pixels, true - objects / pixels
        total += count * (2 * a * b / (a * a + b * b + _EPSILON) + 1).square() / 4
    total = torch.where(objects == 0, pixels - kept, torch.where(objects == pixels, kept, total))
    return total / max(pixels - 1, 1)


def score(maps: Tensor, masks: Tensor) -> Scores:
    """Score (B, H, W) maps, uint8 or floats in [0, 1], against (B, H, W) bool masks.

    Each map is stretched first. Precision, recall and the adaptive scores threshold it at twice its mean, and
    IoU at one half.
    """
    check_maps(maps)
    if masks.dtype != torch.bool or masks.shape != maps.shape:
        raise ValueError(f"masks must be bool of shape {tuple(maps.shape)}, got {masks.dtype} {tuple(masks.shape)}")
    levels, pixels = to_uint8(maps), maps.shape[1] * maps.shape[2]
    counts = _count_levels(levels, masks).double()
    by_label = counts.sum(1)

    table = constant(_level_values, maps)
    low, high = table[levels.amin((1, 2)).long(), None], table[levels.amax((1, 2)).long(), None]
    values = torch.where(high > low, (table - low) / (high - low), table).clamp(0, 1)
    adaptive = (2 * (by_label.sum(1) * values).sum(1, keepdim=True) / counts.sum((1, 2, 3))[:, None]).clamp(max=1)

    # Columns 0 to 255 are the curve's thresholds, then come the adaptive one and one half.
    curve = (values * 255).floor()[:, :, None] >= torch.arange(256, device=maps.device)
    passed = by_label @ torch.cat([curve, (values >= adaptive)[..., None], (values > 0.5)[..., None]], 2).double()
    hits, kept, objects = passed[:, 1], passed.sum(1), by_label[:, 1].sum(1, keepdim=True)
    precision, recall = _ratio(hits, kept), _ratio(hits, objects)
    f = _ratio((1 + _BETA_SQUARED) * hits, _BETA_SQUARED * objects + kept)
    e = _e_measure(hits, kept, objects, pixels)
    return Scores(
        precision=precision[:, 256],
        recall=recall[:, 256],
        adaptive_f=f[:, 256],
        adaptive_e=e[:, 256],
        mae=(by_label[:, 0] * values + by_label[:, 1] * (1 - values)).sum(1) / pixels,
        s_measure=_s_measure(counts, values),
        iou=_ratio(hits, kept + objects - hits)[:, 257],
        precision_curve=precision[:, :256],
        recall_curve=recall[:, :256],
        f_curve=f[:, :256],
        e_curve=e[:, :256],
    )


def mean_scores(batches: Iterable[Scores]) -> Scores:
    """The mean over all images, as a batch of one. Memory does not grow with their number."""
    totals: list[Tensor] = []
    count = 0
    for batch in batches:
        sums = [field.sum(0, keepdim=True) for field in batch]
        totals = [old + new for old, new in zip(totals, sums)] or sums
        count += len(batch.mae)
    if not count:
        raise ValueError("there are no scores to average")
    return Scores(*(total / count for total in totals))


def summarise(scores: Scores) -> dict[str, float]:
    """The figures of a data set. Max and mean F and E are those of the mean curve."""
    mean = mean_scores([scores])
    figures = {"max_f": mean.f_curve.max(), "mean_f": mean.f_curve.mean()}
    figures |= {"max_e": mean.e_curve.max(), "mean_e": mean.e_curve.mean()}
    figures |= {name: field for name, field in mean._asdict().items() if field.ndim == 1}
    return {name: figure.item() for name, figure in figures.items()}
