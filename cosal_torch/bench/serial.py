"""Serial time: what the process that feeds a GPU spends on each image, which more cores cannot shorten.

It is that process's CPU time, in all its threads, less the model's. That is at least its hold on the interpreter.
Without a GPU, the job takes the GPU's path on the CPU. The device's work is then left out, and its calls are counted.
"""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from cosal_torch.bench.calls import count_device_calls
from cosal_torch.bench.job import check_succeeded
from cosal_torch.bench.settings import JobSettings
from cosal_torch.jobs.analyses import Analysis
from cosal_torch.jobs.finishing import Finisher
from cosal_torch.jobs.folder_job import FolderJob
from cosal_torch.jobs.options import JobOptions, batch_images
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.shared_memory import SharedMemory
from cosal_torch.runtime.threads import own_cores, torch_threads

SECONDS_PER_CALL = 10e-6
_MOST_WORKERS = 32
_CALLS_HELD = 4


class AsOnAGpu(FolderJob):
    """A job that draws on its device, in a GPU's batches, even if that is the CPU. It times the device's work."""

    left_out = 0.0

    def leave_out(self, owner: object, names: Sequence[str], clock: Callable[[], float] = time.thread_time) -> None:
        def timed(method: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(method)
            def call(*arguments: Any) -> Any:
                started = clock()
                made.append(result := method(*arguments))
                self.left_out += clock() - started
                return result

            return call

        # A GPU's memory is freed at no cost, so what stands in for it is held until a later call that is left out.
        made: deque[object] = deque(maxlen=_CALLS_HELD)
        vars(owner).update({name: timed(getattr(owner, name)) for name in names})

    def _make_memory(self) -> SharedMemory:
        memory = super()._make_memory()
        self.leave_out(memory, ["grow"], time.process_time)  # only at the start, however long the job
        self.leave_out(memory, ["copy"] if self.device.type == "cpu" else [])
        return memory

    def _make_finisher(self, folder: OutputFolder) -> Finisher:
        finisher = Finisher(folder, self._workers, self._memory, draws_on_device=True)
        self.leave_out(finisher, ["stencils", "draw"] if self.device.type == "cpu" else [])
        return finisher

    def _batch_images(self, analysis: Analysis) -> int:
        return batch_images(torch.device("cuda"), analysis.cost)


@in_float32
def serial_time(settings: JobSettings, root: Path) -> Mapping[str, float]:
    """Per image, for `jobs.run` on the groups in `root`, from listing them to writing the index."""
    analysis, workers = settings.analysis(), min(max(1, own_cores() - 1), _MOST_WORKERS)
    with tempfile.TemporaryDirectory() as out, ExitStack() as held:
        started = time.process_time()
        job = held.enter_context(AsOnAGpu.opened(JobOptions(root, out, settings.device, workers)))
        held.enter_context(torch_threads(1))  # or the model's other threads would count
        job.leave_out(analysis, ["judge", "learn"])
        summary = job.run(analysis, settings.request())
        seconds = (time.process_time() - started - job.left_out) / len(job.entries)
    check_succeeded(summary)
    figures = {"images": len(job.entries), "host_ms": seconds * 1e3}
    if settings.device.type == "cpu":
        figures["calls"] = count_device_calls(settings, job.groups, summary.index)
        seconds += figures["calls"] * SECONDS_PER_CALL
    return figures | {"serial_ms": seconds * 1e3, "ceiling_per_s": 1 / seconds}
