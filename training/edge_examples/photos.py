"""The photos with fine masks, held on the training device, and crops of them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cosal_torch.runtime.threads import map_in_threads, own_cores
from training.edge_examples.sampling import (
    chance,
    log_uniform,
    off_centre,
    outline_places,
    rotated,
    sampled,
    uniform,
)

_HELD_SIDE = 320  # stretched to a square, as working images are; all of DUTS then takes 4.3 GB
_SEARCH_STEP = 4  # pixels between those that are searched for the outline


def _read(image: Path, mask: Path) -> Tensor:
    square = _HELD_SIDE, _HELD_SIDE
    planes = Image.open(image).convert("RGB").resize(square), Image.open(mask).convert("L").resize(square)
    return torch.from_numpy(np.dstack(planes)).permute(2, 0, 1)


def load_photos(data: Path, device: torch.device | None) -> Tensor:
    """(N, 4, S, S) uint8: each photo of `duts`, and its mask."""
    images, masks = data / "duts/images", data / "duts/masks"
    if not (paths := sorted(images.glob("*/*.jpg"))):
        raise FileNotFoundError(f"there are no photos in the folders of {images}")
    photos = torch.empty(len(paths), 4, _HELD_SIDE, _HELD_SIDE, dtype=torch.uint8, device=device)
    read = map_in_threads(
        lambda path: _read(path, masks / path.relative_to(images).with_suffix(".png")), paths, own_cores()
    )
    for row, photo in zip(photos, read):
        row.copy_(photo)
    return photos


def _recoloured(images: Tensor) -> Tensor:
    images = images.where(chance(images, 0.8), images.flip(1))
    images = images.mean(1, keepdim=True).lerp(images, uniform(images, 0.5, 1.4) * chance(images, 0.95))
    gain = log_uniform(images, 0.6, 1.25) * log_uniform(images, 0.88, 1.12, channels=3)
    return (images * gain + uniform(images, -0.06, 0.1)).clamp_(0, 1)


def crops(photos: Tensor, side: int, zooms: tuple[float, float], on_outline: bool = True) -> tuple[Tensor, Tensor]:
    """Augmented (B, 3, side, side) images and (B, 1, side, side) masks in [0, 1], with the outline near the middle."""
    planes = photos.float()
    searched = planes[:, 3:, ::_SEARCH_STEP, ::_SEARCH_STEP]
    centre_x, centre_y = outline_places(searched if on_outline else torch.rand_like(searched))
    x, y = off_centre(planes.new_empty(len(planes), side))
    x, y = rotated(x * uniform(planes, -1, 1).sign(), y, uniform(planes, -0.3, 0.3))
    zoom, stretch = log_uniform(planes, *zooms), log_uniform(planes, 0.8, 1.25)
    cropped = sampled(planes, _SEARCH_STEP * centre_x + x / (zoom * stretch), _SEARCH_STEP * centre_y + y / zoom)
    cropped /= 255
    return _recoloured(cropped[:, :3]), cropped[:, 3:].clamp(0, 1)
