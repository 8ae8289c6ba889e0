"""The pictures that can be saved of one image."""

from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.io.images import Size, flatten_alpha, read_channels, split_alpha
from cosal_torch.result import enlarge

_THUMBNAIL_SIDE = 240
_TINT = (255, 40, 120)


def overlay(image: Tensor, mask: Tensor) -> Tensor:
    """Dim what lies outside a (H, W) bool mask, and outline it."""
    width = max(1, max(mask.shape) // 300)
    padded = F.pad(mask[None].to(torch.uint8), (width,) * 4, mode="replicate")[0].bool()
    rows, columns = padded[:, width:-width], padded[width:-width]
    inner = rows[: -2 * width] & rows[2 * width :] & columns[:, : -2 * width] & columns[:, 2 * width :]
    tint = torch.tensor(_TINT, dtype=torch.uint8)[:, None, None]
    return torch.where(mask & ~inner, tint, torch.where(mask, image, image // 3))


class Pictures:
    """Full-size pictures from one image's working map and mask, each made once and only if needed."""

    def __init__(self, path: str, size: Size, image: Tensor, saliency: Tensor, mask: Tensor, sharp_map: bool) -> None:
        self._path, self._size, self._sharp_map = path, size, sharp_map
        self._image, self._saliency, self._mask = image[None], saliency[None], mask[None]
        self.window = [0, 0, size[1], size[0]]

    def draw(self, kind: str) -> Tensor:
        """-> (H, W) or (C, H, W) uint8."""
        painters: dict[str, Callable[[], Tensor]] = {
            "maps": lambda: to_uint8(self.map),
            "masks": lambda: self.mask.to(torch.uint8) * 255,
            "cutouts": self._cutout,
            "overlays": lambda: overlay(self.original, self.mask),
            "weighted": lambda: to_uint8(self.original * (self.map / 255)),
            "crops": self._crop,
            "thumbnails": self._thumbnail,
        }
        return painters[kind]()

    @cached_property
    def channels(self) -> Tensor:
        channels = read_channels(self._path)
        if channels.shape[1:] != self._size:
            raise ValueError("the file changed while it was being processed")
        return channels

    @cached_property
    def original(self) -> Tensor:
        return flatten_alpha(self.channels)

    @cached_property
    def map(self) -> Tensor:
        return enlarge(self._saliency, self._size, self._image, self.original[None] if self._sharp_map else None)[0]

    @cached_property
    def mask(self) -> Tensor:
        return enlarge(self._mask, self._size, self._image, self.original[None])[0]

    def _cutout(self) -> Tensor:
        colours, alpha = split_alpha(self.channels)
        alpha = self.mask[None].to(torch.uint8) * (255 if alpha is None else alpha)
        return torch.cat([colours * (alpha > 0), alpha])  # what was cut away must not linger under the transparency

    def _crop(self) -> Tensor:
        left, top, right, bottom = self.window
        colours, alpha = split_alpha(self.channels[:, top:bottom, left:right])
        return colours if alpha is None else torch.cat([colours * (alpha > 0), alpha])

    def _thumbnail(self) -> Tensor:
        height, width = (max(1, round(length * _THUMBNAIL_SIDE / max(self._size))) for length in self._size)
        small = resize(self.original[None], (height, width))
        return overlay(small[0], enlarge(self._mask, (height, width), self._image, small)[0])
