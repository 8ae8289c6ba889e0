"""What every folder job is told, and how it spends the cores."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import torch

from cosal_torch.io.opening import Encoded
from cosal_torch.outputs.names import Entry
from cosal_torch.runtime.checks import check_number
from cosal_torch.runtime.threads import own_cores

Inputs = Encoded | BinaryIO | Iterable[Encoded | BinaryIO]
"""Folders and image files, or one of them. An image may also be its bytes or a binary file object."""

_BATCH_IMAGES = {"cpu": 32, "cuda": 512}
_LEAST_BATCH_IMAGES = 16
_LARGE_JOB_IMAGES, _LARGE_JOB_BYTES = 512, 50_000_000  # threads finish less in the time that a process takes to start
_CPU_CORES_WORTH_PROCESSES = 8  # with fewer, the arithmetic limits a job before the interpreter's lock does
_MOST_DEFAULT_PROCESSES = 32


class Progress(NamedTuple):
    """Of the job's images, or under `torchrun` of the first rank's share."""

    done: int
    total: int


@dataclass(frozen=True)
class JobOptions:
    inputs: Inputs
    out: str | os.PathLike[str]
    device: torch.device | str | None = None
    workers: int | None = None
    """Processes that decode and write. With 0, threads do. The default depends on the cores and the job's size."""
    progress: Callable[[Progress], object] | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_number("workers", self.workers, 0, whole=True)


def is_large(entries: Sequence[Entry]) -> bool:
    if len(entries) >= _LARGE_JOB_IMAGES:
        return True
    return sum(os.path.getsize(entry.path) for entry in entries if os.path.isfile(entry.path)) >= _LARGE_JOB_BYTES


class Staffing(NamedTuple):
    workers: int
    are_processes: bool
    torch_threads: int
    """Of the job's own process."""
    overlaps: bool
    """Whether workers go on while a batch is analysed. If that takes every core, they would only be in its way."""

    @staticmethod
    def of(device: torch.device, is_large_job: bool, processes: int | None) -> "Staffing":
        cores, is_on_gpu = own_cores(), device.type == "cuda"
        if processes is None:
            pays = is_large_job and (is_on_gpu or cores >= _CPU_CORES_WORTH_PROCESSES)
            processes = min(max(1, cores - 1 if is_on_gpu else cores // 2), _MOST_DEFAULT_PROCESSES) if pays else 0
        if is_on_gpu:
            return Staffing(processes or cores, processes > 0, torch_threads=1, overlaps=True)
        if 0 < processes < cores:
            return Staffing(processes, True, torch_threads=cores - processes, overlaps=True)
        return Staffing(processes or cores, processes > 0, torch_threads=cores, overlaps=False)


def batch_images(device: torch.device, cost: int) -> int:
    """How many images are analysed at a time, by a method whose images are each worth `cost` of 128 pixels."""
    return max(_LEAST_BATCH_IMAGES, _BATCH_IMAGES[device.type] // cost)
