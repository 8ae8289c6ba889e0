"""Transforms in the style of torchvision's v2. They take unnormalised images, and keep masks and boxes aligned."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torchvision import tv_tensors
from torchvision.transforms import v2

from cosal_torch.api import saliency
from cosal_torch.common_object import Fitted
from cosal_torch.data.samples import label_of
from cosal_torch.functional.saliency.crops import best_crops, whole_pixel_boxes
from cosal_torch.io.images import read_image, read_pixels
from cosal_torch.io.profiles import to_srgb
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.runtime.checks import check_choice, check_images, check_number
from cosal_torch.runtime.devices import resolve_device


def _sample_of(inputs: tuple[Any, ...]) -> Any:
    """A transform's arguments, with any mapping, such as transformers' `BatchFeature`, as a plain dict."""
    sample = inputs if len(inputs) > 1 else inputs[0]
    return tree_map_only(Mapping, _as_dict, sample, is_leaf=_is_mapping)


def _is_mapping(part: Any) -> bool:
    return isinstance(part, Mapping)


def _as_dict(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: _sample_of((part,)) for key, part in mapping.items()}


def _first_image(sample: Any) -> Any:
    """The first that is marked as an image, or else the first tensor shaped like one."""
    parts = tree_leaves(sample)
    marked = [part for part in parts if isinstance(part, tv_tensors.Image | Image.Image)]
    images = marked or [part for part in parts if type(part) is Tensor and part.ndim >= 3]
    if not images:
        raise TypeError("the sample holds no PIL image, tv_tensors.Image or plain (C, H, W) tensor")
    return images[0]


def _named_labels(sample: Any) -> Iterator[Tensor]:
    """Those under a label's key, in dicts at any depth."""
    for mapping in filter(_is_mapping, tree_leaves(sample, is_leaf=_is_mapping)):
        if isinstance(labels := label_of(mapping), Tensor):
            yield labels
        yield from _named_labels(list(mapping.values()))


def _in_rgb(image: Image.Image | Tensor) -> Tensor:
    """-> (3, H, W) or (B, 3, H, W) uint8."""
    if isinstance(image, Image.Image):
        image = image.copy()
        image.info = {key: value for key, value in image.info.items() if key in ("transparency", "icc_profile")}
        pixels = read_pixels(image)  # with no EXIF: the other transforms use the pixels as stored, and so must this
        return to_srgb(pixels.flattened(), pixels.profile)
    if image.ndim != 4:
        return read_image(image)
    return torch.stack([read_image(one) for one in image]) if len(image) else image.new_empty(0, 3, *image.shape[2:])


class _SaliencyTransform(v2.Transform):
    def __init__(self, method: str | Fitted = "prior") -> None:
        super().__init__()
        if not isinstance(method, Fitted):
            check_choice("method, if not a fitted object,", method, SINGLE_IMAGE_METHODS)
        self.method = method

    def _maps(self, images: Tensor) -> Tensor:
        """(..., 3, H, W) -> (B, H, W)."""
        batch = images.reshape(-1, *images.shape[-3:])
        if isinstance(self.method, str):
            return saliency(batch, self.method)
        resolve_device(self.method.method.device)  # which explains that a worker cannot use CUDA
        return self.method(batch).maps.to(images.device)


class AttachSaliency(_SaliencyTransform):
    """Add the image's map, or a batch's maps, to the sample: under "saliency" in a dict, otherwise as a last element.

    The map is a float `tv_tensors.Mask`, so later transforms move it with the image and leave its values alone.
    """

    def forward(self, *inputs: Any) -> Any:
        sample = _sample_of(inputs)
        image = _in_rgb(_first_image(sample))
        attached = tv_tensors.Mask(self._maps(image).view(*image.shape[:-3], *image.shape[-2:]))
        if isinstance(sample, Mapping):
            return {**sample, "saliency": attached}
        return (*sample, attached) if isinstance(sample, tuple | list) else (sample, attached)


class SalientCrop(_SaliencyTransform):
    """Crop to the most salient window of `aspect` (width over height), at `scale` times the largest that fits.

    Each image of a batch gets its own window.
    """

    def __init__(self, aspect: float = 1.0, scale: float = 1.0, method: str | Fitted = "prior") -> None:
        super().__init__(method)
        check_number("aspect", aspect, 1e-4, 1e4)
        check_number("scale", scale, 0.01, 1)
        self.aspect, self.scale = aspect, scale

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        image = _in_rgb(_first_image(flat_inputs))
        boxes = whole_pixel_boxes(best_crops(self._maps(image), self.aspect, scale=self.scale).boxes).tolist()
        windows = [(top, left, bottom - top, right - left) for left, top, right, bottom in boxes]
        return {"windows": windows, "is_batch": image.ndim == 4}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        windows = params["windows"]
        if not params["is_batch"]:
            return v2.functional.crop(inpt, *windows[0])
        if not isinstance(inpt, Tensor) or inpt.ndim < 3 or len(inpt) != len(windows):
            raise ValueError("with a batch, only a stack of its images or masks can be cropped; crop boxes by sample")
        crops = [v2.functional.crop(one.as_subclass(Tensor), *window) for one, window in zip(inpt, windows)]
        return _like(torch.stack(crops), inpt) if crops else inpt


def _like(planes: Tensor, like: Tensor) -> Tensor:
    return tv_tensors.wrap(planes, like=like) if isinstance(like, tv_tensors.TVTensor) else planes


class SaliencyMix(_SaliencyTransform):
    """CutMix for a batch, in which each image receives the most salient box of the one before it.

    Call it as `mix(images, labels, *masks)` on (B, 3, H, W) images, (B,) classes or (B, classes) probabilities,
    and any (B, ..., H, W) masks. It returns them mixed, the labels as probabilities in proportion to area.
    They may also come in nested dicts, with the labels under "label", "labels" or "target".
    Each box's share of the image is drawn from Beta(alpha, alpha).
    """

    def __init__(self, num_classes: int, alpha: float = 1.0, method: str | Fitted = "prior") -> None:
        super().__init__(method)
        check_number("num_classes", num_classes, 1, whole=True)
        check_number("alpha", alpha, 1e-6)
        self.num_classes, self.alpha = num_classes, alpha

    def forward(self, *inputs: Any) -> Any:
        sample = _sample_of(inputs)
        images, labels = _first_image(sample), next(_named_labels(sample), label_of(sample))
        check_images(images, "B")
        if not isinstance(labels, Tensor):
            raise TypeError('mixing needs a tensor of labels: after the images, or in a dict under "labels"')
        planes = [
            part for part in tree_leaves(sample) if isinstance(part, Tensor) and part.ndim > 1 and part is not labels
        ]
        batch, _, height, width = images.shape
        if labels.shape not in ((batch,), (batch, self.num_classes)):
            raise ValueError(f"labels must be ({batch},) or ({batch}, {self.num_classes}), got {tuple(labels.shape)}")
        if any(one.ndim < 3 or (len(one), *one.shape[-2:]) != (batch, height, width) for one in planes):
            raise ValueError(f"only masks of shape ({batch}, ..., {height}, {width}) can be mixed, not boxes")

        shares = torch.distributions.Beta(self.alpha, self.alpha).sample((batch,))
        crops = best_crops(self._maps(images), width / height, scale=shares.sqrt().clamp(min=0.01))
        left, top, right, bottom = whole_pixel_boxes(crops.boxes).roll(1, 0).T[..., None, None]
        y, x = torch.arange(height, device=images.device)[:, None], torch.arange(width, device=images.device)
        pasted = (y >= top) & (y < bottom) & (x >= left) & (x < right)

        def paste(stack: Tensor) -> Tensor:
            where = pasted.view(batch, *[1] * (stack.ndim - 3), height, width)
            return _like(torch.where(where, stack.roll(1, 0), stack), stack)

        classes = (F.one_hot(labels.long(), self.num_classes) if labels.ndim == 1 else labels).float()
        share = pasted.float().mean((1, 2))[:, None].to(labels.device)
        mixed = {id(stack): paste(stack) for stack in planes} | {id(labels): classes.lerp(classes.roll(1, 0), share)}
        return tree_map(lambda part: mixed.get(id(part), part), sample)
