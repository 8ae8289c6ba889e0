"""The frozen, pretrained networks that give patch features."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from cosal_torch.functional.image.filters import resize
from cosal_torch.models.layers import Depthwise
from cosal_torch.registry import BACKBONES, REVISIONS
from cosal_torch.runtime.constants import vector
from cosal_torch.runtime.precision import attention_for_any_shape, network_dtype, network_precision

Extractor = Callable[[Tensor], Tensor | tuple[Tensor, Tensor]]
"""A user's own backbone: (B, 3, S, S) in [0, 1] -> (B, D, h, w) features, or those and a (B, h, w) map of attention."""

DINO_PATCH, MOBILE_PATCH = 14, 16


class BackboneFeatures(NamedTuple):
    levels: list[Tensor]
    """(B, C, h, w) each, from the finest to the coarsest."""
    attention: Tensor
    """(B, g, g), not negative: where the backbone looks."""
    is_default: bool
    """Whether the features are those that our own weights were trained on."""


def _load(name: str, method: str, **options: Any) -> Any:
    import timm  # here, since it takes a second to import

    repository = name if "/" in name else f"timm/{name}"
    pinned = f"{repository}@{REVISIONS[repository]}" if repository in REVISIONS else repository
    source = f"local-dir:{name}" if os.path.isdir(name) else f"hf-hub:{pinned}"
    try:
        with torch.random.fork_rng(devices=[]):  # timm draws initial weights before it loads the real ones
            return timm.create_model(source, pretrained=True, **options).float().eval().requires_grad_(False)
    except Exception as error:  # the hub, its HTTP client and timm each have their own types
        raise OSError(
            f"could not load the backbone {name!r}. It must be in timm's format, like {BACKBONES[method]}, and its "
            "first use needs to reach huggingface.co. Offline, either download its config.json and model.safetensors "
            "elsewhere and pass their folder as the backbone (--set backbone=FOLDER), or use --method appearance, "
            f"which needs no download. The cause: {error}"
        ) from error


def _is_default(model: Any, method: str) -> bool:
    return model.pretrained_cfg.get("architecture") == BACKBONES[method].removeprefix("timm/").split(".")[0]


class _Pretrained(nn.Module):
    model: Any

    def train(self, mode: bool = True) -> "_Pretrained":
        return super().train(False)

    def standardised(self, images: Tensor, side: int) -> Tensor:
        mean, std = (vector(images, *self.model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
        return torch.addcmul(-mean / std, resize(images, (side, side)), 1 / std)


class Dino(_Pretrained):
    """(B, 3, S, S) in [0, 1] -> (B, D, h, w) patch features and the class token's (B, h, w) attention on them."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.side = round(size / DINO_PATCH) * DINO_PATCH
        self.model = _load(name, "semantic", num_classes=0, img_size=self.side, weight_init="skip")
        self.is_default = _is_default(self.model, "semantic")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        model, last = self.model, self.model.blocks[-1]
        images = self.standardised(images, self.side).to(model.pos_embed.dtype)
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


def extracted(extractor: Extractor, images: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Features and attention, on a grid of `side`, of (B, 3, S, S) images in [0, 1]. Attention is even by default."""
    output = extractor(images)
    features, *attention = output if isinstance(output, tuple) else (output,)
    if not isinstance(features, Tensor) or features.ndim != 4 or features.shape[0] != images.shape[0]:
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(f"the backbone must return ({len(images)}, D, h, w) features, got {got}")
    focus = attention[0][:, None] if attention else torch.ones_like(features[:, :1])
    features, focus = (resize(planes.float(), (side, side)) for planes in (features, focus))
    return features, focus[:, 0]


def _fold_norms(parent: Any, convolution: str = "conv", norm: str = "bn") -> None:
    """timm's norm layers hold the activation too, which stays."""
    layer = getattr(parent, norm)
    setattr(parent, convolution, fuse_conv_bn_eval(getattr(parent, convolution), layer))
    setattr(parent, norm, layer.act)


class MobileNet(_Pretrained):
    """(B, 3, S, S) in [0, 1] -> features at strides of 4, 8, 16 and 32."""

    CHANNELS = (32, 64, 96, 960)

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.side, self.model = size, _load(name, "lite")
        if not _is_default(self.model, "lite"):
            raise ValueError(f"lite's backbone must be {BACKBONES['lite']} or a folder that holds it, got {name!r}")
        del self.model.conv_head, self.model.norm_head, self.model.classifier
        _fold_norms(self.model, "conv_stem", "bn1")
        for module in list(self.model.modules()):
            if hasattr(module, "bn"):
                _fold_norms(module)
            elif hasattr(module, "conv") and hasattr(module, "bn1"):
                _fold_norms(module, norm="bn1")
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                module.__class__ = Depthwise
        self.model.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> BackboneFeatures:
        planes = self.standardised(images, self.side).to(self.model.conv_stem.weight.dtype)
        with network_precision(images.device):
            levels = self.model.forward_intermediates(
                planes.contiguous(memory_format=torch.channels_last), len(self.CHANNELS), intermediates_only=True
            )
        activation = levels[-1].mean(1, keepdim=True).float()
        return BackboneFeatures(levels, resize(activation, levels[-2].shape[2:])[:, 0], True)
