"""Signs that a mask is right, which need no ground truth."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.matching.palettes import palettes, rgb_bins

_SIDE = 128


class QualityCues[Value](NamedTuple):
    """The signs, in the order that `quality_cues` stacks them, or a weight for each."""

    presence: Value
    """Its log odds."""
    doubt: Value
    """The log of the map's undecided mass, against the mask's area."""
    agreement: Value
    """The soft IoU of the mask with the map."""
    area: Value
    log_area: Value
    raggedness: Value
    """The log of the outline's length, against the root of the area."""
    on_border: Value
    """The share of the image's border that the mask covers."""
    on_edges: Value
    """The log of how much stronger the image's edges are on the outline than elsewhere."""
    shared_colours: Value
    """How far the colours inside and outside overlap."""


def _mean(planes: Tensor) -> Tensor:
    return planes.mean((1, 2))


def quality_cues(masks: Tensor, images: Tensor, maps: Tensor, presence: Tensor) -> Tensor:
    """(B, s, s) masks of (B, 3, s, s) uint8 images, with their maps at any size and (B,) presence -> (B, signs)."""
    masks, maps = (resize(planes[:, None].float(), (_SIDE, _SIDE))[:, 0] for planes in (masks, maps))
    images, area = resize_images(images, _SIDE), _mean(masks).clamp(min=1e-4)
    shared, levels = _mean(masks * maps), images.float()
    crossings = [masks.diff(dim=axis).abs_() for axis in (1, 2)]
    steps = [levels.diff(dim=axis).abs_().sum(1) for axis in (2, 3)]
    outline = (_mean(crossings[0]) + _mean(crossings[1])).clamp(min=1e-5)
    step_on_outline = (_mean(crossings[0] * steps[0]) + _mean(crossings[1] * steps[1])) / outline
    inside, outside = palettes(rgb_bins(images), torch.stack([masks, 1 - masks], 1).flatten(2)).unbind(1)
    signs = QualityCues(
        presence=presence.logit(1e-3),
        doubt=(_mean((maps * (1 - maps)).clamp_(min=0).sqrt_()) / area + 0.01).log(),
        agreement=shared / (area + _mean(maps) - shared),
        area=area,
        log_area=area.log(),
        raggedness=(outline * _SIDE / area.sqrt()).log(),
        on_border=torch.cat([masks[:, 0], masks[:, -1], masks[..., 0], masks[..., -1]], 1).mean(1),
        on_edges=((step_on_outline + 3) / (_mean(steps[0]) / 2 + _mean(steps[1]) / 2 + 3)).log(),
        shared_colours=(inside * outside).sqrt().sum(1),
    )
    return torch.stack(signs, 1)
