"""Co-saliency as an `nn.Module`, for batches of groups."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from cosal_torch.batch_result import BatchResult
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.finishing.working import Working
from cosal_torch.functional.image.colour import to_uint8
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.methods import create_method
from cosal_torch.methods.interface import Findings, Method
from cosal_torch.methods.running import find_in_groups
from cosal_torch.registry import DEFAULT_METHOD, METHODS
from cosal_torch.runtime.checks import check_group_size, check_images
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.cuda_graphs import GraphCache
from cosal_torch.runtime.devices import check_device
from cosal_torch.runtime.precision import in_float32

_LIGHT_WORK = 16  # shrinking takes about this many times less memory for a pixel than a method does


def shrink_batch(images: Tensor, method: Method) -> tuple[Tensor, Tensor]:
    """(..., 3, H, W) images -> a uint8 copy, on the method's GPU if it has one, and (..., 3, S, S) working images."""
    device = images.device if method.device.type == "cpu" else method.device
    check_device(device)
    images = to_uint8(images.detach().to(device, copy=images.dtype == torch.uint8))
    flat, shape = images.flatten(0, -4), (*images.shape[:-2], method.size, method.size)
    if not len(flat):
        return images, images.new_empty(shape)
    cost = max(1, pixel_cost(*images.shape[-2:]) // _LIGHT_WORK)
    (shrunk,) = in_chunks(lambda chunk: [resize_images(chunk, method.size)], [flat], device, cost)
    return images, shrunk.view(shape)


class CoSaliency(nn.Module):
    """Maps (B, N, 3, H, W) groups, uint8 or floats in [0, 1], to a `BatchResult` with (B, N, H, W) maps.

    Args:
        method: `lite`, `semantic`, `appearance` or `paper`.
        cuda_graph: on CUDA, capture the pass once per (B, N) and replay it. It pays for small batches.
        refine: `"sam"` to redraw the masks with SAM 2.
        refiner: the name or folder of another SAM 2 model.
        options: the method's parameters.
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        cuda_graph: bool = False,
        refine: str | None = None,
        refiner: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.method = create_method(method, **options)
        if cuda_graph:
            self.method.check_capturable(self.method.device)
        self.refiner = choose_refiner(refine, refiner, self.method.device)
        self.cuda_graph = cuda_graph
        self._graphs = GraphCache()

    @property
    def size(self) -> int:
        """The side of the square at which images are processed."""
        return self.method.size

    @in_float32
    def forward(self, groups: Tensor) -> BatchResult:
        check_images(groups, "B", "N")
        check_group_size(groups.shape[1], METHODS[self.method.name].least_images)
        groups, shrunk = shrink_batch(groups, self.method)
        maps, presence = self.find_shrunk(shrunk)
        return BatchResult.enlarged(groups, Working(shrunk, maps, self.method.name, self.refiner), presence)

    def find_shrunk(self, groups: Tensor) -> Findings:
        """(B, N, 3, S, S) uint8 working images -> (B, N, S, S) maps and (B, N) presence."""
        if not (self.cuda_graph and groups.is_cuda and len(groups)):
            return self._find(groups)
        self.method.check_capturable(groups.device)
        return Findings(*self._graphs.run(self._find, groups, self.method))

    def _find(self, groups: Tensor) -> Findings:
        batch, length = groups.shape[:2]
        findings = find_in_groups(self.method, groups.flatten(0, 1), [length] * batch, groups.device)
        return Findings(*(field.unflatten(0, (batch, length)) for field in findings))
