"""The method itself, put together from its backbone, learning, growing and presence."""

import os
from typing import Any

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.methods.appearance import object_prior
from cosal_torch.methods.gating import dim_strangers, lift_faint_objects
from cosal_torch.methods.interface import Findings, MapStyle, Method
from cosal_torch.methods.semantic.description import Hints, SemanticDescription, Sight
from cosal_torch.methods.semantic.growing import Growth, grow, sharpen
from cosal_torch.methods.semantic.knowledge import SemanticKnowledge
from cosal_torch.methods.semantic.learning import ROUNDS, learn_object
from cosal_torch.methods.semantic.networks import Head
from cosal_torch.methods.semantic.presence import judge_presence, presence_cues, typical_cues
from cosal_torch.models.backbones import DINO_PATCH, Dino, Extractor
from cosal_torch.registry import BACKBONES
from cosal_torch.runtime.chunks import in_chunks

_SIDES = (8, 48)  # the fewest and the most patches along a side; kinship takes memory as its fourth power
_BACKBONE_COST_ON_CPU = 8  # two images at a time keep their attention in the cache
_PRIOR_SIZE = 128
_SUREST = 12.0


class Semantic(Method[SemanticDescription, SemanticKnowledge]):
    """`backbone` is a timm DINOv2's name on Hugging Face, a folder that holds one, or a feature extractor.

    An extractor takes (B, 3, size, size) floats in [0, 1]. It returns (B, D, h, w) features, or those and a
    non-negative (B, h, w) map of attention; without one, the weight-free prior stands in.
    """

    name = "semantic"
    style = MapStyle.SHARP
    knowledge_type = SemanticKnowledge
    confines_to_boxes = True

    def __init__(
        self,
        *,
        backbone: str | os.PathLike[str] | Extractor | None = BACKBONES["semantic"],
        size: int = 336,
        exemplars: int = 16,
    ) -> None:
        super().__init__(size=size, exemplars=exemplars)
        if backbone is None:
            raise ValueError(
                "pass the feature extractor as backbone: one of your own is not saved with a fitted object"
            )
        self.backbone_name = None if callable(backbone) else os.fspath(backbone)
        self.backbone: Extractor = backbone if callable(backbone) else Dino(os.fspath(backbone), size)
        self.head = Head.fitted()
        self.side = min(max(round(size / DINO_PATCH), _SIDES[0]), _SIDES[1])

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"backbone": self.backbone_name}

    @property
    def cost(self) -> int:
        return max(1, super().cost // 2)

    def see(self, images: Tensor) -> Sight:
        cost = max(self.cost, _BACKBONE_COST_ON_CPU) if images.device.type == "cpu" else self.cost
        return Sight.of(images, *in_chunks(self._extract, [images], images.device, cost))

    def describe(self, images: Tensor, marks: Tensor | None) -> SemanticDescription:
        weight = self.head.ranker.traits.weight
        if (weight.device, weight.dtype) != (images.device, torch.float32):
            # A backbone may be a bare function, with nothing for its caller to move. The weights are stored in half
            # precision, so a caller's `.half()` lost nothing.
            self.head.to(images.device, torch.float32)
        sight = self.see(images)
        return SemanticDescription(
            sight=sight,
            salience=self.head.eval().salience(sight.cues, sight.patches).logits,
            hints=None if marks is None else Hints.of(marks, self.side),
            is_default=isinstance(self.backbone, Dino) and self.backbone.is_default,
        )

    def learn(
        self,
        exemplars: SemanticDescription,
        groups: Groups,
        support: SupportWeights,
        seeds: Tensor | None = None,
        rounds: int = ROUNDS,
    ) -> tuple[SemanticKnowledge, Findings]:
        knowledge = learn_object(self.head, exemplars, groups, support, seeds, rounds=rounds)
        growth = grow(self.head, exemplars, knowledge, support)
        cues = presence_cues(exemplars, growth, knowledge, support)
        knowledge = knowledge._replace(typical=typical_cues(groups.padded(cues), knowledge, support))
        return knowledge, self._findings(exemplars, growth, cues, knowledge, support)

    def find(self, images: SemanticDescription, knowledge: SemanticKnowledge, support: SupportWeights) -> Findings:
        if (depth := images.sight.patches.features.shape[2]) != knowledge.mean.shape[1]:
            fitted = f"the object was fitted with {knowledge.mean.shape[1]}"
            raise ValueError(f"the backbone gives {depth} features, but {fitted}: use the same backbone")
        growth = grow(self.head, images, knowledge, support)
        return self._findings(images, growth, presence_cues(images, growth, knowledge, support), knowledge, support)

    def _findings(
        self,
        images: SemanticDescription,
        growth: Growth,
        cues: Tensor,
        knowledge: SemanticKnowledge,
        support: SupportWeights,
    ) -> Findings:
        presence, logits = (
            judge_presence(self.head, cues, knowledge, support),
            sharpen(self.head, images, growth, knowledge, support),
        )
        flat = logits.flatten(1)
        flat = lift_faint_objects(flat, torch.full_like(flat, 1 / flat.shape[1])).clamp(-_SUREST, _SUREST)
        enlarged = resize(flat.view_as(logits)[:, None], (self.size, self.size))
        return Findings(dim_strangers((enlarged.flatten(1) / 2).sigmoid_(), presence).view_as(enlarged)[:, 0], presence)

    def _extract(self, images: Tensor) -> list[Tensor]:
        output = self.backbone(images / 255)
        features, *attention = output if isinstance(output, tuple) else (output,)
        if not isinstance(features, Tensor) or features.ndim != 4 or len(features) != len(images):
            got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise ValueError(f"the backbone must return ({len(images)}, D, h, w) features, got {got}")
        focus, grid = attention[0] if attention else object_prior(resize_images(images, _PRIOR_SIZE)), (self.side,) * 2
        return [resize(features.float(), grid), resize(focus[:, None].float(), grid)[:, 0]]
