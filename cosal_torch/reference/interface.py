"""The reference's counterparts of `cosaliency` and `saliency`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from cosal_torch.reference import appearance, csi, paper, single_image
from cosal_torch.reference.groups import exemplars_first, support_weights
from cosal_torch.reference.image import resize, resize_image
from cosal_torch.reference.views import View

_METHODS: dict[str, Callable[..., tuple[list[ndarray], list[float]]]] = {
    "appearance": appearance.find,
    "paper": paper.find,
}
_SINGLE_IMAGE_METHODS: dict[str, Callable[[ndarray], ndarray]] = {
    "prior": appearance.object_prior,
    "itti": single_image.itti,
    "frequency_tuned": single_image.frequency_tuned,
    "spectral_residual": single_image.spectral_residual,
    "sism": single_image.sism,
    "csi": csi.csi,
}


def _check(images: Sequence[ndarray], method: str, methods: dict[str, Any]) -> None:
    if method not in methods:
        raise ValueError(f"the reference's method must be one of {', '.join(methods)}; got {method!r}")
    for image in images:
        if not isinstance(image, ndarray) or image.dtype != np.uint8:
            raise TypeError(f"the reference takes uint8 arrays, got {getattr(image, 'dtype', type(image).__name__)}")
        if image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ValueError(f"the reference takes (H, W, 3) arrays, got {image.shape}")


def cosaliency(
    images: Sequence[ndarray], method: str = "appearance", *, size: int = 128, exemplars: int = 16, **options: Any
) -> list[ndarray]:
    """Two or more (H, W, 3) uint8 arrays -> an (H, W) map of each."""
    _check(images, method, _METHODS)
    if len(images) < 2:
        raise ValueError(f"co-saliency needs two or more images, got {len(images)}; for one image use saliency")
    shrunk, exemplars = [resize_image(image, size) for image in images], min(exemplars, len(images))
    views = [View(image) for image in shrunk]
    order = exemplars_first(shrunk, views, exemplars)
    views = [views[index] for index in order]
    votes, shares = support_weights(views, exemplars)
    maps, _ = _METHODS[method]([view.shown for view in views], votes, shares, **options)
    maps = [view.undo(one) * (np.count_nonzero(shares) > 1) for view, one in zip(views, maps)]
    return [resize(maps[place], image.shape[:2]).clip(0, 1) for place, image in zip(order.argsort(), images)]


def saliency(image: ndarray, method: str = "prior") -> ndarray:
    """An (H, W, 3) uint8 array -> its (H, W) map."""
    _check([image], method, _SINGLE_IMAGE_METHODS)
    view = View(resize_image(image, 128))
    return resize(view.undo(_SINGLE_IMAGE_METHODS[method](view.shown)), image.shape[:2]).clip(0, 1)
