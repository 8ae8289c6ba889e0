"""Co-saliency as an `nn.Module`, for batches of groups."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.methods import create_method
from cosal_torch.methods.base import Findings, Method, find_in_groups
from cosal_torch.result import BatchResult, Working
from cosal_torch.runtime.checks import check_group_size, check_images
from cosal_torch.runtime.chunks import in_chunks
from cosal_torch.runtime.cuda_graphs import GraphCache
from cosal_torch.runtime.precision import in_float32


def shrink_batch(images: Tensor, method: Method) -> tuple[Tensor, Tensor]:
    """(..., 3, H, W) images, moved to the method's GPU if it has one, and their (..., 3, S, S) working copies."""
    images = images.detach() if method.device.type == "cpu" else images.detach().to(method.device)
    flat, shape = images.flatten(0, -4), (*images.shape[:-2], method.size, method.size)
    if not len(flat):
        return images, images.new_empty(shape, dtype=torch.uint8)
    cost = max(1, images.shape[-2] * images.shape[-1] // 512**2)
    (shrunk,) = in_chunks(lambda chunk: [resize_images(chunk, method.size)], [flat], flat.device, cost)
    return images, shrunk.view(shape)


class CoSaliency(nn.Module):
    """Maps (B, N, 3, H, W) groups, uint8 or floats in [0, 1], to a `BatchResult` with (B, N, H, W) maps.

    Args:
        method: `appearance`, `semantic` or `paper`.
        cuda_graph: on CUDA, capture the pass once per (B, N) and replay it. It pays for small batches.
        options: the method's parameters.
    """

    def __init__(self, method: str = "appearance", *, cuda_graph: bool = False, **options: Any) -> None:
        super().__init__()
        if cuda_graph and options.get("kmeans") == "full":
            raise ValueError("cuda_graph cannot capture kmeans='full', which checks for convergence on the host")
        self.method = create_method(method, **options)
        self.cuda_graph = cuda_graph
        self._graphs = GraphCache()

    @property
    def size(self) -> int:
        """The side of the square at which images are processed."""
        return self.method.size

    @in_float32
    def forward(self, groups: Tensor) -> BatchResult:
        check_images(groups, "B", "N")
        check_group_size(groups.shape[1])
        groups, shrunk = shrink_batch(groups, self.method)
        replay = self.cuda_graph and shrunk.is_cuda and len(shrunk) > 0
        maps, presence = self._graphs.run(self._find, shrunk) if replay else self._find(shrunk)
        return BatchResult.enlarged(groups, Working(shrunk, maps, self.method.finish), presence)

    def _find(self, shrunk: Tensor) -> Findings:
        return find_in_groups(self.method, shrunk, shrunk.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._graphs = GraphCache()  # captures point at the weights that are about to move
        return super()._apply(fn, recurse)
