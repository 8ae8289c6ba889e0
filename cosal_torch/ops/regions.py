"""The plain versions of the kernels that find and measure superpixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.ops.whole_numbers import first_largest, rounded_mean

MEASURES = 7  # Lab, then four of texture
MEASURE_SCALE = 1 << 20
STEP_SCALE = 1 << 8


def assign_superpixels(colours: Tensor, sums: Tensor, spatial_weight: int) -> tuple[Tensor, Tensor]:
    """One SLIC step: each pixel joins the nearest centre of the 3x3 grid cells around it.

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
    y, x = (torch.arange(n, device=colours.device, dtype=torch.float32) for n in (height, width))
    place = torch.stack([*torch.meshgrid(y, x, indexing="ij"), torch.ones_like(colours[0, 0], dtype=torch.float32)])
    pixels = torch.cat([colours, place.expand(batch, -1, -1, -1)], 1)

    cells = torch.arange(rows * columns, device=colours.device, dtype=torch.float32).view(1, 1, rows, columns)
    candidates = F.unfold(F.pad(cells, (1, 1, 1, 1), mode="replicate"), 3)[0].T.long()
    centres = rounded_mean(sums[:, :5], sums[:, 5:]).flatten(2).mT.float()
    weighted = torch.cat([centres[..., :3], centres[..., 3:] * spatial_weight], 2)
    norms = (centres * weighted).sum(2, keepdim=True)[:, candidates].flatten(0, 1)
    tiles = pixels[:, :5].reshape(batch, 5, rows, tall, columns, wide).permute(0, 2, 4, 1, 3, 5)
    scores = (2 * weighted[:, candidates].flatten(0, 1) @ tiles.reshape(-1, 5, tall * wide)).sub_(norms)
    choice = first_largest(scores).view(batch, rows * columns, -1)
    choice[:, :, tall // 2 * wide + wide // 2] = 4

    labels = candidates.expand(batch, -1, -1).gather(2, choice).view(batch, rows, columns, tall, wide)
    labels = labels.transpose(2, 3).reshape(batch, height, width)
    totals = torch.zeros_like(sums).flatten(2)
    totals.scatter_add_(2, labels.view(batch, 1, -1).expand(-1, 6, -1), pixels.flatten(2).int())
    return labels, totals.view(sums.shape)


def _texture_energy(lab: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, 4, H, W): log of the x and y gradient and Laplacian of L, and of the chroma gradient."""
    padded = F.pad(lab, (1, 1, 1, 1), mode="replicate")
    left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    across, down = (right - left).abs_(), (below - above).abs_()
    laplacian = (left[:, 0] + right[:, 0]).add_(above[:, 0]).add_(below[:, 0]).sub_(lab[:, 0], alpha=4).abs_()
    chroma = (across[:, 1] + down[:, 1]).add_(across[:, 2]).add_(down[:, 2])
    return torch.stack([across[:, 0], down[:, 0], laplacian, chroma], 1).add_(1).log_()


def region_statistics(lab: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Measure the regions of (B, 3, H, W) float32 Lab images, in whole numbers, whose sums repeat on CUDA.

    Returns:
        (B, 7, count) int64 sums of Lab and of four measures of texture, times `MEASURE_SCALE`.
        (B, count, count) int32 counts of the pairs of 4-neighbours that join two different regions.
        (B, count, count) int32 sums of those pairs' Lab steps, times `STEP_SCALE`.
    """
    batch = len(lab)
    measures = torch.cat([lab, _texture_energy(lab)], 1).mul_(MEASURE_SCALE).long().flatten(2)
    sums = labels.new_zeros(batch, MEASURES, count)
    sums.scatter_add_(2, labels.reshape(batch, 1, -1).expand_as(measures), measures)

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
