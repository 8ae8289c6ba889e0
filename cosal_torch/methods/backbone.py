"""DINOv2 patch features through timm."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from cosal_torch.functional.image.filters import resize
from cosal_torch.runtime.constants import vector

DEFAULT_BACKBONE = "timm/vit_small_patch14_reg4_dinov2.lvd142m"


def _load(name: str, size: int) -> Any:
    try:
        import timm
    except ImportError as error:
        raise ImportError('method "semantic" needs an extra: in the checkout, run pip install ".[semantic]"') from error
    source = f"local-dir:{name}" if os.path.isdir(name) else f"hf-hub:{name if '/' in name else f'timm/{name}'}"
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
        self.side = round(size / 14) * 14
        self.model = _load(name, self.side).eval().requires_grad_(False)

    def train(self, mode: bool = True) -> "Dino":
        return super().train(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        mean, std = (vector(images, *model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
        images = ((resize(images, (self.side, self.side)) - mean) / std).to(model.pos_embed.dtype)
        # Without the cache, autocast is safe to capture in a CUDA graph.
        with torch.autocast("cuda", torch.float16, enabled=images.is_cuda, cache_enabled=False):
            tokens = model.blocks[:-1](model.norm_pre(model._pos_embed(model.patch_embed(images))))
            last, first_patch = model.blocks[-1], model.num_prefix_tokens
            # Fused attention keeps no weights, so the one row that is needed is computed again.
            queries, keys, _ = last.attn.qkv(last.norm1(tokens)).unflatten(2, (3, last.attn.num_heads, -1)).unbind(2)
            scores = torch.einsum("bhd,bphd->bhp", queries[:, 0] * last.attn.scale, keys[:, first_patch:])
            features = model.norm(last(tokens))[:, first_patch:]
        grid = model.patch_embed.grid_size
        return features.mT.unflatten(2, grid), scores.float().softmax(2).mean(1).unflatten(1, grid)
