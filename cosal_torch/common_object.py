"""Learning a common object once, and finding it in new images later."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from cosal_torch.io.files import written_atomically
from cosal_torch.io.images import Source, list_sources, read_all_shrunk
from cosal_torch.methods import create_method
from cosal_torch.methods.appearance import Appearance
from cosal_torch.methods.base import Knowledge, exemplars_first, find_in_stream
from cosal_torch.module import shrink_batch
from cosal_torch.result import BatchResult, Result, Working
from cosal_torch.runtime.checks import check_choice, check_group_size, check_images
from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import in_float32

FORMAT_VERSION = 1
_HEADER_KEY = "cosal_torch.CommonObject"


def _create_fittable(name: str, **options: Any) -> Appearance:
    check_choice("a fitted object's method", name, ("appearance", "semantic"))
    method = create_method(name, **options)
    assert isinstance(method, Appearance)
    return method


class CommonObject(nn.Module):
    """What `fit` learnt. Call it on a (B, 3, H, W) batch, or use `find` for images of any sizes and kinds."""

    def __init__(self, method: Appearance, knowledge: Knowledge) -> None:
        super().__init__()
        self.method, self.knowledge = method, nn.Module()
        for name, tensor in knowledge.items():
            self.knowledge.register_buffer(name, tensor)

    @property
    def size(self) -> int:
        """The side of the square at which images are processed."""
        return self.method.size

    def _knowledge_on(self, device: torch.device) -> Knowledge:
        return {name: tensor.to(device, torch.float32) for name, tensor in self.knowledge.named_buffers()}

    @in_float32
    def forward(self, images: Tensor) -> BatchResult:
        check_images(images, "B")
        images, shrunk = shrink_batch(images, self.method)
        maps, presence = find_in_stream(self.method, shrunk, self._knowledge_on(shrunk.device), shrunk.device)
        return BatchResult.enlarged(images, Working(shrunk, maps, self.method.finish), presence)

    @in_float32
    def find(self, images: Iterable[Source]) -> Result:
        """Find the object in paths, PIL images, HWC arrays or CHW tensors."""
        sources, device = list_sources(images), self.method.device
        shrunk, sizes = read_all_shrunk(sources, self.method.size)
        maps, presence = find_in_stream(self.method, shrunk, self._knowledge_on(device), device)
        return Result(Working(shrunk, maps, self.method.finish), presence.to(device), sizes, sources)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. It holds descriptors of regions, not the images, nor a backbone's weights."""
        header = {"format_version": FORMAT_VERSION, "method": self.method.name, "settings": self.method.settings()}
        tensors = {name: tensor.contiguous() for name, tensor in self._knowledge_on(torch.device("cpu")).items()}
        with written_atomically(Path(path)) as file:
            file.write(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))

    @staticmethod
    def load(path: str | os.PathLike[str], device: torch.device | str | None = None, **options: Any) -> "CommonObject":
        """Read what `save` wrote. `options` replace stored settings: pass your own `backbone` again here."""
        try:
            with safetensors.safe_open(os.fspath(path), "pt") as file:
                header = json.loads((file.metadata() or {})[_HEADER_KEY])
                knowledge = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 - no mapping
        except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
            raise ValueError(f"{os.fspath(path)} is not a saved CommonObject, or is damaged") from error
        if header["format_version"] != FORMAT_VERSION:
            found = f"{os.fspath(path)} has format version {header['format_version']}"
            raise ValueError(f"{found}, and this release reads version {FORMAT_VERSION}: upgrade cosal_torch")
        method = _create_fittable(header["method"], **header["settings"] | options)
        return CommonObject(method, knowledge).to(resolve_device(device))


@in_float32
def fit(
    images: Iterable[Source], method: str = "appearance", device: torch.device | str | None = None, **options: Any
) -> CommonObject:
    """Learn the object that two or more images share. The arguments are those of `cosaliency`."""
    sources, device = list_sources(images), resolve_device(device)
    check_group_size(len(sources))
    finder = _create_fittable(method, **options).to(device)
    shrunk, _ = read_all_shrunk(sources, finder.size)
    exemplars = shrunk[exemplars_first(shrunk[None], finder.exemplars)[:, : finder.exemplars]]
    return CommonObject(finder, finder.learn(exemplars.to(device))[1])
