"""Transforms in the style of torchvision's v2. They take unnormalised images, and keep masks and boxes aligned."""

from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from cosal_torch.api import saliency
from cosal_torch.functional.saliency.crops import best_crops, whole_pixel_boxes
from cosal_torch.io.images import read_image
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.runtime.checks import check_choice, check_images, check_number


def _first_image(parts: list[Any]) -> Tensor:
    """The sample's image as (3, H, W): the first that is marked as one, or else the first tensor shaped like one."""
    marked = [part for part in parts if isinstance(part, tv_tensors.Image | Image.Image)]
    images = marked or [part for part in parts if type(part) is Tensor and part.ndim >= 3]
    if not images:
        raise TypeError("the sample holds no PIL image, tv_tensors.Image or plain (C, H, W) tensor")
    image = images[0]
    if isinstance(image, Image.Image):
        image = image.copy()
        image.getexif().clear()  # the other transforms use the pixels as they are stored, and so must this
    return read_image(image)


class _SaliencyTransform(v2.Transform):
    def __init__(self, method: str = "prior") -> None:
        super().__init__()
        check_choice("method", method, SINGLE_IMAGE_METHODS)
        self.method = method


class AttachSaliency(_SaliencyTransform):
    """Add the image's map to the sample: under "saliency" in a dict, otherwise as a last element.

    The map is a float `tv_tensors.Mask`, so later transforms move it with the image and leave its values alone.
    """

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        parts = (
            sample.values() if isinstance(sample, dict) else sample if isinstance(sample, tuple | list) else [sample]
        )
        attached = tv_tensors.Mask(saliency(_first_image(list(parts))[None], self.method)[0])
        return {**sample, "saliency": attached} if isinstance(sample, dict) else (*parts, attached)


class SalientCrop(_SaliencyTransform):
    """Crop to the most salient window of `aspect` (width over height), at `scale` times the largest that fits."""

    def __init__(self, aspect: float = 1.0, scale: float = 1.0, method: str = "prior") -> None:
        super().__init__(method)
        check_number("aspect", aspect, 1e-4, 1e4)
        check_number("scale", scale, 0.01, 1)
        self.aspect, self.scale = aspect, scale

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        crops = best_crops(saliency(_first_image(flat_inputs)[None], self.method), self.aspect, scale=self.scale)
        left, top, right, bottom = whole_pixel_boxes(crops.boxes)[0].tolist()
        return {"top": top, "left": left, "height": bottom - top, "width": right - left}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return v2.functional.crop(inpt, **params)


class SaliencyMix(_SaliencyTransform):
    """CutMix for a batch, in which each image receives the most salient box of the one before it.

    Call it as `mix(images, labels, *masks)` on (B, 3, H, W) images, (B,) classes or (B, classes) probabilities,
    and any (B, ..., H, W) masks. It returns them mixed, the labels as probabilities in proportion to area.
    Each box's share of the image is drawn from Beta(alpha, alpha).
    """

    def __init__(self, num_classes: int, alpha: float = 1.0, method: str = "prior") -> None:
        super().__init__(method)
        check_number("num_classes", num_classes, 1, whole=True)
        check_number("alpha", alpha, 1e-6)
        self.num_classes, self.alpha = num_classes, alpha

    def forward(self, *inputs: Any) -> Any:
        images, labels, *masks = inputs if len(inputs) > 1 else inputs[0]
        check_images(images, "B")
        batch, _, height, width = images.shape
        if labels.shape not in ((batch,), (batch, self.num_classes)):
            raise ValueError(f"labels must be ({batch},) or ({batch}, {self.num_classes}), got {tuple(labels.shape)}")
        if any(mask.ndim < 3 or (len(mask), *mask.shape[-2:]) != (batch, height, width) for mask in masks):
            raise ValueError(f"only masks of shape ({batch}, ..., {height}, {width}) can be mixed, not boxes")

        shares = torch.distributions.Beta(self.alpha, self.alpha).sample((batch,))
        crops = best_crops(saliency(images, self.method), width / height, scale=shares.sqrt().clamp(min=0.01))
        left, top, right, bottom = whole_pixel_boxes(crops.boxes).roll(1, 0).T[..., None, None]
        y, x = torch.arange(height, device=images.device)[:, None], torch.arange(width, device=images.device)
        pasted = (y >= top) & (y < bottom) & (x >= left) & (x < right)

        def mix(planes: Tensor) -> Tensor:
            mixed = torch.where(pasted.view(batch, *[1] * (planes.ndim - 3), height, width), planes.roll(1, 0), planes)
            return tv_tensors.wrap(mixed, like=planes) if isinstance(planes, tv_tensors.TVTensor) else mixed

        labels = (F.one_hot(labels.long(), self.num_classes) if labels.ndim == 1 else labels).float()
        share = pasted.float().mean((1, 2))[:, None].to(labels.device)
        return mix(images), labels.lerp(labels.roll(1, 0), share), *map(mix, masks)
