"""The co-saliency and single-image methods, by name."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from cosal_torch.functional import csi, frequency_tuned, itti, sism, spectral_residual
from cosal_torch.methods.appearance import Appearance, object_prior
from cosal_torch.methods.base import Method
from cosal_torch.methods.paper import Paper
from cosal_torch.methods.semantic import Semantic
from cosal_torch.runtime.checks import check_choice

METHODS: dict[str, Callable[..., Method]] = {"appearance": Appearance, "paper": Paper, "semantic": Semantic}

SINGLE_IMAGE_METHODS: dict[str, Callable[[Tensor], Tensor]] = {
    "prior": object_prior,
    "itti": itti,
    "frequency_tuned": frequency_tuned,
    "spectral_residual": spectral_residual,
    "sism": sism,
    "csi": csi,
}
SINGLE_IMAGE_SIZE = 128


def create_method(name: str, **options: Any) -> Method:
    check_choice("method", name, METHODS)
    return METHODS[name](**options)
