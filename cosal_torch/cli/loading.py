"""Decoding a job's tasks, in worker processes where a GPU would otherwise wait."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import torch
from torch.utils.data import DataLoader

from cosal_torch.cli.plan import Role, Task
from cosal_torch.data import Batch, GroupList, collate


class TaskFiles(GroupList):
    """Each task is a group. Whether a lone image is any use is for the job to say."""

    least_images = 1

    def __init__(self, tasks: Sequence[Task], size: int) -> None:
        super().__init__([[entry.path for entry in task.entries] for task in tasks], size=size)


def pack(tasks: Sequence[Task], prompted: Collection[str], max_images: int) -> Iterator[list[int]]:
    """Batches of tasks. Only whole groups without prompts can share one."""
    batch: list[int] = []
    room = 0
    for place, (role, entries) in enumerate(tasks):
        can_share = role is Role.GROUP and not (prompted and any(entry.name in prompted for entry in entries))
        if batch and (not can_share or len(entries) > room):
            yield batch
            batch = []
        room = (room if batch else max_images) - len(entries) if can_share else 0
        batch.append(place)
    if batch:
        yield batch


def load(
    tasks: Sequence[Task], batches: list[list[int]], size: int, workers: int, device: torch.device
) -> Iterable[Batch]:
    return DataLoader(
        TaskFiles(tasks, size),
        batch_sampler=batches,
        collate_fn=collate,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
