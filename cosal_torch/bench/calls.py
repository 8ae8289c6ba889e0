"""Counting what a job asks of a GPU, without one: its operator calls and kernel launches, on fake tensors."""

import copy
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from importlib import import_module
from importlib.util import find_spec
from itertools import chain, cycle
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cosal_torch import ops
from cosal_torch.bench.settings import JobSettings
from cosal_torch.group import Group
from cosal_torch.io.originals import Original
from cosal_torch.jobs.analyses import FindObject, Found
from cosal_torch.jobs.drawing import Drawer
from cosal_torch.jobs.options import Staffing, batch_images
from cosal_torch.jobs.plan import Role, Task, pack
from cosal_torch.jobs.stamps import Stamps
from cosal_torch.jobs.workers import Workers
from cosal_torch.jobs.writing import Order, Orders
from cosal_torch.methods.interface import Method
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.index import Index
from cosal_torch.outputs.names import Folder
from cosal_torch.outputs.ownership import exporter
from cosal_torch.runtime.shared_memory import SharedMemory, SharedTensor, blank

_GPU = torch.device("cuda", 0)


class _EveryCall(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        return func(*args, **(kwargs or {}))


def _calls_within(function: Callable[..., Any], arguments: Any) -> int:
    """Of an operator whose shapes follow its input's values: it is run on one real item, with an edge in a corner."""

    def stand_in(fake: Tensor) -> Tensor:
        real = torch.zeros(1, *fake.shape[1:], dtype=fake.dtype)
        real[..., 0, 0] = 1 if fake.is_floating_point() else 255
        return real

    with unset_fake_temporarily():
        function(*(real := tree_map_only(Tensor, stand_in, arguments)))  # which loads its weights and constants
        with _EveryCall() as counter:
            function(*real)
    return counter.calls


class CallCounter(TorchDispatchMode):
    """Counts every operator that touches the GPU, even a mere view. A kernel counts as all that its launcher does."""

    calls = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = func(*args, **(kwargs or {}))
        if func.namespace != "prim":  # which only asks a fake tensor for its device
            self.calls += any(isinstance(leaf, Tensor) and leaf.is_cuda for leaf in tree_leaves((args, outputs)))
        name = func.overloadpacket.__name__
        if func.namespace == "cosal" and name not in ops.PLAIN_VERSIONS:
            self.calls += _calls_within(ops.IMPLEMENTATIONS[name], args)
        elif func.namespace == "cosal" and find_spec("triton"):
            launcher = getattr(import_module("cosal_kernels"), name)
            with mock.patch.object(import_module(launcher.__module__), "launch") as launch, self:
                launcher(*args)
            self.calls += launch.call_count
        return outputs


class _NoMemory(SharedMemory):
    """Each copy is one call."""

    def _lease(self, size: int) -> Any:
        return None

    def upload(self, tree: object) -> Any:
        return tree_map_only(SharedTensor, lambda one: torch.zeros(one.shape, dtype=one.dtype, device=_GPU), tree)

    def download(self, tree: object) -> Any:
        return self.allocate(tree_map_only(Tensor, Tensor.cpu, tree))


class _NoWorkers(Workers):
    def __init__(self) -> None:
        super().__init__(Staffing(1, are_processes=False, torch_threads=1, overlaps=False))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        (done := Future[Any]()).set_result([])
        return done


def _analyse(method: Method, lengths: Sequence[int]) -> Found:
    memory = _NoMemory(_GPU)
    images = memory.upload(memory.allocate(blank((sum(lengths), 3, method.size, method.size))))
    memory.download(found := FindObject({}, method, None).judge(Group(images, []), lengths, {}))
    return found


def count_device_calls(settings: JobSettings, groups: Sequence[Folder], index: Index) -> float:
    """Per image, for a full batch of a job whose `index` gives the sizes. A refiner's own calls are left out."""
    method, request = copy.deepcopy(settings.finder()), settings.request()
    tasks = [Task(Role.GROUP, group.entries) for group in groups]
    batch = next(pack(cycle(tasks), (), batch_images(_GPU, method.cost)))
    entries = [entry for task in batch for entry in task.entries]
    orders = [
        Order(entry, Original((int(row["height"]), int(row["width"]))), Stamps("", ""), place)
        for place, (entry, row) in enumerate(zip(entries, index))
    ]
    kinds = (*request.kinds, *chain.from_iterable(exporter(name).KINDS for name in request.exports))
    drawer = Drawer(OutputFolder(Path(), kinds), _NoWorkers(), _NoMemory(_GPU))
    with FakeTensorMode(allow_non_fake_inputs=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA is not available")  # to autocast, whose casts are then not counted
        method.to(_GPU)
        with CallCounter() as analysing:
            found = _analyse(method, [len(task.entries) for task in batch])
        with CallCounter() as drawing:
            list(drawer.draw_all([(Orders(orders, found), found.sketches)]))
    return analysing.calls / len(entries) + drawing.calls / len(orders)
