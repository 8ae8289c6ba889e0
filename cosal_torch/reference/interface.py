"""The reference's counterparts of `cosaliency` and `saliency`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from cosal_torch.reference import appearance, csi, paper, single_image
from cosal_torch.reference.image import resize, resize_image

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


def exemplars_first(images: list[ndarray], count: int) -> ndarray:
    """Indices: `count` exemplars spread from dark to bright, then the rest."""
    stack, total = np.stack(images).astype(np.int64), len(images)
    rows = stack.sum(2).transpose(0, 2, 1).reshape(total, -1)
    tie_break = rows @ np.arange(rows.shape[1]) + stack[:, :, : stack.shape[2] // 2].sum((1, 2, 3))
    order = np.lexsort([tie_break % 2**30, rows.sum(1)])
    return order[((np.arange(total) * count + total // 2) % total >= count).argsort(kind="stable")]


def cosaliency(
    images: Sequence[ndarray], method: str = "appearance", *, size: int = 128, exemplars: int = 16, **options: Any
) -> list[ndarray]:
    """Two or more (H, W, 3) uint8 arrays -> an (H, W) map of each."""
    _check(images, method, _METHODS)
    if len(images) < 2:
        raise ValueError(f"co-saliency needs two or more images, got {len(images)}; for one image use saliency")
    shrunk, exemplars = [resize_image(image, size) for image in images], min(exemplars, len(images))
    order = exemplars_first(shrunk, exemplars)
    maps, _ = _METHODS[method]([shrunk[index] for index in order], exemplars, **options)
    return [resize(maps[place], image.shape[:2]).clip(0, 1) for place, image in zip(order.argsort(), images)]


def saliency(image: ndarray, method: str = "prior") -> ndarray:
    """An (H, W, 3) uint8 array -> its (H, W) map."""
    _check([image], method, _SINGLE_IMAGE_METHODS)
    return resize(_SINGLE_IMAGE_METHODS[method](resize_image(image, 128)), image.shape[:2]).clip(0, 1)
