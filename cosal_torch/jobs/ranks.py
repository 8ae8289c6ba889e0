"""Sharing a job among the processes that `torchrun` starts. They meet only at its start and its end."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed

from cosal_torch.runtime.devices import resolve_device

_PATIENCE = timedelta(days=30)
_JOBS = count()


class Rank(NamedTuple):
    number: int = 0
    total: int = 1
    group: Any = None
    """The process group, if it is not the default one."""

    @staticmethod
    @contextmanager
    def joined() -> Iterator["Rank"]:
        launched = "TORCHELASTIC_RUN_ID" in os.environ  # other schedulers set RANK too, for jobs that are not shared
        if not launched or int(os.environ["WORLD_SIZE"]) == 1:
            yield Rank()
            return
        group = None
        if distributed.is_initialized():  # by the caller's own program, perhaps for GPUs alone
            group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        else:
            store, number, total = next(distributed.rendezvous("env://"))
            own_keys = distributed.PrefixStore(f"cosal-{next(_JOBS)}", store)  # an earlier job's are still there
            distributed.init_process_group("gloo", store=own_keys, rank=number, world_size=total, timeout=_PATIENCE)
        try:
            yield Rank(distributed.get_rank(), distributed.get_world_size(), group)
        finally:
            distributed.destroy_process_group(group)

    def claim_device(self, requested: torch.device | str | None) -> torch.device:
        device = resolve_device(requested)
        if self.total > 1 and device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        return device

    def gather[Value](self, value: Value) -> list[Value]:
        """Wait for every rank, however long it takes, and return all their values."""
        values = [value] * self.total
        if self.total > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def from_first[Value](self, prepare: Callable[[], Value]) -> Value | None:
        """The first rank calls `prepare`, and all get its value. If it raises an error there, the others get None."""
        message: list[Value | None] = [None]
        try:
            if self.number == 0:
                message = [prepare()]
        finally:
            if self.total > 1:
                distributed.broadcast_object_list(message, 0, self.group)
        return message[0]
