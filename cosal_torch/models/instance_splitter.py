"""Splitting a mask into objects. Each cell predicts its object's box, and cells that agree are one object."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.models.layers import channels_last

WEIGHTS_FILE = Path(__file__).with_name("instance_splitter.safetensors")
SIDE, STRIDE = 256, 4
"""The side of the images that it was trained on, and of a cell, in pixels."""

_WIDTHS = (32, 48, 80, 112)  # at strides of 4, 8, 16 and 32
_TYPICAL_REACH = 6.0  # cells


class CellBoxes(NamedTuple):
    boxes: Tensor
    """(T, h, w, 4) xyxy, in cells."""
    quality: Tensor
    """(T, h, w): the box's predicted IoU, as log odds."""


def box_areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)


def box_overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """IoU, broadcast."""
    shared = box_areas(
        torch.cat([boxes[..., :2].maximum(others[..., :2]), boxes[..., 2:].minimum(others[..., 2:])], -1)
    )
    return shared / (box_areas(boxes) + box_areas(others) - shared)


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.layers = _convolution(width, width, dilation=dilation)

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.layers(planes)


def _run_lengths(maps: Tensor) -> Tensor:
    """(T, h, w) -> (T, 4, h, w): how far the mask goes on to the left, up, to the right and down, on a log scale."""
    lengths = []
    for is_reversed in False, True:
        for axis in 2, 1:
            is_gap = (maps.flip(axis) if is_reversed else maps) < 0.5
            places = torch.ones_like(is_gap, dtype=torch.int32).cumsum(axis)
            runs = places - (places * is_gap).cummax(axis).values
            lengths.append(runs.flip(axis) if is_reversed else runs)
    return torch.stack(lengths, 1).log1p() / 2


class InstanceSplitter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        finest = _WIDTHS[0]
        self.stem = nn.Sequential(_convolution(4, 16, 2), _convolution(16, finest, 2))
        self.from_runs = nn.Conv2d(4, finest, 1)
        steps = list(pairwise(_WIDTHS))
        self.down = nn.ModuleList(nn.Sequential(_convolution(a, b, 2), _Residual(b), _Residual(b, 2)) for a, b in steps)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps)
        self.up = nn.ModuleList(_Residual(fine) for fine, _ in steps)
        self.output = nn.Sequential(_Residual(finest), nn.Conv2d(finest, 5, 1))

    def forward(self, images: Tensor, maps: Tensor) -> CellBoxes:
        """(T, 3, H, W) uint8 images and (T, H, W) maps in [0, 1]. The sides are multiples of `STRIDE`."""
        planes = channels_last(torch.cat([images / 64 - 2, 4 * maps[:, None] - 2], 1))
        levels = [self.stem(planes) + self.from_runs(_run_lengths(F.avg_pool2d(maps, STRIDE)))]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        state = levels.pop()
        for narrow, up, skip in reversed(list(zip(self.narrow, self.up, levels))):
            state = up(skip + F.interpolate(narrow(state), skip.shape[2:], mode="bilinear"))
        outputs = self.output(state).float().permute(0, 2, 3, 1)
        reaches = _TYPICAL_REACH * outputs[..., :4].clamp(-4, 4).exp()
        across, down = (torch.arange(count, device=maps.device) + 0.5 for count in state.shape[:1:-1])
        centres = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2)
        return CellBoxes(torch.cat([centres - reaches[..., :2], centres + reaches[..., 2:]], 3), outputs[..., 4])
