"""The small fitted networks. They see cues and similarities, and no class was ever named to them.

`fitting/semantic/` fits them, and writes `head.safetensors` with its scores in the metadata.
"""

import math
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.functional.matching.candidates import IMAGE_CUES
from cosal_torch.functional.matching.meanings import SEMANTIC_EVIDENCE
from cosal_torch.functional.matching.patches import SEMANTIC_CUES, Patches, prototypes
from cosal_torch.runtime.networks import load_network
from cosal_torch.runtime.precision import convolve

WEIGHTS_FILE = Path(__file__).with_name("head.safetensors")

FINENESS = 4
"""Pixels of the sharpened map, along a patch's side."""
WIDTH = 32
DEFAULT_DEPTH = 384
RECURRENCE_CUES, HINT_CUES, EDGE_CUES, PRESENCE_CUES = 3, 6, 10, 14

_TRAITS = 4
_SHARPENER_WIDTH = 16
_FEATURE_GAIN = 4.0  # brings a unit feature's projections to the order of one
_TRAIT_DROPOUT = 0.5


class Traits(nn.Linear):
    """A few directions in the default backbone's features, such as thing against stuff. Any other has none."""

    def __init__(self, count: int) -> None:
        super().__init__(DEFAULT_DEPTH, count)

    def forward(self, features: Tensor, is_default: bool = True) -> Tensor:
        if not is_default:
            return self.bias.expand(*features.shape[:-1], -1)
        gains = F.dropout(torch.full_like(features[:, :1], _FEATURE_GAIN), _TRAIT_DROPOUT, self.training)
        return features @ (gains * self.weight).mT + self.bias


class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, 3, padding=dilation, dilation=dilation)

    def forward(self, planes: Tensor) -> Tensor:
        return convolve(planes, self.weight, self.bias, self.dilation[0], self.dilation[0])


class Block(nn.Module):
    """Each patch hears from its neighbours, from the patches that are like it, and from the whole image."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.norm, self.output = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.neighbours = Convolution(WIDTH, WIDTH, dilation)
        self.kin, self.whole = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, state: Tensor, patches: Patches) -> Tensor:
        normed = self.norm(state)
        heard = self.neighbours(normed.unflatten(1, (patches.side, -1)).permute(0, 3, 1, 2)).flatten(2).mT
        heard = heard + self.kin(patches.kinship @ normed)
        heard = heard + self.whole(torch.cat([normed.mean(1), normed.amax(1)], 1))[:, None]
        return state + self.output(F.gelu(heard))


class Guess(NamedTuple):
    logits: Tensor
    """(T, P)."""
    first_logits: Tensor
    """(T, P), from halfway."""
    state: Tensor
    """(T, P, WIDTH)."""


class Marker(nn.Module):
    """(T, P, cues) -> where the object is. Halfway, each patch is compared with the first guess's own mean."""

    def __init__(self, cues: int, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        super().__init__()
        self.input, self.likeness = nn.Linear(cues, WIDTH), nn.Linear(2, WIDTH)
        self.before, self.after = nn.ModuleList(map(Block, before)), nn.ModuleList(map(Block, after))
        self.first_output, self.output = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)

    def forward(self, cues: Tensor, patches: Patches) -> Guess:
        state = self.input(cues).float()
        for block in self.before:
            state = block(state, patches)
        first_logits = self.first_output(state)[..., 0].float()
        belief = first_logits.detach().sigmoid()
        means = prototypes(torch.stack([belief.square(), 1 - belief], 1), patches.features)
        like_object, like_background = (patches.features @ means.mT).unbind(2)
        state = state + self.likeness(torch.stack([3 * like_object - 1.5, 4 * (like_object - like_background)], 2))
        for block in self.after:
            state = block(state, patches)
        return Guess(self.output(state)[..., 0].float(), first_logits, state)


class Sharpener(nn.Module):
    """Corrects an enlarged guess at a few pixels to a patch, by the colours there."""

    def __init__(self) -> None:
        super().__init__()
        self.from_state, self.from_features = nn.Linear(WIDTH, 3 * FINENESS**2), Traits(FINENESS**2)
        width = _SHARPENER_WIDTH
        layers = Convolution(4 + EDGE_CUES, width), nn.ReLU(), Convolution(width, width, 2), nn.ReLU()
        self.layers = nn.Sequential(*layers, Convolution(width, 1))

    def forward(self, edge_cues: Tensor, state: Tensor, features: Tensor, is_default: bool) -> Tensor:
        """(T, EDGE_CUES, s, s) -> (T, s, s) log odds to add."""
        within = torch.cat([self.from_state(state), self.from_features(features, is_default)], 2)
        within = F.pixel_shuffle(within.mT.unflatten(2, (math.isqrt(state.shape[1]), -1)), FINENESS)
        planes = torch.cat([within, edge_cues], 1).contiguous(memory_format=torch.channels_last)
        return 2 * self.layers(planes)[:, 0].float()


class Grower(nn.Module):
    """Grows what the exemplars believe into the whole object in an image."""

    def __init__(self, own_cues: int) -> None:
        super().__init__()
        cues = SEMANTIC_CUES + _TRAITS + RECURRENCE_CUES + 2 * SEMANTIC_EVIDENCE + own_cues
        self.traits, self.marker, self.sharpener = Traits(_TRAITS), Marker(cues, (1, 2), (1, 1)), Sharpener()


def _perceptron(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1), nn.Flatten(-2))


class Ranker(nn.Module):
    """Predicts, as log odds, how well each candidate covers the common object."""

    def __init__(self) -> None:
        super().__init__()
        self.traits, self.layers = Traits(_TRAITS), _perceptron(2 * 3 * IMAGE_CUES + 1 + _TRAITS)

    def forward(self, cues: Tensor, candidates: Tensor, is_default: bool) -> Tensor:
        return self.layers(torch.cat([cues, self.traits(candidates, is_default)], 2))


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.salience = Marker(SEMANTIC_CUES, (1, 2), (1,))
        self.ranker = Ranker()
        # The first may overrule a doubtful candidate by what is salient. The second follows what it is given.
        self.free, self.guided = Grower(SEMANTIC_EVIDENCE + 3), Grower(HINT_CUES)
        self.presence = _perceptron(3 * PRESENCE_CUES + 3)

    @staticmethod
    def fitted() -> "Head":
        return load_network(Head, WEIGHTS_FILE)
