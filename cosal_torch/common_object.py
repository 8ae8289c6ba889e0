"""Learning a common object, or several classes, once, and finding them in new images later."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from cosal_torch.batch_result import BatchResult
from cosal_torch.deploying import export_object
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.finishing.working import Working
from cosal_torch.group import Group, Sought, hold_prompted, least_images
from cosal_torch.io.files import digest
from cosal_torch.io.images import Source
from cosal_torch.io.object_files import StoredObject, encode_object, read_object, write_object
from cosal_torch.io.originals import hold_group, hold_images
from cosal_torch.methods import check_options, shared_method
from cosal_torch.methods.discovery import discover_objects
from cosal_torch.methods.interface import Method
from cosal_torch.methods.migration import migrated
from cosal_torch.methods.running import Learnt, find_in_stream
from cosal_torch.methods.serialization import check_tensors, from_tensors, to_tensors
from cosal_torch.module import shrink_batch
from cosal_torch.prompt import Prompt, PromptsByPlace
from cosal_torch.registry import DEFAULT_METHOD, METHODS
from cosal_torch.result import Result
from cosal_torch.runtime.checks import check_choice, check_images, check_labels, check_number
from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import in_float32

MAX_DISCOVERIES = 16
_DIGEST_VERSION = 2  # fixed, so that an output folder knows its object after the file's format has moved on


def fittable_method(name: str, device: torch.device, **options: Any) -> Method:
    """A copy, since its owner may move or change it. An extractor of the caller's own stays theirs."""
    check_choice("a fitted object's method", name, [one for one, entry in METHODS.items() if entry.can_be_fitted])
    callables = {id(value): value for value in options.values() if callable(value)}
    return copy.deepcopy(shared_method(name, device, **options), callables)


class Fitted(nn.Module, ABC):
    """What `fit` learnt. Call it on a (B, 3, H, W) batch, or use `find` for images of any sizes and kinds."""

    method: Method
    labels: tuple[str, ...] = ()
    """The names of the classes, if there are several."""

    @abstractmethod
    def stored(self) -> StoredObject: ...

    @abstractmethod
    def learnt_on(self, device: torch.device) -> Sought: ...

    def _keep_digest(self) -> None:
        self._take_digest()
        self.register_load_state_dict_post_hook(Fitted._take_digest)

    def _take_digest(self, *_: object) -> None:
        """An output folder knows an object by what it learnt, under any name and wherever its backbone lies."""
        self.digest = digest(encode_object(self.stored()._replace(settings={}, version=_DIGEST_VERSION, labels=())))

    @property
    def size(self) -> int:
        """The side of the square at which images are processed."""
        return self.method.size

    @in_float32
    def forward(self, images: Tensor, *, refine: str | None = None, refiner: str | None = None) -> BatchResult:
        check_images(images, "B")
        images, shrunk = shrink_batch(images, self.method)
        sought, classes = self.learnt_on(shrunk.device), None
        if isinstance(sought, Learnt):
            ((maps, presence),) = find_in_stream(self.method, shrunk, [sought], shrunk.device)
        else:
            (maps, presence), classes = Group(shrunk, []).find_classes(self.method, sought)
        refiner = choose_refiner(refine, refiner, shrunk.device)
        return BatchResult.enlarged(
            images, Working(shrunk, maps, self.method.name, refiner, self.digest, classes), presence
        )

    @in_float32
    def find(
        self, images: Iterable[Source], *, tiles: int = 1, refine: str | None = None, refiner: str | None = None
    ) -> Result:
        """Find it in images of any kind that `cosaliency` takes. `tiles` and `refine` are as they are there."""
        device = self.method.device
        group = Group.read(hold_images(images), self.method, None, choose_refiner(refine, refiner, device), tiles)
        return group.search(self.method, self.learnt_on(device), self.digest)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, which may replace only a saved object.

        It holds a coarse description of each exemplar, and no backbone's weights.
        """
        write_object(Path(path).expanduser(), self.stored())

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: torch.device | str | None = None, **options: Any) -> Self:
        """Read what `save` wrote. `options` replace stored settings: pass your own `backbone` again here."""
        if not isinstance(loaded := _load(path, device, options), cls):
            held = "several classes" if loaded.labels else "one object"
            raise ValueError(f"{os.fspath(path)} holds {held}; read it with {type(loaded).__name__}.load")
        return loaded


class CommonObject(Fitted):
    """One object, as `fit` or `discover` learnt it."""

    def __init__(self, method: Method, learnt: Learnt) -> None:
        super().__init__()
        self.method, self.knowledge = method, nn.Module()
        for name, tensor in to_tensors(learnt).items():
            self.knowledge.register_buffer(name, tensor.to(method.device))
        self._keep_digest()

    def stored(self) -> StoredObject:
        tensors = to_tensors(self.learnt_on(torch.device("cpu")))
        return StoredObject(self.method.name, self.method.settings(), tensors, embedding=self.method.embedding)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an `.onnx` or `.pt2` model: "images" (B, 3, H, W) uint8 -> "maps" (B, H, W) and "presence" (B,)."""
        export_object(self.method, self.learnt_on(torch.device("cpu")), Path(path).expanduser())

    def learnt_on(self, device: torch.device) -> Learnt:
        tensors = {
            name: tensor.to(device, torch.float32 if tensor.is_floating_point() else None)
            for name, tensor in self.knowledge.named_buffers(remove_duplicate=False)
        }
        return from_tensors(self.method, tensors)


def _check_alike(objects: Mapping[str, CommonObject]) -> None:
    def recipe(thing: CommonObject) -> dict[str, Any]:
        return {"method": thing.method.name, **thing.method.settings(), "exemplars": None}

    (first, expected), *others = ((label, recipe(thing)) for label, thing in objects.items())
    for label, own in others:
        for name in (name for name in expected if own.get(name) != expected[name]):
            differ = f"{first!r} has the {name} {expected[name]}, and {label!r} has {own.get(name)}"
            raise ValueError(f"classes share one pass over an image, so they must be fitted alike: {differ}")


class Classes(Fitted):
    """Several objects by their labels, which compete for each pixel. `classes[label]` is one of them alone."""

    def __init__(self, objects: Mapping[str, CommonObject]) -> None:
        super().__init__()
        if not isinstance(objects, Mapping) or not all(isinstance(one, CommonObject) for one in objects.values()):
            raise TypeError('classes must map labels to fitted objects, as in Classes({"cup": ct.fit(cups)})')
        check_labels(objects)
        _check_alike(objects)
        self.method, self.labels = next(iter(objects.values())).method, tuple(objects)
        self.objects = nn.ModuleList(
            CommonObject(self.method, thing.learnt_on(self.method.device)) for thing in objects.values()
        )
        self._keep_digest()

    def items(self) -> list[tuple[str, CommonObject]]:
        return list(zip(self.labels, self.objects.children()))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, label: str) -> CommonObject:
        return dict(self.items())[label]

    def stored(self) -> StoredObject:
        tensors = {
            f"{place}/{name}": tensor
            for place, (_, thing) in enumerate(self.items())
            for name, tensor in thing.stored().tensors.items()
        }
        return self.items()[0][1].stored()._replace(tensors=tensors, labels=self.labels)

    def learnt_on(self, device: torch.device) -> dict[str, Learnt]:
        return {label: thing.learnt_on(device) for label, thing in self.items()}


def as_fitted(method: Method, sought: Sought) -> CommonObject | Classes:
    if isinstance(sought, Learnt):
        return CommonObject(method, sought)
    return Classes({label: CommonObject(method, learnt) for label, learnt in sought.items()})


def _learnt_from(method: Method, stored: StoredObject, prefix: str = "") -> Learnt:
    own = {name.removeprefix(prefix): one for name, one in stored.tensors.items() if name.startswith(prefix)}
    tensors = migrated(method, own, stored.version)
    check_tensors(method, tensors)
    return from_tensors(method, tensors)


@in_float32
def _load(path: str | os.PathLike[str], device: torch.device | str | None, options: dict[str, Any]) -> Fitted:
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
    if stored.embedding != method.embedding:
        raise ValueError(f"{name} was fitted with other weights of {method.name} than this version has; fit it again")
    try:
        if stored.labels:
            check_labels(stored.labels)
        classes = {label: _learnt_from(method, stored, f"{place}/") for place, label in enumerate(stored.labels)}
        sought = classes or _learnt_from(method, stored)
    except (KeyError, IndexError, RuntimeError, ValueError) as error:
        raise ValueError(f"{name} is damaged: {error}") from error
    return as_fitted(method, sought)


def check_can_learn(method: str, count: int, prompts: Mapping[int, Sequence[Prompt]]) -> None:
    """Counter-examples teach only what the object is not."""
    members = count - sum(any(one.absent and one.label is None for one in listed) for listed in prompts.values())
    if members < (least := least_images(method, prompts.values())):
        needed = "two or more images, or one with a prompt," if least > 1 else "an image"
        raise ValueError(f"learning an object needs {needed} besides any counter-examples; got {members}")


@in_float32
def fit(
    images: Iterable[Source],
    method: str = DEFAULT_METHOD,
    device: torch.device | str | None = None,
    *,
    prompts: PromptsByPlace | None = None,
    tiles: int = 1,
    **options: Any,
) -> CommonObject | Classes:
    """Learn the object that images share, or the classes that prompts label. The arguments are `cosaliency`'s."""
    sources, listed = hold_prompted(images, method, prompts)
    check_can_learn(method, len(sources), listed)
    finder = fittable_method(method, resolve_device(device), **options)
    return as_fitted(finder, Group.read(sources, finder, listed, tiles=tiles).learn(finder))


class Discoveries(list[CommonObject]):
    has_more = False
    """Whether `count` cut the list short."""


@in_float32
def discover(
    images: Iterable[Source], count: int = 3, device: torch.device | str | None = None, **options: Any
) -> Discoveries:
    """At most `count` distinct things that recur in the images, best first. `options` are those of `semantic`."""
    check_number("count", count, 1, MAX_DISCOVERIES, whole=True)
    sources, finder = hold_group(images), fittable_method("semantic", resolve_device(device), **options)
    found = discover_objects(finder, Group.read(sources, finder).images, count + 1)
    things = Discoveries(CommonObject(finder, learnt) for learnt in found[:count])
    things.has_more = len(found) > count
    return things
