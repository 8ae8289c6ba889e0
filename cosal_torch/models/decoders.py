"""From cues to masks: on the grid of patches, and then at eight cells to a patch's side."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.models.adapters import DETAIL_SCALE, DETAIL_WIDTH
from cosal_torch.models.layers import CueReader, channels_last, enlarged, to_peak, to_planes, to_tokens
from cosal_torch.models.memory import both_sides
from cosal_torch.models.patches import Patches

SUBCELLS = 2
"""Pixels of the finest mask along the side of a cell of detail."""
COLOUR_PLANES = 3

_STATE_PLANES, _FINE_WIDTH, _MIDDLE_WIDTH = 17, 24, 32


class Decoded(NamedTuple):
    logits: Tensor
    """(T, P)."""
    halfway_logits: Tensor
    certainty: Tensor
    """(T, P), positive: how much a prompt's classifier should heed each patch."""
    state: Tensor
    """(T, P, width)."""


class _Block(nn.Module):
    """Each patch hears from its neighbours, from the patches that are like it, and from the whole image."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, width)
        self.neighbours = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.alike, self.whole = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width, bias=False)

    def forward(self, state: Tensor, patches: Patches) -> Tensor:
        normed = self.norm(state).to(state.dtype)
        heard = torch.baddbmm(to_tokens(self.neighbours(to_planes(normed))), patches.affinity, self.alike(normed))
        heard = heard + self.whole(torch.cat([normed.mean(1), normed.amax(1)], 1))[:, None]
        return state + self.output(heard.relu())


class MaskDecoder(nn.Module):
    """Named (T, P, n) cues -> where the object is. Halfway, each patch is compared with the guess's own prototype."""

    def __init__(self, cues: Mapping[str, int], width: int, before: Sequence[int], after: Sequence[int]) -> None:
        super().__init__()
        self.reader, self.self_support = CueReader(cues, width), nn.Linear(3, width)
        self.before, self.after = (nn.ModuleList(_Block(width, one) for one in half) for half in (before, after))
        self.halfway_output, self.output = nn.Linear(width, 1), nn.Linear(width, 2)

    def forward(self, cues: Mapping[str, Tensor], patches: Patches) -> Decoded:
        state = self.reader(cues)
        for block in self.before:
            state = block(state, patches)
        halfway_logits = self.halfway_output(state)[..., 0].float()
        beliefs = to_peak(halfway_logits.detach().sigmoid())
        like_object, like_background = patches.cosines(patches.prototypes(both_sides(beliefs))).float().unbind(2)
        likeness = [3 * like_object - 1.5, 4 * (like_object - like_background), 2 * beliefs - 1]
        state = state + self.self_support(torch.stack(likeness, 2))
        for block in self.after:
            state = block(state, patches)
        logits, certainty = self.output(state).float().unbind(2)
        return Decoded(logits, halfway_logits, certainty.clamp(-8, 8).div(2).exp(), state)


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.ReLU())


def _local_contrast(detail: Tensor, beliefs: Tensor) -> Tensor:
    """(T, 1, 4g, 4g): whether each cell is more like the object near it than like the background near it."""
    sides = to_planes(both_sides(beliefs).mT)[:, :, None]
    pooled = F.pad(F.avg_pool2d(detail, DETAIL_SCALE).float(), (0, 0, 0, 0, 0, 1), value=1.0)
    sums = F.avg_pool2d((sides * pooled[:, None]).flatten(1, 2), 5, 1, 2).unflatten(1, (2, -1))
    front, back = (sums[:, :, :-1] / (sums[:, :, -1:] + 1e-3)).unbind(1)
    slope = (front - back) / ((front - back).square().sum(1, keepdim=True) + 1)
    offset = enlarged((slope * (front + back) / 2).sum(1, keepdim=True), detail.shape[2])
    slope = enlarged(channels_last(slope.to(detail.dtype)), detail.shape[2])
    return 2 * ((slope * detail).sum(1, keepdim=True) - offset).clamp(-2, 2)


class DetailDecoder(nn.Module):
    """Redraws a mask from the grid of patches, by fine features and colours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_state = nn.Linear(width, _STATE_PLANES)
        inputs = DETAIL_WIDTH + _STATE_PLANES + COLOUR_PLANES * SUBCELLS**2 + 3
        self.input = nn.Sequential(nn.Conv2d(inputs, _FINE_WIDTH, 1), nn.ReLU())
        self.context = nn.Sequential(
            _convolution(_FINE_WIDTH, _MIDDLE_WIDTH, stride=2),
            _convolution(_MIDDLE_WIDTH, _MIDDLE_WIDTH, dilation=2),
            nn.Conv2d(_MIDDLE_WIDTH, _FINE_WIDTH, 1),
        )
        self.output = nn.Sequential(_convolution(_FINE_WIDTH, 16), nn.Conv2d(16, SUBCELLS**2, 3, padding=1))

    def forward(self, coarse: Decoded, detail: Tensor, colour_odds: Tensor, response: Tensor) -> Tensor:
        """With (T, COLOUR_PLANES, 8g, 8g) log odds by colour and a classifier's response -> (T, 8g, 8g) log odds."""
        side, logits = detail.shape[2], to_planes(coarse.logits[..., None])
        planes = [
            detail,
            enlarged(to_planes(self.from_state(coarse.state)), side),
            F.pixel_unshuffle(colour_odds / 2, SUBCELLS),
            2 * enlarged((logits / 3).tanh(), side),
            2 * response.clamp(-1, 2),
            _local_contrast(detail, to_peak(coarse.logits.detach().sigmoid())),
        ]
        cells = torch.cat([plane.permute(0, 2, 3, 1).to(detail.dtype) for plane in planes], 3)
        state = self.input(cells.permute(0, 3, 1, 2))
        state = state + enlarged(self.context(state), side)
        return (enlarged(logits, SUBCELLS * side) + 3 * F.pixel_shuffle(self.output(state).float(), SUBCELLS))[:, 0]
