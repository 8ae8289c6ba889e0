"""The plain versions of the kernels that cut, label and draw masks."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.runs import Runs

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


def _tile_places(length: int, device: torch.device) -> Tensor:
    """(tiles, _TILE) places along an axis. The last tile repeats the last place where it overhangs."""
    return torch.arange(math.ceil(length / _TILE) * _TILE, device=device).clamp_(max=length - 1).view(-1, _TILE)


def _cells_reached(places: Tensor, length: int, cells: int) -> Tensor:
    """(tiles, cells) float: 1 where the tile's bilinear samples can draw on the cell."""
    position = (places[:, [0, -1]] + 0.5) * (cells / length) - 0.5
    cell = torch.arange(cells, device=places.device)
    return ((cell > position[:, :1] - 1) & (cell < position[:, 1:] + 1)).float()


def draw_masks(rules: Tensor, images: Tensor) -> Tensor:
    """Judge each pixel of (B, 3, H, W) uint8 images by (B, 4, h, w) float32 rules -> (B, H, W) bool.

    A rule is a weight for each colour and a constant, enlarged bilinearly. A pixel is object where they sum to more
    than zero. Far from an outline the weights are zero and the constants agree, so only tiles along it are judged.
    """
    batch, _, height, width = images.shape
    rows, columns = _tile_places(height, images.device), _tile_places(width, images.device)
    swing = 255 * rules[:, :3].abs().sum(1)
    possible = torch.stack([rules[:, 3] + swing > 0, rules[:, 3] - swing <= 0]).float()
    down, across = _cells_reached(rows, height, rules.shape[2]), _cells_reached(columns, width, rules.shape[3])
    has_object, has_background = down @ possible @ across.T > 0

    drawn = has_object.repeat_interleave(_TILE, 2).index_select(1, torch.arange(rows.numel()).to(rows) // _TILE)
    tiles = drawn.view(batch, len(rows), _TILE, len(columns), _TILE).transpose(2, 3)
    for index, undecided in enumerate(has_object & has_background):
        row, column = undecided.nonzero().unbind(1)
        y, x = rows[row][:, :, None], columns[column][:, None]
        grid = torch.stack(torch.broadcast_tensors((2 * x + 1) / width - 1, (2 * y + 1) / height - 1), 3)
        local = F.grid_sample(rules[index, None], grid.flatten(0, 1)[None], padding_mode="border", align_corners=False)
        weights, constants = local.view(4, -1, _TILE, _TILE).split(3)
        tiles[index, row, column] = (weights * images[index][:, y, x]).sum(0) + constants[0] > 0
    return drawn[:, :height, :width].contiguous()
