"""Carrying a mask to the size, and the edges, of the original."""

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.guided import colour_rules
from cosal_torch.functional.masks.morphology import dilate, erode

_CERTAIN = 2.0  # outweighs what a rule in the band can say, within a fraction of a working pixel
_SPECK_SHARE = 1 / 12_000  # of the image


def outline_rules(masks: Tensor, images: Tensor | None) -> Tensor:
    """(B, h, w) bool masks of (B, 3, h, w) images -> (B, 4, h, w) rules for `draw_outlines`.

    Colour decides only within a working pixel of the outline. Without images, the outline is merely smooth.
    """
    if images is None:
        return torch.nn.functional.pad(masks[:, None].float() - 0.5, (0, 0, 0, 0, 3, 0))
    rules = resize(colour_rules(masks, images), (masks.shape[1], masks.shape[2]))
    rules[:, :3] /= 255
    rules[:, 3] -= 0.5
    near, deep = dilate(masks), erode(masks)
    rules *= (near & ~deep)[:, None]
    rules[:, 3] += _CERTAIN * (deep.float() + near.float() - 1)
    return rules


def without_specks(masks: Tensor) -> Tensor:
    """(B, H, W) bool masks, less their specks and pinholes."""
    least_area = max(2, round(masks.shape[1] * masks.shape[2] * _SPECK_SHARE))
    return ops.flip_specks(ops.flip_specks(masks, False, least_area), True, least_area)


def draw_outlines(rules: Tensor, originals: Tensor) -> Tensor:
    """`outline_rules` and (B, 3, H, W) uint8 originals -> (B, H, W) bool."""
    return without_specks(ops.draw_masks(rules, originals))
