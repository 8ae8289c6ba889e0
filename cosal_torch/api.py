"""The two functions that most callers need."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.io.images import Source, list_sources, read_all_shrunk
from cosal_torch.methods import SINGLE_IMAGE_METHODS, SINGLE_IMAGE_SIZE, create_method
from cosal_torch.methods.base import find_in_groups
from cosal_torch.result import Result, Working, enlarge
from cosal_torch.runtime.checks import check_choice, check_group_size, check_images
from cosal_torch.runtime.chunks import in_chunks
from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import in_float32


@in_float32
def cosaliency(
    images: Iterable[Source], method: str = "appearance", device: torch.device | str | None = None, **options: Any
) -> Result:
    """Find the object that two or more images share.

    Args:
        images: paths, PIL images, HWC arrays or CHW tensors, of any sizes; uint8, or floats in [0, 1].
        method: `appearance`, `semantic` or `paper`.
        device: where to compute and return results. The default is CUDA where there is one.
        options: the method's parameters.
    """
    sources, device = list_sources(images), resolve_device(device)
    check_group_size(len(sources))
    finder = create_method(method, **options).to(device)
    shrunk, sizes = read_all_shrunk(sources, finder.size)
    maps, presence = find_in_groups(finder, shrunk[None], device)
    return Result(Working(shrunk, maps[0], finder.finish), presence[0].to(device), sizes, sources)


@in_float32
def saliency(images: Tensor, method: str = "prior") -> Tensor:
    """Single-image saliency: (B, 3, H, W), uint8 or floats in [0, 1] -> (B, H, W) in [0, 1], on the same device.

    `method` is `prior`, `itti`, `frequency_tuned`, `spectral_residual`, `sism` or `csi`.
    """
    check_choice("method", method, SINGLE_IMAGE_METHODS)
    check_images(images, "B")
    if not len(images):
        return images.new_empty(images[:, 0].shape, dtype=torch.float32)

    def compute(chunk: Tensor) -> tuple[Tensor]:
        shrunk = resize_images(chunk, SINGLE_IMAGE_SIZE)
        return (enlarge(SINGLE_IMAGE_METHODS[method](shrunk), (chunk.shape[2], chunk.shape[3]), shrunk, None),)

    return in_chunks(compute, [images], images.device)[0]
