"""From each backbone's own features to the three kinds that the co-segmenter works with."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.models.backbones import BackboneFeatures, MobileNet
from cosal_torch.models.layers import Depthwise, channels_last, enlarged, perceptron, to_planes, to_tokens, unit

OBJECTNESS_WIDTH = DETAIL_WIDTH = 16
DETAIL_SCALE = 4
"""Cells of the detail grid along a patch's side."""

_MOBILE_WIDTH = 128
_DINO_WIDTH, _DINO_DETAIL = 384, 4
_DINO_GAIN = 16.0  # brings a unit feature's entries to the order of one
_CHANNEL_DROPOUT = 0.15
_AS_IF_FOREIGN = 0.1  # of training images, so that the rest of the network can do without DINOv2's own directions
# Training teaches the adapters which classes are usually the object. In use they get less say, for other classes' sake.
_MOBILE_OBJECTNESS_SAY, _DINO_OBJECTNESS_SAY = 0.8, 0.4
_BACKBONE_SHARE = 0.2  # of an embedding's variance, in use
_SCENE_DISCOUNT = 0.5  # of an image's mean feature, which says more of its scene than of any thing in it


class Adapted(NamedTuple):
    embedding: Tensor
    """(T, P, D), of unit length: what patches are matched by. Nothing reads its entries, so it names no class."""
    objectness: Tensor
    """(T, P, OBJECTNESS_WIDTH)."""
    detail: Tensor
    """(T, DETAIL_WIDTH, 4g, 4g)."""


class _LocalMixer(Depthwise):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, groups=width)

    def forward(self, tokens: Tensor) -> Tensor:
        return to_tokens(super().forward(to_planes(tokens)))


class _SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries_keys, self.values = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys = self.queries_keys(tokens).chunk(2, 2)
        weights = torch.bmm(queries * queries.shape[2] ** -0.5, keys.mT).softmax(2)
        return torch.bmm(weights, self.values(tokens))


class _MixerBlock(nn.Module):
    def __init__(self, mixer: nn.Module, width: int) -> None:
        super().__init__()
        self.mixer = nn.Sequential(nn.LayerNorm(width), mixer)
        self.perceptron = nn.Sequential(nn.LayerNorm(width), perceptron(width, 2 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.mixer(tokens)
        return tokens + self.perceptron(tokens)


def _normed_convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, stride, stride, bias=False), nn.BatchNorm2d(outputs))


def _with_backbone(embedding: Tensor, planes: Tensor, side: int) -> Tensor:
    """Mix in (T, D, h, w) linear projections of the backbone, which keep distinctions that training had no use for."""
    planes = planes - _SCENE_DISCOUNT * planes.mean((2, 3), keepdim=True)
    plain = unit(to_tokens(enlarged(planes, side)))
    return unit((1 - _BACKBONE_SHARE) ** 0.5 * embedding + _BACKBONE_SHARE**0.5 * plain)


class MobileAdapter(nn.Module):
    """Fuses MobileNet's levels. Its embedding is trained to correlate as DINOv2's features do."""

    def __init__(self) -> None:
        super().__init__()
        (by4, by8, by16, by32), width = MobileNet.CHANNELS, _MOBILE_WIDTH
        self.from_by8, self.from_by16 = _normed_convolution(by8, width, 2), _normed_convolution(by16, width)
        self.from_by32 = nn.Sequential(
            nn.Dropout2d(_CHANNEL_DROPOUT),
            _normed_convolution(by32, 3 * width),
            nn.ReLU(),
            nn.Conv2d(3 * width, width, 1),
        )
        mixers = _LocalMixer(width), _SelfAttention(width), _LocalMixer(width)
        self.blocks = nn.Sequential(*(_MixerBlock(mixer, width) for mixer in mixers), nn.LayerNorm(width))
        self.embedding, self.objectness = nn.Linear(width, width), nn.Linear(width, OBJECTNESS_WIDTH)
        self.detail_by4, self.detail_by8 = (_normed_convolution(level, DETAIL_WIDTH) for level in (by4, by8))

    def forward(self, features: BackboneFeatures) -> Adapted:
        by4, by8, by16, by32 = features.levels
        (dropout, project, activate, narrow), side = self.from_by32, by16.shape[2]
        projected = project(dropout(by32))
        fused = self.from_by8(by8) + self.from_by16(by16) + enlarged(narrow(activate(projected)), side)
        tokens = self.blocks(to_tokens(fused))
        detail = self.detail_by4(by4) + enlarged(self.detail_by8(by8), by4.shape[2])
        embedding, objectness = unit(self.embedding(tokens)), self.objectness(tokens)
        if self.training:
            return Adapted(embedding, objectness, detail)
        embedding = _with_backbone(embedding, projected[:, :_MOBILE_WIDTH], side)
        return Adapted(embedding, _MOBILE_OBJECTNESS_SAY * objectness, detail)


class DinoAdapter(nn.Module):
    """Patches are matched by the backbone's own features, so any backbone will do. Only the default's are read too."""

    def __init__(self) -> None:
        super().__init__()
        self.probes = nn.Linear(_DINO_WIDTH, OBJECTNESS_WIDTH + _DINO_DETAIL * DETAIL_SCALE**2, bias=False)
        self.detail = nn.Conv2d(_DINO_DETAIL, DETAIL_WIDTH, 3, padding=1, bias=False)

    def forward(self, features: BackboneFeatures) -> Adapted:
        embedding = unit(to_tokens(features.levels[0]))
        if features.is_default:
            gains = F.dropout(torch.full_like(embedding[:, :1], _DINO_GAIN), _CHANNEL_DROPOUT, self.training)
            if self.training:
                gains = gains * (torch.rand_like(gains[..., :1]) > _AS_IF_FOREIGN)
            probed = self.probes(embedding * gains)
        else:
            probed = embedding.new_zeros(*embedding.shape[:2], self.probes.out_features)
        within_patches = F.pixel_shuffle(to_planes(probed[..., OBJECTNESS_WIDTH:]), DETAIL_SCALE)
        objectness = probed[..., :OBJECTNESS_WIDTH] * (1 if self.training else _DINO_OBJECTNESS_SAY)
        return Adapted(embedding, objectness, self.detail(channels_last(within_patches)))
