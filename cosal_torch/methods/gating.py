"""Letting presence alone say whether an image's object is shown."""

import torch
from torch import Tensor

_ABSENT_BRIGHTNESS = 0.1  # below every method's threshold, so the mask is empty
_LEAST_PEAK, _HIGHEST_MEAN = 1.0, -3.0  # in log odds


def lift_faint_objects(logits: Tensor, area: Tensor) -> Tensor:
    """Raise each image's (T, R) log odds until its object shows. Where its background would too, spread them."""
    peak, mean = logits.amax(1, keepdim=True), (logits * area).sum(1, keepdim=True)
    lifted_peak = peak.clamp(min=_LEAST_PEAK)
    lifted_mean = mean + torch.minimum(lifted_peak - peak, (_HIGHEST_MEAN - mean).relu())
    return lifted_mean + (logits - mean) * ((lifted_peak - lifted_mean) / (peak - mean).clamp(min=1e-3))


def dim_strangers(values: Tensor, presence: Tensor) -> Tensor:
    """Darken the (T, R) values of the images whose (T,) presence is not above one half."""
    return values.where(presence[:, None] > 0.5, values * _ABSENT_BRIGHTNESS)
