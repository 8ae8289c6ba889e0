"""The plain versions of the kernels that find and measure superpixels."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.whole_numbers import nearest_choice, rounded_mean, slots_for
from cosal_torch.runtime.chunks import in_cached_blocks

MEASURES = 7  # Lab, then four of texture
MEASURE_SCALE = 1 << 20
STEP_SCALE = 1 << 8

_CANDIDATES, _OWN_CELL = 9, 4


def _by_cell(planes: Tensor, rows: int, columns: int) -> Tensor:
    """(B, C, H, W) -> (B, C, tall, wide, cells). With the cells innermost, every pass is vectorised over them."""
    return planes.unflatten(3, (columns, -1)).unflatten(2, (rows, -1)).permute(0, 1, 3, 5, 2, 4).flatten(4).contiguous()


def _nearest_candidate(colours: Tensor, slopes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    keys = down + across
    for level, slope in zip(colours.split(1, 1), slopes.unbind(1)):
        keys.addcmul_(level, slope)
    return nearest_choice(keys)


def assign_superpixels(colours: Tensor, sums: Tensor, spatial_weight: int, iterations: int) -> tuple[Tensor, Tensor]:
    """SLIC steps, in which each pixel joins the nearest centre of the 3x3 grid cells around it.

    Args:
        colours: (B, 3, H, W) uint8.
        sums: (B, 6, rows, columns) int32, each superpixel's total colour, y, x and pixel count.
        spatial_weight: what a squared pixel of distance counts against a squared level of colour.

    Returns:
        (B, H, W) int64 labels and their new sums. A cell's middle pixel stays in it, so no superpixel is empty.
    """
    batch, _, height, width = colours.shape
    rows, columns = sums.shape[2:]
    tall, wide = height // rows, width // columns
    device, slots = colours.device, slots_for(_CANDIDATES)
    y, x = (torch.arange(length, device=device, dtype=torch.int32) for length in (height, width))
    place = _by_cell(torch.stack(torch.broadcast_tensors(y[:, None], x, x.new_ones(1)))[None], rows, columns)
    pixels = torch.cat([_by_cell(colours, rows, columns), place.expand(batch, -1, -1, -1, -1)], 1)
    y, x = place[0, 0, :, :1], place[0, 1, :1]

    cells = torch.arange(rows * columns, device=device, dtype=torch.float32).view(1, 1, rows, columns)
    candidates = F.unfold(F.pad(cells, (1, 1, 1, 1), mode="replicate"), 3)[0].long()
    choices = torch.arange(_CANDIDATES, device=device, dtype=torch.int32)[:, None, None, None]
    sums = sums.flatten(2)
    for _ in range(iterations):
        centres = rounded_mean(sums[:, :5], sums[:, 5:]).gather(2, candidates.view(-1).expand(batch, 5, -1))
        centres = centres.view(batch, 5, _CANDIDATES, 1, 1, -1)
        # A pixel's own squared colour is the same for every candidate, so it is left out.
        own = torch.add(choices, (centres[:, :3] * centres[:, :3]).sum(1, dtype=torch.int32), alpha=slots)
        rise, run = y - centres[:, 3], x - centres[:, 4]
        down, across = own.addcmul(rise, rise, value=spatial_weight * slots), (run * (spatial_weight * slots)).mul_(run)
        terms = pixels[:, :3], centres[:, :3] * (-2 * slots), down, across
        choice = in_cached_blocks(_nearest_candidate, terms, _CANDIDATES * height * width)
        choice[:, tall // 2, wide // 2] = _OWN_CELL
        labels = candidates.expand(batch, -1, -1).gather(1, choice.flatten(1, 2).long())
        sums = torch.zeros_like(sums).scatter_add_(2, labels.view(batch, 1, -1).expand(-1, 6, -1), pixels.flatten(2))
    labels = labels.view(batch, tall, wide, rows, columns).permute(0, 3, 1, 4, 2).reshape(batch, height, width)
    return labels.contiguous(), sums.view(batch, 6, rows, columns)


def _texture_energy(lab: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, 4, H, W): log of the x and y gradient and Laplacian of L, and of the chroma gradient."""
    padded = F.pad(lab, (1, 1, 1, 1), mode="replicate")
    left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    across, down = (right - left).abs_(), (below - above).abs_()
    laplacian = (left[:, 0] + right[:, 0]).add_(above[:, 0]).add_(below[:, 0]).sub_(lab[:, 0], alpha=4).abs_()
    chroma = (across[:, 1] + down[:, 1]).add_(across[:, 2]).add_(down[:, 2])
    return torch.stack([across[:, 0], down[:, 0], laplacian, chroma], 1).add_(1).log_()


def _measure_sums(lab: Tensor, labels: Tensor, count: int) -> Tensor:
    measures = torch.cat([lab, _texture_energy(lab)], 1).mul_(MEASURE_SCALE).long().flatten(2)
    sums = labels.new_zeros(len(lab), MEASURES, count)
    return sums.scatter_add_(2, labels.flatten(1)[:, None].expand_as(measures), measures)


def region_statistics(lab: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Measure the regions of (B, 3, H, W) float32 Lab images, in whole numbers, whose sums repeat on CUDA.

    Returns:
        (B, 7, count) int64 sums of Lab and of four measures of texture, times `MEASURE_SCALE`.
        (B, count, count) int32 counts of the pairs of 4-neighbours that join two different regions.
        (B, count, count) int32 sums of those pairs' Lab steps, times `STEP_SCALE`.
    """
    batch = len(lab)
    sums = in_cached_blocks(partial(_measure_sums, count=count), [lab, labels], MEASURES * labels.shape[1:].numel())
    totals = labels.new_zeros((2, batch, count * count), dtype=torch.int32)
    for axis in 1, 2:
        length = labels.shape[axis] - 1
        before, after = labels.narrow(axis, 0, length), labels.narrow(axis, 1, length)
        steps = lab.diff(dim=axis + 1).square_().sum(1).sqrt_().mul_(STEP_SCALE).add_(0.5).int().flatten(1)
        links = torch.add(after, before, alpha=count).flatten(1)
        totals[0].scatter_add_(1, links, steps.new_ones(1).expand_as(steps))
        totals[1].scatter_add_(1, links, steps)
    totals[..., :: count + 1] = 0
    pairs, steps = (one + one.mT for one in totals.view(2, batch, count, count))
    return sums, pairs.contiguous(), steps.contiguous()
