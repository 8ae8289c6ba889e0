"""Bringing images to the working size, by one definition on every device and at every size."""

from torch import Tensor

from cosal_torch.functional.image.colour import round_to_uint8, to_uint8
from cosal_torch.functional.image.filters import filter_height, resize

_ROWS_PER_STRIP = 4
_LARGE = 3  # times the working size


def _shrink_height(images: Tensor, target: int) -> Tensor:
    """(B, 3, H, W) uint8 -> (B, 3, target, W) float32, a strip at a time, which spares a float copy of a photo."""
    channels_last = images.stride(1) == 1  # as decoders give them; either way a row is read as it lies
    rows = images.permute(0, 2, 3, 1).flatten(2) if channels_last else images
    shrunk = filter_height(rows, target, None, _ROWS_PER_STRIP)
    return shrunk.unflatten(2, (-1, 3)).permute(0, 3, 1, 2) if channels_last else shrunk


def resize_images(images: Tensor, side: int | tuple[int, int]) -> Tensor:
    """(B, 3, H, W) images -> (B, 3, side, side) uint8, or of that shape: antialiased bilinear, rounded once."""
    images, (height, width) = to_uint8(images), side if isinstance(side, tuple) else (side, side)
    if images.shape[-2:] == (height, width):
        return images.contiguous()
    is_large = min(images.shape[-2:]) >= _LARGE * height and images.shape[1] == 3
    planes = _shrink_height(images, height) if is_large else images.float()
    return round_to_uint8(resize(planes, (height, width))).contiguous()
