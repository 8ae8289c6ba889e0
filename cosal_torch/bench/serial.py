"""Serial time: what the process that feeds a GPU spends on each image, which more cores cannot shorten.

It is that process's CPU time, in all its threads, less the model's. That is at least its hold on the interpreter.
Without a GPU, the job takes the GPU's path on the CPU. The device's work is then left out, and its calls are counted.
"""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from cosal_torch.bench.calls import count_device_calls
from cosal_torch.bench.job import check_succeeded
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.settings import JobSettings
from cosal_torch.group import Group
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.jobs.analyses import Analysis
from cosal_torch.jobs.drawing import Drawer
from cosal_torch.jobs.folder_job import FolderJob
from cosal_torch.jobs.options import JobOptions, Staffing, batch_images
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.shared_memory import SharedMemory
from cosal_torch.runtime.threads import torch_threads

SECONDS_PER_CALL = 10e-6
_GPU = torch.device("cuda")
_CALLS_HELD = 4


class _Stopwatch:
    """Adds up the CPU time of calls."""

    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self.seconds, self._clock = 0.0, clock

    def timing[Result](self, function: Callable[..., Result]) -> Callable[..., Result]:
        def call(*arguments: Any) -> Result:
            started = self._clock()
            made.append(result := function(*arguments))
            self.seconds += self._clock() - started
            return result

        # A GPU's memory is freed at no cost, so what stands in for it is held until a later call that is timed.
        made: deque[object] = deque(maxlen=_CALLS_HELD)
        return call

    def time_methods(self, owner: object, *names: str) -> None:
        vars(owner).update({name: self.timing(getattr(owner, name)) for name in names})


class AsOnAGpu(FolderJob):
    """A job that draws on its device, in a GPU's batches, even if that is the CPU."""

    def __init__(self, *arguments: Any) -> None:
        self.stand_in = _Stopwatch()
        """Of the CPU's doing what a GPU would."""
        self.growth = _Stopwatch(time.process_time)
        """Of making and pinning shared memory, which is then reused."""
        super().__init__(*arguments)

    def _make_memory(self) -> SharedMemory:
        self.growth.time_methods(memory := super()._make_memory(), "_grow")
        if self.device.type == "cpu":
            self.stand_in.time_methods(memory, "_copy")
        return memory

    def _make_drawer(self, folder: OutputFolder) -> Drawer:
        drawer = Drawer(folder, self._workers, self._memory)
        if self.device.type == "cpu":
            self.stand_in.time_methods(drawer, "_stencils", "_draw")
        return drawer

    def _batch_images(self, analysis: Analysis) -> int:
        return batch_images(_GPU, analysis.cost)


def _warm_up(analysis: Analysis, device: torch.device) -> None:
    """A first call imports libraries, whose own threads then spin for a tenth of a second."""
    images = scenes(1, 2, analysis.size)[0].to(device)
    originals = [Original.of(Pixels(image)) for image in images]
    analysis.judge(Group(images, originals, refiner=analysis.refiner), [len(images)], {})


@in_float32
def serial_time(settings: JobSettings, root: Path) -> Mapping[str, float]:
    """Per image, for `jobs.run` on the groups in `root`, from listing them to writing the index."""
    analysis, model = settings.analysis(), _Stopwatch()
    _warm_up(analysis, settings.device)
    model.time_methods(analysis, "judge", "learn")
    with tempfile.TemporaryDirectory() as out:
        options = JobOptions(root, out, settings.device, Staffing.of(_GPU, is_large_job=True, processes=None).workers)
        started = time.process_time()
        with AsOnAGpu.opened(options) as job, torch_threads(1):  # or the model's other threads would count
            check_succeeded(summary := job.run(analysis, settings.request()))
            spent = time.process_time() - started
    images = len(job.entries)
    seconds = (spent - model.seconds - job.stand_in.seconds - job.growth.seconds) / images
    figures = {"images": images, "host_ms": seconds * 1e3}
    if settings.device.type == "cpu":
        figures["calls"] = count_device_calls(settings, job.groups, summary.index)
        seconds += figures["calls"] * SECONDS_PER_CALL
    else:
        figures |= {"launching_the_model_ms": model.seconds / images * 1e3, "pinning_s": job.growth.seconds}
    return figures | {"serial_ms": seconds * 1e3, "ceiling_per_s": 1 / seconds}
