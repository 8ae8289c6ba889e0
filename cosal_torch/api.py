"""The two functions that most callers need."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from cosal_torch.finishing.enlarging import enlarge_smoothly
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.group import Group, hold_prompted
from cosal_torch.io.images import Source
from cosal_torch.methods import SINGLE_IMAGE_METHODS, SINGLE_IMAGE_SIZE, shared_method, single_image_saliency
from cosal_torch.prompt import PromptsByPlace
from cosal_torch.registry import DEFAULT_METHOD
from cosal_torch.result import Result
from cosal_torch.runtime.checks import check_choice, check_images
from cosal_torch.runtime.chunks import in_chunks
from cosal_torch.runtime.devices import check_device, resolve_device
from cosal_torch.runtime.precision import in_float32


@in_float32
def cosaliency(
    images: Iterable[Source],
    method: str = DEFAULT_METHOD,
    device: torch.device | str | None = None,
    *,
    prompts: PromptsByPlace | None = None,
    tiles: int = 1,
    refine: str | None = None,
    refiner: str | None = None,
    **options: Any,
) -> Result:
    """Find the object that images share, or with a learned method the main object of one.

    Args:
        images: paths, bytes, binary file objects, PIL images, HWC arrays or CHW tensors, of any sizes.
        method: `lite`, `semantic`, `appearance` or `paper`.
        device: where to compute and return results. The default is CUDA where there is one.
        prompts: which object is meant, by the places of some of the images. With labels, several classes are.
        tiles: also look at that many overlapping parts along each side of an image, for small objects.
        refine: `"sam"` to redraw the masks with SAM 2.
        refiner: the name or folder of another SAM 2 model.
        options: the method's parameters.
    """
    (sources, prompts), device = hold_prompted(images, method, prompts), resolve_device(device)
    finder, refiner = shared_method(method, device, **options), choose_refiner(refine, refiner, device)
    return Group.read(sources, finder, prompts, refiner, tiles).find(finder)


@in_float32
def saliency(images: Tensor, method: str = "prior") -> Tensor:
    """Single-image saliency: (B, 3, H, W), uint8 or floats in [0, 1] -> (B, H, W) in [0, 1], on the same device.

    `method` is `prior`, `itti`, `frequency_tuned`, `spectral_residual`, `sism` or `csi`.
    """
    check_choice("method", method, SINGLE_IMAGE_METHODS)
    check_images(images, "B")
    check_device(images.device)
    if not len(images):
        return images.new_empty(images[:, 0].shape, dtype=torch.float32)

    def compute(chunk: Tensor) -> list[Tensor]:
        maps = single_image_saliency(resize_images(chunk, SINGLE_IMAGE_SIZE), method)
        return [enlarge_smoothly(maps, (chunk.shape[2], chunk.shape[3]))]

    return in_chunks(compute, [images], images.device)[0]
