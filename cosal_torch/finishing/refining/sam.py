"""SAM 2 through transformers, at half its usual size: a quarter of the work, for little loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.registry import REVISIONS
from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import attention_for_any_shape, network_dtype, network_precision

SIDE = 512
OUTLINE_SIDE = SIDE // 4
ANSWERS = 3
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STRIDES = (4, 8, 16)

UNUSED, NEGATIVE, POSITIVE, TOP_LEFT, BOTTOM_RIGHT = range(-1, 4)
"""What a point of a prompt means to SAM."""


class Outlines(NamedTuple):
    """Several answers to each of N prompts on each of B images."""

    logits: Tensor
    """(B, N, ANSWERS, OUTLINE_SIDE, OUTLINE_SIDE)."""
    qualities: Tensor
    """(B, N, ANSWERS): SAM's own estimate of each one's IoU with some whole thing."""


@contextmanager
def _without_progress_bars(logging: Any) -> Iterator[None]:
    """transformers draws one for reading weights from disk, even where nobody is watching."""
    before = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)


def _load(name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ImportError('refine="sam" needs an extra: in the checkout, run pip install ".[sam]"') from error
    revision = REVISIONS.get(name, "main")
    try:
        settings, _ = transformers.Sam2Config.get_config_dict(name, revision=revision)
        config: Any = transformers.Sam2Config.from_dict(settings | {"model_type": "sam2"})  # without the video parts
        config.vision_config.backbone_config.image_size = [SIDE, SIDE]
        config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in _STRIDES]
        config.prompt_encoder_config.image_size = SIDE
        with torch.random.fork_rng(devices=[]), _without_progress_bars(transformers.utils.logging):
            return transformers.Sam2Model.from_pretrained(name, config=config, revision=revision, use_kernels=False)
    except Exception as error:  # the hub, its HTTP client and transformers each have their own types
        raise OSError(
            f"could not load the refiner {name!r}. It must be a SAM 2 in transformers' format, and its first use needs "
            "to reach huggingface.co. Offline, download its config.json and model.safetensors elsewhere and pass "
            f"their folder as the refiner. The cause: {error}"
        ) from error


class Sam:
    def __init__(self, name: str, device: torch.device) -> None:
        self.model, self._dtype = _load(name).eval().requires_grad_(False).to(device), network_dtype(device)
        # Under autocast, the decoder would spend most of its time converting. Points keep their precision.
        self.model.mask_decoder.to(self._dtype)
        self._places = self.model.get_image_wide_positional_embeddings().to(self._dtype)

    def embed(self, images: Tensor) -> list[Tensor]:
        """(B, 3, SIDE, SIDE) uint8."""
        mean, std = (vector(images, *values)[:, None, None] for values in (_MEAN, _STD))
        with network_precision(images.device), attention_for_any_shape(images.device):
            return [level.to(self._dtype) for level in self.model.get_image_embeddings((images / 255 - mean) / std)]

    def outline(self, embeddings: list[Tensor], points: Tensor, meanings: Tensor) -> Outlines:
        """Answer prompts of (B, N, M, 2) xy points, as shares of the side, with their (B, N, M) meanings."""
        *fine, coarse = embeddings
        sparse, dense = self.model.prompt_encoder(points * SIDE - 0.5, meanings, None, None)
        with attention_for_any_shape(points.device):
            logits, qualities, *_ = self.model.mask_decoder(
                image_embeddings=coarse,
                image_positional_embeddings=self._places.expand_as(coarse),
                sparse_prompt_embeddings=sparse.to(self._dtype),
                dense_prompt_embeddings=dense.to(self._dtype),
                multimask_output=True,
                high_resolution_features=fine,
            )
        return Outlines(logits.float(), qualities.float())
