"""Making true masks rough, in the ways that each network will meet."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resample
from training.edge_examples.sampling import (
    bell,
    blurred,
    chance,
    coordinates,
    log_uniform,
    random_places,
    sampled,
    slopes,
    smooth_noise,
    uniform,
    warped,
)

_DECODER_STRIDE = 4
_EXACT_SHARE = 0.08
_SUREST = 9.0  # log odds


def _mistaken(logits: Tensor, images: Tensor, seed_x: Tensor, seed_y: Tensor, probability: float) -> Tensor:
    """Doubt, or a wrong answer, on a patch of one colour: a missed paw or label, or a shadow that was taken."""
    x, y = coordinates(logits)
    distances = ((x - seed_x).square() + (y - seed_y).square()) / log_uniform(logits, 1.5, 7).square()
    unlike = (images - sampled(images, seed_x, seed_y)).square().sum(1, keepdim=True) / uniform(logits, 0.1, 0.5) ** 2
    strength = (1.6 * bell(distances + unlike)).clamp_(max=1) * chance(logits, probability)
    truth = sampled(logits, seed_x, seed_y).sign()
    return logits.lerp(truth * uniform(logits, -2.5, 2.5), strength * (logits * truth > 0))


def like_a_decoder(silhouettes: Tensor, images: Tensor) -> Tensor:
    """Probabilities that were drawn on a coarse grid and enlarged. The larger their errors, the softer they are."""
    masks, colours = (F.avg_pool2d(planes, _DECODER_STRIDE) for planes in (silhouettes, images))
    cells = log_uniform(masks, 0.25, 1.5)  # the scale of the errors
    moved = warped(masks, cells * uniform(masks, 0.1, 0.5), wavelength=6)
    smooth = blurred(moved, cells).lerp(moved, uniform(masks, 0, 0.6))
    level = 0.48 + 0.07 * smooth_noise(masks, 8) + 0.05 * smooth_noise(masks, 2) + uniform(masks, -0.12, 0.1)
    logits = (smooth - level.clamp(0.12, 0.85)) * log_uniform(masks, 4, 20)
    logits = (logits + 4 * (2 * smooth - 1) ** 5).clamp_(-_SUREST, _SUREST)  # even a shy map is sure further off
    logits = _mistaken(logits, colours, *random_places(blurred(torch.hypot(*slopes(masks)), 2.0)), probability=0.6)
    logits = _mistaken(logits, colours, *random_places(masks + 0.3), probability=0.3)
    logits = resample(logits, silhouettes.shape[2:])
    rough = logits.sigmoid().where(chance(masks, 0.9), (logits > 0).float())
    return rough.where(~chance(masks, _EXACT_SHARE), (silhouettes > 0.5).float())


def like_an_enlargement(alpha: Tensor) -> Tensor:
    """As from a level up to three times smaller, whose outline was off by up to about its own pixel."""
    scale = uniform(alpha, 1, 3.2)
    bumpy = warped(alpha, scale * uniform(alpha, -0.3, 0.5).relu_(), wavelength=7)
    rough = blurred(warped(bumpy, scale * uniform(alpha, 0, 0.7), wavelength=20), 0.5 * scale)
    steepness = log_uniform(alpha, 0.7, 2.5).clamp_(min=1)
    return torch.clamp(0.5 + (rough - 0.5) * steepness + (steepness - 1) * uniform(alpha, -0.3, 0.4), 0, 1)
