"""The photos with fine masks and `lite`'s maps of them, held on the training device, and crops of them."""

from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.module import CoSaliency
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

_HELD_SIDE = 320  # stretched to a square, as working images are; all of DUTS then takes 5.4 GB
_FINDING_SIDE = 224  # at its own size, `lite` knows these photos too well to err as it does on others
_AT_A_TIME = 16  # photos
_SUREST = 8.0  # log odds, which are held in a byte
_LEAST_IOU = 0.6  # a map that is worse shows another object, which is no fault of its edge
_SEARCH_STEP = 4  # pixels between those that are searched for the outline


class Crops(NamedTuple):
    """Each is (B, C, S, S) in [0, 1]."""

    images: Tensor
    masks: Tensor
    maps: Tensor


def _read(image: Path, mask: Path) -> Tensor:
    square = _HELD_SIDE, _HELD_SIDE
    planes = Image.open(image).convert("RGB").resize(square), Image.open(mask).convert("L").resize(square)
    return torch.from_numpy(np.dstack(planes)).permute(2, 0, 1)


def _with_maps(photos: Tensor, finder: CoSaliency) -> Tensor:
    """(B, 4, S, S) -> (b, 5, S, S), of those whose object was found."""
    maps = finder(photos[:, None, :3]).maps[:, 0]
    found, true = maps > 0.5, photos[:, 3] > 127
    is_found = (found & true).sum((1, 2)) > _LEAST_IOU * (found | true).sum((1, 2))
    return torch.cat([photos, to_uint8(0.5 + maps.logit() / (2 * _SUREST))[:, None]], 1)[is_found]


def load_photos(data: Path, device: torch.device) -> Tensor:
    """(N, 5, S, S) uint8: photos of `duts`, their masks, and the log odds that `lite` gives for each alone."""
    images, masks = data / "duts/images", data / "duts/masks"
    if not (paths := sorted(images.glob("*/*.jpg"))):
        raise FileNotFoundError(f"there are no photos in the folders of {images}")
    photos = torch.empty(len(paths), 5, _HELD_SIDE, _HELD_SIDE, dtype=torch.uint8, device=device)
    read = map_in_threads(
        lambda path: _read(path, masks / path.relative_to(images).with_suffix(".png")), paths, own_cores()
    )
    finder, count = CoSaliency("lite", size=_FINDING_SIDE).to(device), 0
    for batch in batched(read, _AT_A_TIME):
        kept = _with_maps(torch.stack(batch).to(device), finder)
        photos[count : count + len(kept)] = kept
        count += len(kept)
    return photos[:count]


def _recoloured(images: Tensor) -> Tensor:
    images = images.where(chance(images, 0.8), images.flip(1))
    images = images.mean(1, keepdim=True).lerp(images, uniform(images, 0.5, 1.4) * chance(images, 0.95))
    gain = log_uniform(images, 0.6, 1.25) * log_uniform(images, 0.88, 1.12, channels=3)
    return (images * gain + uniform(images, -0.06, 0.1)).clamp_(0, 1)


def crops(photos: Tensor, side: int, zooms: tuple[float, float], on_outline: bool = True) -> Crops:
    """Augmented, with the outline near the middle."""
    planes = photos.float()
    searched = planes[:, 3:4, ::_SEARCH_STEP, ::_SEARCH_STEP]
    centre_x, centre_y = outline_places(searched if on_outline else torch.rand_like(searched))
    x, y = off_centre(planes.new_empty(len(planes), side))
    x, y = rotated(x * uniform(planes, -1, 1).sign(), y, uniform(planes, -0.3, 0.3))
    zoom, stretch = log_uniform(planes, *zooms), log_uniform(planes, 0.8, 1.25)
    cropped = sampled(planes, _SEARCH_STEP * centre_x + x / (zoom * stretch), _SEARCH_STEP * centre_y + y / zoom)
    images, masks, logits = (cropped / 255).split([3, 1, 1], 1)
    return Crops(_recoloured(images), masks.clamp(0, 1), (2 * _SUREST * (logits - 0.5)).sigmoid_())
