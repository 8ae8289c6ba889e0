"""`lite` and `semantic`: one network, with a set of weights for each of two frozen backbones."""

import os
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.io.files import file_digest
from cosal_torch.methods.gating import dim_strangers, lift_faint_objects
from cosal_torch.methods.interface import Findings, MapStyle, Method
from cosal_torch.models.backbones import DINO_PATCH, BackboneFeatures, Dino, Extractor, MobileNet, extracted
from cosal_torch.models.cosegmenter import CoSegmenter, Guess, weights_file
from cosal_torch.models.memory import Memory, Scenes, has_refusals
from cosal_torch.models.patches import Encoding
from cosal_torch.registry import BACKBONES
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.networks import load_network
from cosal_torch.runtime.precision import network_precision

_SIDES = (8, 48)  # the fewest and the most patches along a side; affinity takes memory as its fourth power
_DINO_COST_ON_CPU = 8  # two images at a time keep their attention in the cache
_SUREST = 12.0  # in log odds. A map is never quite zero, which would rule a pixel out


class PresenceBars(NamedTuple):
    """In log odds. Most training images hold their object, which makes the network lenient."""

    unprompted: float = 1.5
    prompted: float = 1.5
    refused: float = 1.5
    """After a negative click or a counter-example."""

    def of_groups(self, scenes: Scenes) -> Tensor:
        usual = torch.where(scenes.prompted.amax(1) > 0, self.prompted, self.unprompted)
        return usual.masked_fill(has_refusals(scenes), self.refused)


class Learned(Method[Encoding, Memory]):
    style = MapStyle.SHARP
    knowledge_type = Memory
    presence_bars: ClassVar[PresenceBars] = PresenceBars()

    def __init__(self, backbone_name: str | None, size: int, exemplars: int) -> None:
        super().__init__(size=size, exemplars=exemplars)
        self.backbone_name = backbone_name
        self.network = load_network(partial(CoSegmenter, self.name), weights_file(self.name))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"backbone": self.backbone_name}

    def train(self, mode: bool = True) -> "Learned":
        return super().train(False)

    @abstractmethod
    def features(self, images: Tensor) -> BackboneFeatures:
        """Of (T, 3, S, S) images in [0, 1]."""

    def describe(self, images: Tensor, marks: Tensor | None) -> Encoding:
        self._follow(images.device)
        features = self.features(images / 255)
        with network_precision(images.device):
            return self.network.encode(images, features, marks)

    def _follow(self, device: torch.device) -> None:
        """A module on the CPU computes where its input is. Weights are stored in half, so `.half()` lost nothing."""
        weight = self.network.log_ridge
        if (weight.device, weight.dtype) != (device, torch.float32):
            self.network.to(device, torch.float32)
            if self.backbone_name is not None:
                self.get_submodule("backbone").to(device, torch.float32)

    def learn(
        self,
        exemplars: Encoding,
        groups: Groups,
        support: SupportWeights,
        choice: Tensor | None = None,
        rounds: int | None = None,
    ) -> tuple[Memory, Findings]:
        with network_precision(exemplars.state.device):
            lesson = self.network.learn(exemplars, groups, support, choice, rounds)
        return lesson.memory, self._findings(exemplars, lesson.guesses[-1], lesson.memory, support)

    def find(self, images: Encoding, knowledge: Memory, support: SupportWeights) -> Findings:
        if (depth := images.patches.embedding.shape[2]) != (fitted := knowledge.scenes.mean.shape[1]):
            raise ValueError(
                f"the backbone gives {depth} features, but the object was fitted with {fitted}: use the same backbone"
            )
        with network_precision(images.state.device):
            guess = self.network.find(images, knowledge, support)
        return self._findings(images, guess, knowledge, support)

    def _findings(self, images: Encoding, guess: Guess, memory: Memory, support: SupportWeights) -> Findings:
        with network_precision(images.state.device):
            logits = self.network.draw(images, guess)
        bar = self.presence_bars.of_groups(memory.scenes)[support.group]
        flat, presence = logits.flatten(1), (guess.presence - bar).sigmoid()
        flat = lift_faint_objects(flat, torch.full_like(flat[:1], 1 / flat.shape[1])).clamp(-_SUREST, _SUREST)
        maps = resize(flat.view_as(logits)[:, None], (self.size, self.size)).sigmoid()
        return Findings(dim_strangers(maps.flatten(1), presence).view_as(maps)[:, 0], presence)


class Lite(Learned):
    """`backbone` is MobileNetV4's name on Hugging Face, or a folder that holds it."""

    name = "lite"
    # An unusual example would cost its group members, and a user who has said "not this" has lookalikes about.
    presence_bars = PresenceBars(prompted=1.0, refused=2.25)

    def __init__(
        self, *, backbone: str | os.PathLike[str] = BACKBONES["lite"], size: int = 256, exemplars: int = 16
    ) -> None:
        if not isinstance(backbone, str | os.PathLike):
            raise TypeError(
                f"lite's backbone must be a name or a folder; semantic takes an extractor. Got {backbone!r}"
            )
        super().__init__(os.fspath(backbone), size, exemplars)
        self.backbone, self.embedding = MobileNet(os.fspath(backbone), size), file_digest(weights_file(self.name))

    @property
    def cost(self) -> int:
        return max(1, pixel_cost(self.size, self.size) // 4)

    def features(self, images: Tensor) -> BackboneFeatures:
        return self.backbone(images)


class Semantic(Learned):
    """`backbone` is a timm DINOv2's name on Hugging Face, a folder that holds one, or a feature extractor."""

    name = "semantic"

    def __init__(
        self,
        *,
        backbone: str | os.PathLike[str] | Extractor | None = BACKBONES["semantic"],
        size: int = 336,
        exemplars: int = 16,
    ) -> None:
        if backbone is None:
            raise ValueError(
                "pass the feature extractor as backbone: one of your own is not saved with a fitted object"
            )
        super().__init__(None if callable(backbone) else os.fspath(backbone), size, exemplars)
        self.backbone: Extractor = backbone if callable(backbone) else Dino(os.fspath(backbone), size)
        self.side = min(max(round(size / DINO_PATCH), _SIDES[0]), _SIDES[1])

    @property
    def cost(self) -> int:
        return max(1, pixel_cost(self.size, self.size) // 2)

    def features(self, images: Tensor) -> BackboneFeatures:
        cost = max(self.cost, _DINO_COST_ON_CPU) if images.is_cpu else self.cost
        extract = partial(extracted, self.backbone, side=self.side)
        # Chunks would fix an exported model's batch size.
        planes, attention = (
            extract(images) if torch.compiler.is_exporting() else in_chunks(extract, [images], images.device, cost)
        )
        return BackboneFeatures([planes], attention, isinstance(self.backbone, Dino) and self.backbone.is_default)
