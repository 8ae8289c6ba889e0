"""The co-saliency and single-image methods. They know nothing of files or results."""

from collections.abc import Callable
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from cosal_torch import registry
from cosal_torch.functional.image.views import choose_views, out_of_view, view_images
from cosal_torch.methods.interface import Method
from cosal_torch.runtime.checks import check_choice

METHODS: dict[str, type[Method]] = {name: resolve_name(entry.home) for name, entry in registry.METHODS.items()}
SINGLE_IMAGE_METHODS: dict[str, Callable[[Tensor], Tensor]] = {
    name: resolve_name(home) for name, home in registry.SINGLE_IMAGE_METHODS.items()
}
SINGLE_IMAGE_SIZE = 128


def check_options(name: str, options: dict[str, Any]) -> None:
    check_choice("method", name, METHODS)
    parameters = registry.METHODS[name].parameters
    if unknown := [option for option in options if option not in parameters]:
        raise TypeError(f"{name} has no parameter {unknown[0]!r}; its parameters are {', '.join(parameters)}")


def create_method(name: str, **options: Any) -> Method:
    check_options(name, options)
    return METHODS[name](**options)


@lru_cache(maxsize=4, typed=True)
def _kept_method(name: str, device: torch.device, **options: Any) -> Method:
    with torch.inference_mode(False):  # later calls may come from outside it
        return create_method(name, **options).to(device)


def shared_method(name: str, device: torch.device, **options: Any) -> Method:
    """A method that is kept between calls, so that its backbone loads once. It must not be changed or handed out."""
    check_options(name, options)
    if any(callable(value) or isinstance(value, list | tuple) for value in options.values()):
        return create_method(name, **options).to(device)
    return _kept_method(name, device, **options)


def single_image_saliency(images: Tensor, name: str) -> Tensor:
    """(B, 3, S, S) uint8 -> (B, S, S), as seen through each image's view."""
    views, _, shows_something = choose_views(images)
    return out_of_view(SINGLE_IMAGE_METHODS[name](view_images(images, views)), views) * shows_something[:, None, None]
