"""Pixel formats and colour spaces. Every stage takes images as uint8, or as floats in [0, 1]."""

import torch
from torch import Tensor

from cosal_torch.runtime.constants import constant, vector

_HALF = 0.501  # just past a half, so that float32 and float64 round an exact tie the same way


def round_to_uint8(levels: Tensor, scale: float = 1.0) -> Tensor:
    """Floats that lie in 0..255 once scaled, to the nearest uint8, halves upward."""
    return torch.add(vector(levels, _HALF)[0], levels, alpha=scale).clamp_(0, 255).to(torch.uint8)


def to_uint8(images: Tensor) -> Tensor:
    return images if images.dtype == torch.uint8 else round_to_uint8(images.float(), 255)


def to_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images.float()


def _linear_light() -> Tensor:
    levels = torch.arange(256, dtype=torch.float64) / 255
    return torch.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92).float()


def _relative_xyz() -> Tensor:
    primaries = [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
    return torch.tensor(primaries) / torch.tensor([[0.95047], [1.0], [1.08883]])


def rgb_to_lab(images: Tensor) -> Tensor:
    """(B, 3, H, W) sRGB at 8 bits -> CIE Lab under D65, with L in 0..100.

    kornia's version copies constants from the host on every call, which a CUDA graph cannot capture.
    """
    linear = constant(_linear_light, images).index_select(0, to_uint8(images).flatten().int())
    r, g, b = linear.view(images.shape).split(1, 1)
    red, green, blue = constant(_relative_xyz, images).T[..., None, None]
    xyz = (r * red).addcmul_(g, green).addcmul_(b, blue)  # not a matrix product, which TF32 would blur
    cube_root = xyz.clamp(min=0.008856).log_().div_(3).exp_()
    tangent = torch.add(vector(xyz, 16 / 116)[0], xyz, alpha=7.787)  # above the root, except where that was clamped
    x, y, z = cube_root.minimum(tangent).unbind(1)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)


def lab_to_uint8(lab: Tensor, lightness_gain: float = 1.0) -> Tensor:
    """Lab as whole numbers, with 128 added to a and b."""
    gain, offset = vector(lab, lightness_gain, 1, 1), vector(lab, 0, 128, 128)
    return round_to_uint8(torch.addcmul(offset[:, None, None], lab, gain[:, None, None]))


def colour_vectors(images: Tensor, lab: Tensor) -> Tensor:
    """Li and Ngan's 9-D colour: (B, 9, H, W) uint8 RGB, Lab and YCbCr, each spread over 0..255."""
    from kornia.color import rgb_to_ycbcr  # here, or every worker of a job would import all of kornia

    return torch.cat([to_uint8(images), lab_to_uint8(lab, 2.55), to_uint8(rgb_to_ycbcr(to_float(images)))], 1)
