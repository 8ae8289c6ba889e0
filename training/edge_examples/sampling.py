"""Random numbers, fields and places, drawn anew for each of a batch of (B, C, S, S) planes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resample

_OFF_CENTRE = 26  # pixels
_LEAST_EXPONENT = -25.0  # keeps products clear of subnormal numbers, which are slow


def uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """(B, channels, 1, 1)."""
    return like.new_empty(len(like), channels, 1, 1).uniform_(low, high)


def log_uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return uniform(like, math.log(low), math.log(high), channels).exp_()


def chance(like: Tensor, probability: float) -> Tensor:
    return uniform(like, 0, 1) < probability


def smooth_noise(like: Tensor, wavelength: int, channels: int = 1) -> Tensor:
    """A field of about unit variance, that changes over `wavelength` pixels."""
    side = like.shape[-1]
    cells = side // wavelength + 1
    return 1.5 * resample(like.new_empty(len(like), channels, cells, cells).normal_(), (side, side))


def bell(squares: Tensor) -> Tensor:
    """A Gaussian's height at these squared distances, in standard deviations."""
    return (-0.5 * squares).clamp_(min=_LEAST_EXPONENT).exp_()


def blurred(planes: Tensor, sigma: Tensor | float) -> Tensor:
    """By a Gaussian, whose `sigma` may be (B, 1, 1, 1)."""
    places = torch.arange(planes.shape[-1], device=planes.device)
    weights = bell(((places - places[:, None]) / sigma).square())
    weights = weights / weights.sum(-1, keepdim=True)
    return weights @ planes @ weights.mT


def coordinates(like: Tensor) -> tuple[Tensor, Tensor]:
    """The (S,) x and (S, 1) y of each pixel, from the middle."""
    x = torch.arange(like.shape[-1], device=like.device) - (like.shape[-1] - 1) / 2
    return x, x[:, None]


def off_centre(like: Tensor) -> tuple[Tensor, Tensor]:
    """`coordinates` from a random place near the middle, so that an outline through it may be anywhere in a tile."""
    x, y = (axis + uniform(like, -_OFF_CENTRE, _OFF_CENTRE) for axis in coordinates(like))
    return x, y


def rotated(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cosine, sine = angle.cos(), angle.sin()
    return x * cosine - y * sine, x * sine + y * cosine


def sampled(planes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """At (B, 1, h, w) `coordinates`. Beyond their borders the planes are mirrored."""
    grid = torch.stack(torch.broadcast_tensors(x, y), -1)[:, 0] * (2 / planes.shape[-1])
    return F.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)


def warped(planes: Tensor, distance: Tensor, wavelength: int) -> Tensor:
    """Moved by a smooth field, of about `distance` pixels."""
    (x, y), (across, down) = coordinates(planes), (distance * smooth_noise(planes, wavelength, 2)).split(1, 1)
    return sampled(planes, x + across, y + down)


def slopes(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Along x and along y."""
    padded = F.pad(planes, (1, 1, 1, 1), mode="replicate")
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def random_places(weights: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
    """The (B, 1, count, 1) `coordinates` of pixels that are drawn by (B, 1, S, S) weights."""
    side = weights.shape[-1]
    totals = weights.flatten(1).clamp(min=1e-9).cumsum(1)
    drawn = totals[:, -1:] * totals.new_empty(len(totals), count).uniform_()
    flat = torch.searchsorted(totals, drawn).clamp_(max=side**2 - 1)[:, None, :, None]
    return flat % side - (side - 1) / 2, flat // side - (side - 1) / 2


def outline_places(masks: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
    return random_places(torch.hypot(*slopes(masks)), count)
