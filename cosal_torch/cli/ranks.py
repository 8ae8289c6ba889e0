"""Sharing a job among the processes that `torchrun` starts. They meet only at its start and its end."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as distributed

from cosal_torch.runtime.devices import resolve_device

_Value = TypeVar("_Value")


class Rank(NamedTuple):
    number: int
    total: int

    @staticmethod
    @contextmanager
    def joined() -> Iterator["Rank"]:
        launched = "TORCHELASTIC_RUN_ID" in os.environ  # other schedulers set RANK too, for jobs that are not shared
        if not launched or int(os.environ["WORLD_SIZE"]) == 1:
            yield Rank(0, 1)
            return
        distributed.init_process_group("gloo", timeout=timedelta(days=30))
        try:
            yield Rank(distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()

    def claim_device(self, requested: str | None) -> torch.device:
        device = resolve_device(requested)
        if self.total > 1 and device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)  # or pinning memory would also start the first GPU
        return device

    def gather(self, value: _Value) -> list[_Value]:
        """Wait for every rank, however long it takes, and return all their values."""
        values = [value] * self.total
        if self.total > 1:
            distributed.all_gather_object(values, value)
        return values

    def led_by_first(self, prepare: Callable[[], None]) -> bool:
        """The first rank calls `prepare` while the others wait. If that raises an error there, they get False."""
        is_ready = False
        try:
            if self.number == 0:
                prepare()
            is_ready = True
        finally:
            is_ready = all(self.gather(is_ready))
        return is_ready
