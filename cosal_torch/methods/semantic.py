"""Co-saliency that also compares regions by pretrained self-supervised features."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.coefficients import SEMANTIC
from cosal_torch.functional.image.guided import guided_filter
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.matching.embeddings import pool_patches
from cosal_torch.functional.regions.description import Regions, describe_regions
from cosal_torch.functional.regions.slic import SUPERPIXELS
from cosal_torch.methods.appearance import Appearance, prior_logits
from cosal_torch.methods.backbone import DEFAULT_BACKBONE, Dino
from cosal_torch.methods.consensus import Semantics
from cosal_torch.result import Finish
from cosal_torch.runtime.chunks import in_chunks

Extractor = Callable[[Tensor], Tensor | tuple[Tensor, Tensor]]


class Semantic(Appearance):
    """`backbone` is a timm DINOv2's name on Hugging Face, a folder that holds one, or a feature extractor.

    An extractor takes (B, 3, size, size) floats in [0, 1]. It returns (B, D, h, w) features, or those and a
    non-negative (B, h, w) map of attention; without one, the weight-free prior stands in.
    """

    name = "semantic"
    finish = Finish(threshold=0.3, follows_edges=True)
    coefficients = SEMANTIC

    def __init__(
        self,
        *,
        backbone: str | os.PathLike[str] | Extractor | None = DEFAULT_BACKBONE,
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

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"backbone": self.backbone_name}

    @property
    def cost(self) -> int:
        return max(1, super().cost // 2)

    def describe(self, images: Tensor) -> tuple[Tensor, Regions, Semantics]:
        side = max(2, round(self.size / 28)) * 16  # eight pixels to a patch: finer superpixels gained nothing
        labels, regions = describe_regions(resize_images(images, side))
        features, *attended = in_chunks(self._extract, [images], images.device, self.cost)
        if not attended:
            embeddings, focus = pool_patches(features, labels, SUPERPIXELS), prior_logits(regions)
        else:
            relative = attended[0] / attended[0].mean((1, 2), keepdim=True).clamp(min=1e-12)
            pooled = pool_patches(torch.cat([features, (relative[:, None] + 0.05).log()], 1), labels, SUPERPIXELS)
            embeddings, focus = pooled[..., :-1], pooled[..., -1]
        return labels, regions, Semantics(F.normalize(embeddings, dim=2), focus)

    def refine(self, maps: Tensor, images: Tensor) -> Tensor:
        return guided_filter(maps, resize_images(images, maps.shape[1]), images)

    def _extract(self, images: Tensor) -> list[Tensor]:
        output = self.backbone(images / 255)
        features, *attention = output if isinstance(output, tuple) else (output,)
        if not isinstance(features, Tensor) or features.ndim != 4 or len(features) != len(images):
            got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise ValueError(f"the backbone must return ({len(images)}, D, h, w) features, got {got}")
        return [F.normalize(features.float(), dim=1), *(one.float() for one in attention)]
