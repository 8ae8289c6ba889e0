"""DINOv2's features of a batch: what `lite`'s embedding is taught to imitate."""

from collections.abc import Sequence

import torch
from torch import Tensor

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
        tokens = unit(corpus.features[rows]).flatten(0, 2)
        self._axes = torch.linalg.eigh(tokens.T @ tokens).eigenvectors.flip(1)

    def embedding(self, images: Tensor, layers: Sequence[Layers], depth: int) -> Tensor:
        """(T, P, depth) unit vectors, along the features' principal axes."""
        if self._dino is None:
            planes = render_planes(layers, self._corpus, self._corpus.features, self._side)
        else:
            planes = feature_planes(self._dino, images)
        return unit(to_tokens(planes) @ self._axes[:, :depth])
