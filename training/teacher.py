"""DINOv2's features of a batch: `semantic`'s input, and what `lite`'s embedding is taught to imitate."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.models.backbones import BackboneFeatures
from cosal_torch.models.layers import to_tokens, unit
from training.corpus import Corpus
from training.features import feature_planes, load_dino
from training.scenes import Layers, render_planes

_AXES_PHOTOS = 128  # that the principal axes are found from


class Teacher:
    """With no `backbone` to run, the corpus's features of each photo are warped and layered as its pixels are.

    That is a little less true, but a CPU would otherwise spend most of its time here.
    """

    def __init__(self, corpus: Corpus, side: int, backbone: str | None) -> None:
        self._corpus, self._side = corpus, side
        self._dino = load_dino(backbone, side, corpus.photos.device) if backbone else None
        rows = torch.linspace(0, len(corpus.photos) - 1, _AXES_PHOTOS).long()
        tokens = unit(corpus.features[rows][..., :-1]).flatten(0, 2)
        self._axes = torch.linalg.eigh(tokens.T @ tokens).eigenvectors.flip(1)

    def features(self, images: Tensor, layers: Sequence[Layers]) -> BackboneFeatures:
        if self._dino is None:
            planes = render_planes(layers, self._corpus, self._corpus.features, self._side)
        else:
            planes = feature_planes(self._dino, images)
        return BackboneFeatures([planes[:, :-1]], F.relu(planes[:, -1]), True)

    def embedding(self, images: Tensor, layers: Sequence[Layers], depth: int) -> Tensor:
        """(T, P, depth) unit vectors, along the features' principal axes."""
        return unit(to_tokens(self.features(images, layers).levels[0]) @ self._axes[:, :depth])
