"""The relaxed graph cut: a whole primal-dual iteration per launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cosal_kernels.launch import launch

_BLOCK = 512


@triton.jit
def _edge_flow(
    flow: tl.tensor, weight: tl.tensor, edge: tl.tensor, exists: tl.tensor, rise: tl.tensor, step: float
) -> tl.tensor:
    limit = tl.load(weight + edge, exists, 0.0) * step
    return tl.minimum(tl.maximum(tl.load(flow + edge, exists, 0.0) + rise / 8, -limit), limit)


@triton.jit(do_not_specialize=["size", "width"])
def _cut_iteration(
    old: tl.tensor,
    new: tl.tensor,
    gain: tl.tensor,
    right: tl.tensor,
    down: tl.tensor,
    size: int,
    width: int,
    step: float,
    BLOCK: tl.constexpr,
) -> None:
    """The state is (4, size): labels, extrapolated labels, rightward flow and downward flow.

    Each pixel recomputes the flows that enter it, so it reads only `old` and no program waits for another.
    """
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = pixel < size
    has_left, has_above = inside & (pixel >= 1), inside & (pixel >= width)
    ahead = old + size
    rightward = ahead + size
    downward = rightward + size
    here = tl.load(ahead + pixel, inside, 0.0)

    to_right = tl.load(ahead + pixel + 1, pixel + 1 < size, 0.0) - here
    to_below = tl.load(ahead + pixel + width, pixel + width < size, 0.0) - here
    from_left = here - tl.load(ahead + pixel - 1, has_left, 0.0)
    from_above = here - tl.load(ahead + pixel - width, has_above, 0.0)
    out_right = _edge_flow(rightward, right, pixel, inside, to_right, step)
    out_down = _edge_flow(downward, down, pixel, inside, to_below, step)
    in_left = _edge_flow(rightward, right, pixel - 1, has_left, from_left, step)
    in_above = _edge_flow(downward, down, pixel - width, has_above, from_above, step)

    label = tl.load(old + pixel, inside, 0.0)
    moved = label + tl.load(gain + pixel, inside, 0.0) * step + out_right + out_down - in_left - in_above
    moved = tl.minimum(tl.maximum(moved, 0.0), 1.0)
    tl.store(new + pixel, moved, inside)
    tl.store(new + size + pixel, 2 * moved - label, inside)
    tl.store(new + size + size + pixel, out_right, inside)
    tl.store(new + size + size + size + pixel, out_down, inside)


def relax_cut(gain: Tensor, right: Tensor, down: Tensor, iterations: int, step: float) -> Tensor:
    size, width = gain.numel(), gain.shape[2]
    problem = gain.contiguous(), right.contiguous(), down.contiguous()
    old = gain.new_zeros((4, *gain.shape))
    old[:2] = gain > 0
    new = torch.empty_like(old)
    for _ in range(iterations):
        launch(_cut_iteration, triton.cdiv(size, _BLOCK), old, new, *problem, size, width, step, BLOCK=_BLOCK)
        old, new = new, old
    return old[0].clone()
