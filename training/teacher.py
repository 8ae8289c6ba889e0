"""DINOv2's features of a batch: `semantic`'s input, and what `lite`'s embedding is taught to imitate."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from cosal_torch.models.backbones import DINO_PATCH, BackboneFeatures, Dino
from cosal_torch.models.layers import to_tokens, unit
from cosal_torch.runtime.precision import network_dtype
from training.corpus import Corpus
from training.scenes import Layers, render_planes

KEPT_SIDE = 18
"""Patches along a side of the features that are kept for each photo."""
_BATCH_ON_CPU, _BATCH_ON_GPU = 2, 128
_AXES_PHOTOS = 128  # that the principal axes are found from


def _load(backbone: str, side: int, device: torch.device) -> Dino:
    return Dino(backbone, side * DINO_PATCH).to(device, network_dtype(device))


@torch.no_grad()
def _planes(dino: Dino, images: Tensor) -> Tensor:
    """(B, 3, S, S) uint8 -> (B, D + 1, g, g): the features, and last the attention as a multiple of its mean."""
    features, attention = dino(images / 255)
    return torch.cat([features.float(), attention[:, None] * attention[0].numel()], 1)


def _kept_planes(corpus: Corpus, backbone: str, file: Path) -> Tensor:
    """Of every photo, in half precision, with channels last."""
    if not file.exists():
        dino, photos = _load(backbone, KEPT_SIDE, corpus.photos.device), corpus.photos.permute(0, 3, 1, 2)
        batches = tqdm(photos.split(_BATCH_ON_CPU if photos.is_cpu else _BATCH_ON_GPU), "Features", mininterval=30)
        planes = [_planes(dino, batch).permute(0, 2, 3, 1).half().cpu() for batch in batches]
        np.save(partial := file.with_suffix(".partial.npy"), torch.cat(planes).numpy())
        partial.replace(file)
    return torch.from_numpy(np.load(file, "c")).to(corpus.photos.device)


class Teacher:
    """With `kept_in`, each photo's features are computed once, and then warped and layered as its pixels are.

    That is a little less true, but a CPU would otherwise spend most of its time here.
    """

    def __init__(self, corpus: Corpus, backbone: str, side: int, kept_in: Path | None) -> None:
        self._corpus, self._side = corpus, side
        rows = torch.linspace(0, len(corpus.photos) - 1, _AXES_PHOTOS).long()
        if kept_in:
            self._kept: Tensor | None = _kept_planes(corpus, backbone, kept_in)
            sample = self._kept[rows].permute(0, 3, 1, 2)
        else:
            self._kept, self._dino = None, _load(backbone, side, corpus.photos.device)
            sample = _planes(self._dino, corpus.photos[rows].permute(0, 3, 1, 2))
        tokens = unit(to_tokens(sample[:, :-1])).flatten(0, 1)
        self._axes = torch.linalg.eigh(tokens.T @ tokens).eigenvectors.flip(1)

    def features(self, images: Tensor, layers: Sequence[Layers]) -> BackboneFeatures:
        if self._kept is None:
            planes = _planes(self._dino, images)
        else:
            planes = render_planes(layers, self._corpus, self._kept, self._side)
        return BackboneFeatures([planes[:, :-1]], F.relu(planes[:, -1]), True)

    def embedding(self, images: Tensor, layers: Sequence[Layers], depth: int) -> Tensor:
        """(T, P, depth) unit vectors, along the features' principal axes."""
        return unit(to_tokens(self.features(images, layers).levels[0]) @ self._axes[:, :depth])
