"""DINOv2 patch features through timm."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from cosal_torch.functional.image.filters import resize
from cosal_torch.registry import DEFAULT_BACKBONE, REVISIONS
from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import attention_for_any_shape, network_dtype, network_precision

_DEFAULT_ARCHITECTURE = "vit_small_patch14_reg4_dinov2"
PATCH = 14


def _load(name: str, size: int) -> Any:
    try:
        import timm
    except ImportError as error:
        raise ImportError('method "semantic" needs an extra: in the checkout, run pip install ".[semantic]"') from error
    repository = name if "/" in name else f"timm/{name}"
    pinned = f"{repository}@{REVISIONS[repository]}" if repository in REVISIONS else repository
    source = f"local-dir:{name}" if os.path.isdir(name) else f"hf-hub:{pinned}"
    try:
        with torch.random.fork_rng(devices=[]):  # timm draws initial weights before it loads the real ones
            return timm.create_model(source, pretrained=True, num_classes=0, img_size=size)
    except Exception as error:  # the hub, its HTTP client and timm each have their own types
        raise OSError(
            f"could not load the backbone {name!r}. It must be a DINOv2 in timm's format, such as {DEFAULT_BACKBONE}, "
            "and its first use needs to reach huggingface.co. Offline, download its config.json and "
            f"model.safetensors elsewhere and pass their folder as the backbone. The cause: {error}"
        ) from error


class Dino(nn.Module):
    """(B, 3, S, S) in [0, 1] -> (B, D, h, w) patch features and the class token's (B, h, w) attention on them."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.side = round(size / PATCH) * PATCH
        self.model = _load(name, self.side).eval().requires_grad_(False)
        self.is_default = self.model.pretrained_cfg.get("architecture") == _DEFAULT_ARCHITECTURE

    def train(self, mode: bool = True) -> "Dino":
        return super().train(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        model, last = self.model, self.model.blocks[-1]
        mean, std = (vector(images, *model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
        images = ((resize(images, (self.side, self.side)) - mean) / std).to(model.pos_embed.dtype)
        for block in model.blocks:  # the CPU's fused attention gains nothing from bfloat16, where its products do
            block.attn.fused_attn = network_dtype(images.device) != torch.bfloat16
        with network_precision(images.device), attention_for_any_shape(images.device):
            (entering, prefix), (leaving, _) = model.forward_intermediates(
                images, indices=2, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
            )
            # Fused attention keeps no weights, so the one row that is needed is computed again.
            tokens = last.norm1(torch.cat([prefix[:, :1], entering], 1))
            queries, keys, _ = last.attn.qkv(tokens).unflatten(2, (3, last.attn.num_heads, -1)).unbind(2)
            scores = torch.einsum("bhd,bphd->bhp", queries[:, 0] * last.attn.scale, keys[:, 1:])
            features = model.norm(leaving)
        grid = model.patch_embed.grid_size
        return features.mT.unflatten(2, grid), scores.float().softmax(2).mean(1).unflatten(1, grid)
