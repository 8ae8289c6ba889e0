"""Measuring the connected components of masks, however many there are."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import to_uint8


class Components(NamedTuple):
    """Those of (..., H, W) masks and of their backgrounds. Each pixel is given the measures of its own."""

    firsts: Tensor
    """(..., H * W): the first pixel of each pixel's component."""
    areas: Tensor
    """(..., H, W), in pixels."""

    @staticmethod
    def of(masks: Tensor) -> "Components":
        firsts = ops.label_pieces(masks.reshape(-1, *masks.shape[-2:])).long().view_as(masks).flatten(-2)
        return Components(firsts, _totals(torch.ones_like(masks, dtype=torch.int32), firsts))

    def means(self, values: Tensor) -> Tensor:
        """Of (..., H, W) values in [0, 1], or flags. They are summed as whole numbers, which repeats on CUDA."""
        return _totals(to_uint8(values.float()).long(), self.firsts) / 255 / self.areas


def _totals(values: Tensor, firsts: Tensor) -> Tensor:
    flat = values.flatten(-2)
    return torch.zeros_like(flat).scatter_add_(-1, firsts, flat).gather(-1, firsts).view_as(values)
