"""Learning a common object once, and finding it in new images later."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cosal_torch.batch_result import BatchResult
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.finishing.working import Working
from cosal_torch.group import Group
from cosal_torch.io.files import digest
from cosal_torch.io.images import Source
from cosal_torch.io.object_files import StoredObject, encode_object, read_object, write_object
from cosal_torch.io.originals import hold_group, hold_images
from cosal_torch.methods import check_options, shared_method
from cosal_torch.methods.interface import Method
from cosal_torch.methods.migration import from_format_1
from cosal_torch.methods.running import Learnt, find_in_stream
from cosal_torch.methods.semantic.discovery import discover_objects
from cosal_torch.methods.serialization import check_tensors, from_tensors, to_tensors
from cosal_torch.module import shrink_batch
from cosal_torch.prompt import Prompt
from cosal_torch.registry import METHODS
from cosal_torch.result import Result
from cosal_torch.runtime.checks import check_choice, check_images, check_number
from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import in_float32

MAX_DISCOVERIES = 16


def fittable_method(name: str, device: torch.device, **options: Any) -> Method:
    """A copy, since its owner may move or change it. An extractor of the caller's own stays theirs."""
    check_choice("a fitted object's method", name, [one for one, entry in METHODS.items() if entry.can_be_fitted])
    callables = {id(value): value for value in options.values() if callable(value)}
    return copy.deepcopy(shared_method(name, device, **options), callables)


class CommonObject(nn.Module):
    """What `fit` learnt. Call it on a (B, 3, H, W) batch, or use `find` for images of any sizes and kinds."""

    def __init__(self, method: Method, learnt: Learnt) -> None:
        super().__init__()
        self.method, self.knowledge = method, nn.Module()
        for name, tensor in to_tensors(learnt).items():
            self.knowledge.register_buffer(name, tensor.to(method.device))
        self._take_digest()
        self.register_load_state_dict_post_hook(CommonObject._take_digest)

    def _take_digest(self, *_: object) -> None:
        """An output folder knows an object by what it learnt, under any name and wherever its backbone lies."""
        self.digest = digest(encode_object(self.stored()._replace(settings={})))

    def stored(self) -> StoredObject:
        return StoredObject(self.method.name, self.method.settings(), to_tensors(self.learnt_on(torch.device("cpu"))))

    @property
    def size(self) -> int:
        """The side of the square at which images are processed."""
        return self.method.size

    def learnt_on(self, device: torch.device) -> Learnt:
        tensors = {
            name: tensor.to(device, torch.float32 if tensor.is_floating_point() else None)
            for name, tensor in self.knowledge.named_buffers(remove_duplicate=False)
        }
        return from_tensors(self.method, tensors)

    @in_float32
    def forward(self, images: Tensor, *, refine: str | None = None, refiner: str | None = None) -> BatchResult:
        check_images(images, "B")
        images, shrunk = shrink_batch(images, self.method)
        ((maps, presence),) = find_in_stream(self.method, shrunk, [self.learnt_on(shrunk.device)], shrunk.device)
        working = Working(shrunk, maps, self.method.name, choose_refiner(refine, refiner, shrunk.device), self.digest)
        return BatchResult.enlarged(images, working, presence)

    @in_float32
    def find(self, images: Iterable[Source], *, refine: str | None = None, refiner: str | None = None) -> Result:
        """Find the object in images of any kind that `cosaliency` takes. `refine` is as for `cosaliency`."""
        device = self.method.device
        group = Group.read(hold_images(images), self.method, refiner=choose_refiner(refine, refiner, device))
        return group.search(self.method, self.learnt_on(device), self.digest)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, which may replace only a saved object.

        It holds a coarse description of each exemplar, and no backbone's weights.
        """
        write_object(Path(path).expanduser(), self.stored())

    @staticmethod
    @in_float32
    def load(path: str | os.PathLike[str], device: torch.device | str | None = None, **options: Any) -> "CommonObject":
        """Read what `save` wrote. `options` replace stored settings: pass your own `backbone` again here."""
        stored, name = read_object(Path(path).expanduser()), os.fspath(path)
        try:
            check_options(stored.method, stored.settings)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} is damaged, or from a later release of cosal_torch: {error}") from None
        try:
            check_options(stored.method, options)
        except TypeError as error:
            raise ValueError(f"{name} cannot be loaded with that setting: {error}") from None
        if options.get("size", size := stored.settings["size"]) != size:
            raise ValueError(f"{name} was fitted at size {size}, and cannot be used at {options['size']}; fit it again")
        method = fittable_method(stored.method, resolve_device(device), **stored.settings | options)
        try:
            tensors = stored.tensors if stored.version > 1 else to_tensors(from_format_1(method, stored.tensors))
            check_tensors(method, tensors)
        except (KeyError, IndexError, RuntimeError, ValueError) as error:
            raise ValueError(f"{name} is damaged: {error}") from error
        return CommonObject(method, from_tensors(method, tensors))


@in_float32
def fit(
    images: Iterable[Source],
    method: str = "appearance",
    device: torch.device | str | None = None,
    *,
    prompts: Mapping[int, Prompt] | None = None,
    **options: Any,
) -> CommonObject:
    """Learn the object that two or more images share, or one with a prompt. The arguments are those of `cosaliency`."""
    sources, finder = hold_group(images, bool(prompts)), fittable_method(method, resolve_device(device), **options)
    return CommonObject(finder, Group.read(sources, finder, prompts).learn(finder))


@in_float32
def discover(
    images: Iterable[Source], count: int = 3, device: torch.device | str | None = None, **options: Any
) -> list[CommonObject]:
    """At most `count` distinct things that recur in the images, best first. `options` are those of `semantic`."""
    check_number("count", count, 1, MAX_DISCOVERIES, whole=True)
    sources, finder = hold_group(images), fittable_method("semantic", resolve_device(device), **options)
    found = discover_objects(finder, Group.read(sources, finder).images, count)
    return [CommonObject(finder, learnt) for learnt in found]
