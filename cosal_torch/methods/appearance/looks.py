"""How alike regions look, in colour and texture."""

from torch import Tensor

from cosal_torch.functional.regions.description import IS_COLOUR, Features
from cosal_torch.functional.regions.graph import gaussian_likeness
from cosal_torch.methods.appearance.weights import as_vector
from cosal_torch.runtime.constants import vector

_LEAST_CHROMA = 0.1  # two steps of Lab; a photo with less is black and white


def _chroma(features: Tensor) -> Tensor:
    return features[..., 1:3].abs().amax((-2, -1))


def likeness_within(features: Tensor, scales: Features[float]) -> Tensor:
    """(T, R, D) -> (T, R, R)."""
    scaled = features * as_vector(scales, features)
    return gaussian_likeness(scaled, scaled)


def likeness_across(features: Tensor, exemplars: Tensor, scales: Features[float]) -> Tensor:
    """(T, R, D) and (T, K, R, D) -> (T, K, exemplar's R, R). Where either is black and white, colour is left out."""
    is_greyed = _chroma(features)[:, None].minimum(_chroma(exemplars)) <= _LEAST_CHROMA
    kept = 1 - is_greyed[..., None, None] * vector(features, *IS_COLOUR)
    pair_scales = as_vector(scales, features) * kept
    rows, columns = exemplars * pair_scales, features[:, None] * pair_scales
    return gaussian_likeness(rows.flatten(0, 1), columns.flatten(0, 1)).unflatten(0, exemplars.shape[:2])
