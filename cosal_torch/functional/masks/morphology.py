"""Growing and shrinking masks by whole pixels, in squares. Beyond the border, a mask is taken to go on as it ends."""

import torch
from torch import Tensor


def _spread(values: Tensor, axis: int, shift: int) -> Tensor:
    shift = min(shift, values.shape[axis])
    length = values.shape[axis] - shift
    spread = values.clone()
    spread.narrow(axis, shift, length).clamp_(min=values.narrow(axis, 0, length))
    spread.narrow(axis, 0, length).clamp_(min=values.narrow(axis, shift, length))
    return spread


def dilate(masks: Tensor, steps: int = 1) -> Tensor:
    """(..., H, W) bool, or numbers, of which each neighbourhood's greatest is taken."""
    values = masks.view(torch.uint8) if masks.dtype == torch.bool else masks
    reached = 0
    while reached < steps:
        shift = min(reached + 1, steps - reached)  # what has been spread so far fills the gap
        values, reached = _spread(_spread(values, -1, shift), -2, shift), reached + shift
    return values.view(masks.dtype)


def erode(masks: Tensor, steps: int = 1) -> Tensor:
    """(..., H, W) bool."""
    return ~dilate(~masks, steps)
