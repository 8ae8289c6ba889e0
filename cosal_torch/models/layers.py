"""Small things that the networks share. Tokens are (T, P, C): the P patches of a square grid, row by row."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def to_planes(tokens: Tensor) -> Tensor:
    """(T, P, C) -> (T, C, g, g), with no copy."""
    return tokens.unflatten(1, (math.isqrt(tokens.shape[1]), -1)).permute(0, 3, 1, 2)


def to_tokens(planes: Tensor) -> Tensor:
    return planes.permute(0, 2, 3, 1).flatten(1, 2)


def enlarged(planes: Tensor, side: int) -> Tensor:
    return F.interpolate(planes, (side, side), mode="bilinear")


def channels_last(planes: Tensor) -> Tensor:
    return planes.contiguous(memory_format=torch.channels_last)


def unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors.float(), dim=-1, eps=1e-6)


def summing_to_one(weights: Tensor) -> Tensor:
    """Along the last axis. Weights that are all zero stay so."""
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-20)


def to_peak(values: Tensor, least_peak: float = 0.05) -> Tensor:
    """Scale along the second axis so that the greatest is one, unless all are next to nothing."""
    return values / values.amax(1, keepdim=True).clamp(min=least_peak)


def perceptron(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


class Depthwise(nn.Conv2d):
    """Kept from cuDNN, which takes a quarter of a second to prepare each such layer for each new size of batch."""

    def forward(self, planes: Tensor) -> Tensor:
        if not planes.is_cuda or torch.compiler.is_compiling():
            return super().forward(planes)
        geometry = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}
        switches = dict.fromkeys(["transposed", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"], False)
        options: dict[str, Any] = geometry | switches
        return channels_last(torch._convolution(planes, self.weight, self.bias, output_padding=(0, 0), **options))


class CueReader(nn.Module):
    """A linear layer over named families of cues, each (..., its width). A family that is not given counts as zero."""

    def __init__(self, widths: Mapping[str, int], outputs: int) -> None:
        super().__init__()
        spread = sum(widths.values()) ** -0.5
        self.weights = nn.ParameterDict(
            [(name, nn.Parameter(spread * torch.randn(outputs, width))) for name, width in widths.items()]
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, cues: Mapping[str, Tensor]) -> Tensor:
        weight = torch.cat([self.weights[name] for name in cues], 1)
        return F.linear(torch.cat([cue.float() for cue in cues.values()], -1), weight, self.bias)
