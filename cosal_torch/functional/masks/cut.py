"""Cosegmentation by two graph cuts (Li and Ngan, section III-D)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import to_float, to_uint8
from cosal_torch.functional.masks.mixture import colour_log_likelihood
from cosal_torch.functional.matching.palettes import palettes, rgb_bins
from cosal_torch.runtime.precision import in_float32

SMOOTHNESS = 4.0
_COLOUR_WEIGHT = 0.7
_COLOUR_LIMIT = 6.0
_RARE_COLOUR = 3e-4


def contrast_weights(images: Tensor, smoothness: float = SMOOTHNESS) -> tuple[Tensor, Tensor]:
    """The cost of cutting between each pixel of (B, 3, H, W) and its right, and its lower, neighbour."""
    levels = to_uint8(images).float()
    across, down = levels.diff(dim=3).square_().sum(1), levels.diff(dim=2).square_().sum(1)
    edges = max(1, across.shape[1] * across.shape[2] + down.shape[1] * down.shape[2])
    scale = -1 / (2 * (across.sum((1, 2), keepdim=True) + down.sum((1, 2), keepdim=True)) / edges).clamp(min=1)
    across, down = ((squares * scale).clamp_(min=-30).exp_().mul_(smoothness) for squares in (across, down))
    return F.pad(across, (0, 1)), F.pad(down, (0, 0, 0, 1))


def graph_cut(gain: Tensor, right: Tensor, down: Tensor, iterations: int = 80) -> Tensor:
    """The (B, H, W) bool labels with the most `gain` on the object, less the weights of the edges they cut.

    The iteration count is fixed, so that nothing synchronises and no image depends on its batch.
    """
    return ops.relax_cut(gain, right, down, iterations, 0.1) > 0.5


def map_gain(maps: Tensor, threshold: float | Tensor = 0.5) -> Tensor:
    """A map as the data term: its log odds, zero at `threshold`, which is one for all or (B,)."""
    even = threshold.logit()[:, None, None] if isinstance(threshold, Tensor) else math.log(threshold / (1 - threshold))
    return to_float(maps).logit(0.005) - even


def colour_gain(images: Tensor, seeds: Tensor) -> Tensor:
    """The data term from colour mixtures of the object and of the background; zero where either is missing."""
    objects, background = colour_log_likelihood(to_uint8(images), torch.stack([seeds, ~seeds], 1)).unbind(1)
    both = seeds.any((1, 2), keepdim=True) & ~seeds.all((1, 2), keepdim=True)
    return (objects - background).clamp_(-_COLOUR_LIMIT, _COLOUR_LIMIT) * (_COLOUR_WEIGHT * both)


def palette_gain(images: Tensor, seeds: Tensor) -> Tensor:
    """`colour_gain` from histograms, which is several times cheaper, and as good where the seeds are nearly right."""
    bins = rgb_bins(to_uint8(images))
    sides = palettes(bins, torch.stack([seeds, ~seeds], 1).flatten(2))
    objects, background = (sides + _RARE_COLOUR).log().unbind(1)
    odds = (objects - background).clamp_(-_COLOUR_LIMIT, _COLOUR_LIMIT) * sides.any(2).all(1, keepdim=True)
    return (odds * _COLOUR_WEIGHT).gather(1, bins).view(seeds.shape)


@in_float32
def cosegment(images: Tensor, maps: Tensor, threshold: float | Tensor = 0.5, smoothness: float = SMOOTHNESS) -> Tensor:
    """(B, 3, H, W) images and (B, H, W) maps -> (B, H, W) bool masks. `threshold` is the level of even odds."""
    right, down = contrast_weights(images, smoothness)
    gain = map_gain(maps, threshold)
    seeds = graph_cut(gain, right, down)
    return graph_cut(gain + colour_gain(images, seeds), right, down, 40)  # its stronger data term settles sooner
