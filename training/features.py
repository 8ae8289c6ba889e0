"""DINOv2's features of training images."""

import torch
from torch import Tensor
from tqdm import tqdm

from cosal_torch.models.backbones import DINO_PATCH, Dino
from cosal_torch.runtime.precision import network_dtype

KEPT_SIDE = 18
"""Patches along a side of the features that are kept for each photo."""
_BATCH_ON_CPU, _BATCH_ON_GPU = 2, 128


def load_dino(backbone: str, side: int, device: torch.device) -> Dino:
    return Dino(backbone, side * DINO_PATCH).to(device, network_dtype(device))


@torch.no_grad()
def feature_planes(dino: Dino, images: Tensor) -> Tensor:
    """(B, 3, S, S) uint8 -> (B, D, g, g)."""
    return dino(images / 255)[0].float()


def kept_planes(photos: Tensor, backbone: str, side: int) -> Tensor:
    """(N, S, S, 3) uint8 -> (N, side, side, D) in half precision, on the CPU."""
    dino, photos = load_dino(backbone, side, photos.device), photos.permute(0, 3, 1, 2)
    batches = tqdm(photos.split(_BATCH_ON_CPU if photos.is_cpu else _BATCH_ON_GPU), "Features", mininterval=30)
    return torch.cat([feature_planes(dino, batch).permute(0, 2, 3, 1).half().cpu() for batch in batches])
