"""SAM 2 through transformers, at half its usual size: a quarter of the work, for little loss."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import network_precision

SIDE = 512
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STRIDES = (4, 8, 16)

UNUSED, NEGATIVE, POSITIVE, TOP_LEFT, BOTTOM_RIGHT = range(-1, 4)
"""What a point of a prompt means to SAM."""


class Outlines(NamedTuple):
    """Three answers to each of N prompts on each of B images."""

    logits: Tensor
    """(B, N, 3, SIDE / 4, SIDE / 4)."""
    qualities: Tensor
    """(B, N, 3): SAM's own estimate of each one's IoU with some whole thing."""


def _load(name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ImportError('refine="sam" needs an extra: in the checkout, run pip install ".[sam]"') from error
    try:
        config: Any = transformers.Sam2Config.from_pretrained(name)
        config.vision_config.backbone_config.image_size = [SIDE, SIDE]
        config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in _STRIDES]
        config.prompt_encoder_config.image_size = SIDE
        with torch.random.fork_rng(devices=[]):
            return transformers.Sam2Model.from_pretrained(name, config=config, use_kernels=False)
    except Exception as error:  # the hub, its HTTP client and transformers each have their own types
        raise OSError(
            f"could not load the refiner {name!r}. It must be a SAM 2 in transformers' format, and its first use needs "
            "to reach huggingface.co. Offline, download its config.json and model.safetensors elsewhere and pass "
            f"their folder as the refiner. The cause: {error}"
        ) from error


class Sam:
    def __init__(self, name: str, device: torch.device) -> None:
        self.model = _load(name).eval().requires_grad_(False).to(device)

    def embed(self, images: Tensor) -> list[Tensor]:
        """(B, 3, SIDE, SIDE) uint8."""
        mean, std = (vector(images, *values)[:, None, None] for values in (_MEAN, _STD))
        with network_precision(images.device):
            return self.model.get_image_embeddings((images / 255 - mean) / std)

    def outline(self, embeddings: list[Tensor], points: Tensor, meanings: Tensor) -> Outlines:
        """Answer prompts of (B, N, M, 2) xy points, as shares of the side, with their (B, N, M) meanings."""
        with network_precision(points.device):
            output = self.model(image_embeddings=embeddings, input_points=points * SIDE - 0.5, input_labels=meanings)
        return Outlines(output.pred_masks.float(), output.iou_scores.float())
