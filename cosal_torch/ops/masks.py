"""The plain versions of the kernels that cut, label and draw masks."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.runs import Runs
from cosal_torch.ops.tiles import TileAxis
from cosal_torch.runtime.chunks import in_cached_blocks
from cosal_torch.runtime.precision import exact_products

_TILE = 16  # the side of the squares in which an outline is drawn


def relax_cut(gain: Tensor, right: Tensor, down: Tensor, iterations: int, step: float) -> Tensor:
    """Minimise sum(weight * |u_p - u_q|) - sum(gain * u) over u in [0, 1], by Chambolle and Pock's iteration.

    All are (B, H, W) float32. `right` and `down` weigh each pixel's edge to that neighbour, and are zero in the
    last column and row. `step` is the primal step size. Thresholding the minimiser gives a minimum cut.
    """
    size, width = gain.numel(), gain.shape[2]
    # Edges that leave an image weigh nothing, so the batch can be one flat line whose shifts are plain slices.
    limit = torch.stack([right, down]).view(2, -1) * step
    lower, push = -limit, gain.reshape(-1) * step
    labels = (push > 0).float()
    ahead, flow = F.pad(labels, (0, width)), gain.new_zeros(2, width + size)
    here, to_right, to_below = ahead[:size], ahead[1 : size + 1], ahead[width:]
    out = flow[:, width:]
    out_right, out_down, in_left, in_above = out[0], out[1], flow[0, width - 1 : -1], flow[1, :size]
    moved = torch.empty_like(labels)
    for _ in range(iterations):
        out_right.add_(to_right, alpha=1 / 8)
        out_down.add_(to_below, alpha=1 / 8)
        out.sub_(here, alpha=1 / 8).clamp_(lower, limit)
        torch.add(labels, push, out=moved).add_(out_right).add_(out_down).sub_(in_left).sub_(in_above).clamp_(0, 1)
        torch.lerp(labels, moved, 2, out=here)
        labels, moved = moved, labels
    return labels.view(gain.shape)


def label_pieces(masks: Tensor) -> Tensor:
    """Name each 4-connected piece of (B, H, W) bool masks, and of their backgrounds, by its first pixel.

    Returns (B, H, W) int32 places in the flattened image.
    """
    runs = Runs.of(masks)
    first_pixels = runs.starts[runs.first_runs()] % (masks.shape[1] * masks.shape[2])
    return runs.paint(first_pixels.astype(np.int32)).to(masks.device)


def flip_specks(masks: Tensor, value: bool, least_area: int) -> Tensor:
    """Flip the 4-connected pieces of (B, H, W) bool masks that hold `value` and are smaller than `least_area`."""
    runs = Runs.of(masks)
    pieces = runs.first_runs()
    is_speck = (runs.values == value) & (np.bincount(pieces, runs.lengths)[pieces] < least_area)
    return runs.paint(runs.values ^ is_speck).to(masks.device)


def _tiles_along(length: int, cell_count: int, device: torch.device) -> TileAxis:
    """The last tile steps back over its neighbour, so as not to overhang."""
    side = min(_TILE, length)
    starts = torch.arange(0, length, _TILE, device=device).clamp_(max=length - side)
    return TileAxis.of(starts[:, None] + torch.arange(side, device=device), length, cell_count)


@exact_products
def draw_masks(rules: Tensor, images: Tensor) -> Tensor:
    """Judge each pixel of (B, 3, H, W) uint8 images by (B, 4, h, w) float32 rules -> (B, H, W) bool.

    A rule is a weight for each colour and a constant, enlarged bilinearly. A pixel is object where they sum to more
    than zero. Far from an outline the weights are zero and the constants agree, so only tiles along it are judged.
    """
    height, width = images.shape[2:]
    down, across = _tiles_along(height, rules.shape[2], rules.device), _tiles_along(width, rules.shape[3], rules.device)
    swing = 255 * rules[:, :3].abs().sum(1)
    possible = torch.stack([(rules[:, 3] + swing).gt_(0), (rules[:, 3] - swing).le_(0)])
    has_object, has_background = down.coverage(rules.shape[2]) @ possible @ across.coverage(rules.shape[3]).T > 0
    widened = has_object.repeat_interleave(_TILE, 2)[..., :width].contiguous()
    drawn = widened.index_select(1, torch.arange(height, device=rules.device) // _TILE)

    def windows(planes: Tensor) -> Tensor:
        return planes.unfold(-2, down.places.shape[1], 1).unfold(-2, across.places.shape[1], 1)

    def judge(image: Tensor, row: Tensor, column: Tensor) -> Tensor:
        near = rules[image[:, None, None], :, down.cells[row, :, None], across.cells[column, None]].mT
        stretched = near.flatten(1, 2) @ across.weights[column].mT
        local = down.weights[row] @ stretched.unflatten(1, near.shape[1:3]).flatten(2)
        *weights, total = local.unflatten(2, (4, -1)).unbind(2)
        colours = windows(images)[image, :, down.places[row, 0], across.places[column, 0]].float()
        for weight, colour in zip(weights, colours.unbind(1)):
            total.addcmul_(weight, colour)
        return total > 0

    image, row, column = (has_object & has_background).nonzero().unbind(1)
    judged = in_cached_blocks(judge, [image, row, column], 4 * _TILE**2)
    windows(drawn)[image, down.places[row, 0], across.places[column, 0]] = judged
    return drawn
