"""Two small U-Nets that redraw a rough mask's edge from the photo. `edge_refiner.md` is their card."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.functional.image.filters import gaussian_blur, resample
from cosal_torch.runtime.precision import in_float32

WEIGHTS_FILE = Path(__file__).with_name("edge_refiner.safetensors")
STRIDE = 16
"""The sides of every input are multiples of this."""

_CUES = 8
_SUBPIXELS = 4  # the U-Nets answer at half size, for four pixels at once
_COLOUR_CELL = 8  # pixels between the places where the local colours are worked out
_FAR_WEIGHT = 1e-3  # of the whole input's colours, which stand in where a side is out of reach
_NOISE = 0.02  # colours that differ by less say little
_CLEAR_CONTRAST = 0.1
_LEAST_DOUBT = 0.001  # of a rough mask, however sure it is
_OVERSHOOT = 0.04  # lets a sigmoid reach a true 0 and 1


class _ColourCues(NamedTuple):
    """How each pixel compares with the colours nearby, on either side of the rough outline."""

    planes: Tensor
    prior: Tensor
    """The rough mask's log odds."""
    projection: Tensor
    """Its place on the line from the background's colour, at -1, to the object's, at 1."""
    object_colour: Tensor


@in_float32
def _colour_cues(images: Tensor, rough: Tensor, reach: float) -> _ColourCues:
    height, width = images.shape[2:]
    colours, inside = (resample(planes, (height // 2, width // 2)) for planes in (images, rough))
    weights = torch.stack([inside, 1 - inside], 1).square_().square_().add_(1e-6)  # mixed pixels count for little
    weighted = torch.cat([weights * colours[:, None], weights], 2)
    sums = gaussian_blur(weighted, reach / 2, (height // _COLOUR_CELL, width // _COLOUR_CELL))
    sums += _FAR_WEIGHT * sums.mean((3, 4), keepdim=True)
    front, back = (sums[:, :, :3] / sums[:, :, 3:]).unbind(1)
    contrast = front - back
    span = contrast.square().sum(1, keepdim=True)
    slopes = 2 * contrast / (span + _NOISE**2)
    local = torch.cat([back, slopes, span / (span + _NOISE**2)], 1)
    back, slopes, middle = resample(local, (height, width)).split(3, 1)
    difference = images - back
    projection = (difference * slopes).sum(1, keepdim=True).sub_(middle).clamp_(-2, 2)
    difference /= difference.abs().add_(_CLEAR_CONTRAST)  # magnifies faint edges, as of white on white
    prior = rough.clamp(_LEAST_DOUBT, 1 - _LEAST_DOUBT)
    prior = prior.div_(1 - prior).log_()
    return _ColourCues(torch.cat([2 * images - 1, difference, projection / 2, prior / 2], 1), prior, projection, front)


def _block(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = _block(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.block(features)


class _UNet(nn.Module):
    """Cues -> `outputs` planes at half their size. Each stage after the stem halves the size again."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.stem = _block(_CUES, widths[0], side=4, stride=2)
        self.down = nn.ModuleList(
            nn.Sequential(_block(narrow, wide, stride=2), *(_Residual(wide) for _ in range(depth)))
            for (narrow, wide), depth in zip(pairwise(widths), depths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(wide, narrow, 1) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(_block(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], outputs, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    def forward(self, cues: Tensor) -> Tensor:
        skips = [self.stem(cues.to(self.head.weight.dtype).contiguous(memory_format=torch.channels_last))]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        features = skips.pop()
        for narrow, up in zip(reversed(self.narrow), reversed(self.up)):
            features = up(skips.pop() + _doubled(narrow(features)))
        return self.head(features).to(torch.float32, memory_format=torch.contiguous_format)


def _doubled(planes: Tensor) -> Tensor:
    """Nearest-neighbour enlargement. CUDA's autocast would turn `interpolate` to float32."""
    with torch.autocast(planes.device.type, enabled=False):
        return F.interpolate(planes, scale_factor=2.0)


def _logits(outputs: Tensor, cues: _ColourCues) -> Tensor:
    """The network moves the rough mask's log odds, and says how far colour is to be trusted."""
    offset, gain = F.pixel_shuffle(outputs, 2).split(1, 1)
    return (cues.prior + offset).addcmul_(gain, cues.projection)


class OutlineNetwork(nn.Module):
    """Corrects a decoder's mask at the working size: its outline, its holes and its thin parts."""

    _COLOUR_REACH = 10.0  # pixels

    def __init__(self) -> None:
        super().__init__()
        self.unet = _UNet((16, 48, 64, 96), (1, 2, 2), 2 * _SUBPIXELS)

    def forward(self, images: Tensor, rough: Tensor) -> Tensor:
        """(B, 3, H, W) images and (B, 1, H, W) probabilities, both in [0, 1] -> (B, 1, H, W) log odds."""
        cues = _colour_cues(images, rough, self._COLOUR_REACH)
        return _logits(self.unet(cues.planes), cues)


class Matte(NamedTuple):
    logits: Tensor
    foreground: Tensor | None
    """(B, 3, H, W): the object's own colours, with the background's taken out."""

    @property
    def alpha(self) -> Tensor:
        return (self.logits.sigmoid() * (1 + 2 * _OVERSHOOT) - _OVERSHOOT).clamp(0, 1)


class MattingNetwork(nn.Module):
    """Sharpens an alpha that was enlarged up to three times, on tiles of the photo."""

    _COLOUR_REACH = 5.0  # pixels

    def __init__(self) -> None:
        super().__init__()
        self.unet = _UNet((16, 32, 48), (1, 1), 3 * _SUBPIXELS + 3)

    def forward(self, images: Tensor, rough: Tensor, with_foreground: bool = True) -> Matte:
        """(B, 3, H, W) images and their (B, 1, H, W) rough alpha, both in [0, 1]."""
        cues = _colour_cues(images, rough, self._COLOUR_REACH)
        for_alpha, spill, tint = self.unet(cues.planes).split([2 * _SUBPIXELS, _SUBPIXELS, 3], 1)
        logits = _logits(for_alpha, cues)
        if not with_foreground:
            return Matte(logits, None)
        with torch.autocast(images.device.type, enabled=False):
            pure = resample(resample(cues.object_colour, tint.shape[2:]) + _CLEAR_CONTRAST * tint, images.shape[2:])
        # A clear pixel takes the object's colour nearby, and an opaque one keeps its own, unless `spill` says not.
        replaced = (F.pixel_shuffle(spill, 2) - logits.detach()).sigmoid()
        if not self.training:  # a faint pixel's colour costs training little, yet shows as a rim
            replaced = replaced.maximum(1 - logits.sigmoid().square_())
        return Matte(logits, images.lerp(pure, replaced))


class EdgeRefiner(nn.Module):
    """The two networks, which are trained together and share a file."""

    def __init__(self) -> None:
        super().__init__()
        self.outline, self.matting = OutlineNetwork(), MattingNetwork()
