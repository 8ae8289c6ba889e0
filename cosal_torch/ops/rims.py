"""The plain version of the kernel that gives cut-outs their soft edges."""

import torch
import torch.nn.functional as F
from torch import Tensor

_HALF = 0.501  # just past a half, so that an exact tie always rounds upward
_LEAST_INSIDE, _MOST_OUTSIDE = 0.51, 0.49


def _sample(planes: Tensor, y: Tensor, x: Tensor, step: int) -> Tensor:
    """(C, h, w) planes of every `step`th pixel -> (C, N), bilinearly at the pixels (y, x)."""
    grid = torch.stack([(2 * x / step + 1) / planes.shape[2] - 1, (2 * y / step + 1) / planes.shape[1] - 1], 1)
    return F.grid_sample(planes[None], grid[None, None], padding_mode="border", align_corners=False)[0, :, 0]


def _coverage(mask: Tensor, y: Tensor, x: Tensor, radius: int) -> Tensor:
    """(N,): the mask's share of nine places round each pixel, with the middle ones counting most."""
    steps, weights = torch.arange(-1, 2, device=y.device) * radius, y.new_tensor([1, 2, 1]) / 4
    rows, columns = (y[:, None] + steps).clamp(0, len(mask) - 1), (x[:, None] + steps).clamp(0, mask.shape[1] - 1)
    return (mask[rows[:, :, None], columns[:, None]] * weights * weights[:, None]).sum((1, 2))


def _moved_towards(colours: Tensor, goals: Tensor, change: Tensor) -> Tensor:
    """(3, N) colours, after as much of `change` as leads to their goals. The rest would make up a hue of its own."""
    way = goals - colours
    return colours + way * ((change * way).sum(0) / way.square().sum(0).clamp(min=1)).clamp(0, 1)


def _rim_pixels(rim: Tensor, step: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of the pixels in an (h, w) bool grid's cells."""
    within = torch.arange(step, device=rim.device)
    rows, columns = (rim.nonzero() * step)[..., None, None].unbind(1)
    y, x = torch.broadcast_tensors(rows + within[:, None], columns + within)
    is_in_image = (y < height) & (x < width)
    return y[is_in_image], x[is_in_image]


def blend_rims(
    images: Tensor, masks: Tensor, rims: Tensor, nearby: Tensor, step: int, noise: float, stray_doubt: float
) -> Tensor:
    """(B, 3, H, W) uint8 images and (B, H, W) bool masks -> (B, H, W, 4) RGBA, which is soft only on the rims.

    `rims` (B, h, w) and `nearby` (B, 8, h, w) are on a grid of every `step`th pixel. The latter holds the object's
    mean colour and its variance, then the background's. Where those say little, the mask's own shape decides.
    """
    cutouts = images.new_full((*masks.shape, 4), 255)
    for channel, levels in enumerate(images.unbind(1)):
        cutouts[..., channel] = levels
    cutouts.view(torch.int32).masked_fill_(~masks[..., None], 0)
    for cutout, image, mask, rim, planes in zip(cutouts, images, masks, rims, nearby):
        y, x = _rim_pixels(rim, step, *mask.shape)
        front, front_variance, back, back_variance = _sample(planes, y, x, step).split([3, 1, 3, 1])
        seen, contrast = image[:, y, x].float(), front - back
        along, span = ((seen - back) * contrast).sum(0), contrast.square().sum(0)
        stray = ((seen - back).square().sum(0) - along.square() / span.clamp(min=1)).relu()
        doubt = noise + (front_variance + back_variance)[0] + stray_doubt * stray
        share = ((along + doubt * _coverage(mask, y, x, max(1, step // 2))) / (span + doubt)).clamp(0, 1)

        # Away from the outline, a colour that happens to suit the other side is not a mix.
        nearness = _coverage(mask, y, x, step + 1)
        alpha = share.clamp((2 * nearness - 1).relu() ** 4, 4 * nearness).clamp(max=1)
        alpha = torch.where(mask[y, x], alpha.clamp(min=_LEAST_INSIDE), alpha.clamp(max=_MOST_OUTSIDE))
        rgba = torch.cat([_moved_towards(seen, front, (1 - share) * contrast), 255 * alpha[None]])
        rgba = (rgba + _HALF).clamp_(0, 255).to(torch.uint8)
        cutout[y, x] = (rgba * (rgba[3] > 0)).T
    return cutouts
