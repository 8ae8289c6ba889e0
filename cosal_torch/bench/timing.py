"""Measuring time and peak memory."""

import statistics
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Timing(NamedTuple):
    """Seconds: the median run, and the distance from the fastest to the slowest."""

    median: float
    spread: float


def measure(function: Callable[[], object], device: torch.device, repeats: int = 7, warm_ups: int = 2) -> Timing:
    seconds = []
    for _ in range(warm_ups + repeats):
        started = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - started)
    kept = seconds[warm_ups:]
    return Timing(statistics.median(kept), max(kept) - min(kept))


class MemoryTracker(TorchDispatchMode):
    """Follows the storage of the tensors that operators return. It does not see inside an operator."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._sizes: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = func(*args, **(kwargs or {}))
        for tensors, are_new in ((args, kwargs), False), (outputs, True):
            for storage in (leaf.untyped_storage() for leaf in tree_leaves(tensors) if torch.is_tensor(leaf)):
                self._sizes.setdefault(storage, storage.nbytes() * are_new)
        self.peak = max(self.peak, sum(self._sizes.values()))
        return outputs


def peak_bytes(function: Callable[[], object], device: torch.device) -> int:
    """The most tensor memory that one call holds at a time, beyond what was held before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        function()
        return torch.cuda.max_memory_allocated(device) - before
    with MemoryTracker() as tracker:
        function()
    return tracker.peak
