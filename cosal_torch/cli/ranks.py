"""Sharing a job among the processes that `torchrun` starts. They meet only once, at the end."""

import os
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
    def from_environment() -> "Rank":
        launched = "TORCHELASTIC_RUN_ID" in os.environ  # other schedulers set RANK too, for jobs that are not shared
        return Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if launched else Rank(0, 1)

    def claim_device(self, requested: str | None) -> torch.device:
        device = resolve_device(requested)
        if self.total > 1 and device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)  # or pinning memory would also start the first GPU
        return device

    def gather(self, value: _Value) -> list[_Value]:
        """Wait for every rank, however long it takes, and return all their values."""
        if self.total == 1:
            return [value]
        distributed.init_process_group("gloo", timeout=timedelta(days=30))
        values = [value] * self.total
        distributed.all_gather_object(values, value)
        distributed.destroy_process_group()
        return values
