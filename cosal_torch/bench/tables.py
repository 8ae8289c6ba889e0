"""The tables of `cosal bench`. Each is measured as it is gone through."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from cosal_torch import ops
from cosal_torch.bench.job import time_job
from cosal_torch.bench.kernels import kernel_calls
from cosal_torch.bench.machine import describe_machine, device_name
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.serial import serial_time
from cosal_torch.bench.settings import JobSettings
from cosal_torch.bench.stages import STAGED_METHODS, stages
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.bench.workload import Workload
from cosal_torch.io.images import Size
from cosal_torch.module import CoSaliency

Row = dict[str, Any]

_JOB_IMAGES = {"cpu": 48, "cuda": 2048}  # at 128 pixels: enough for a steady figure within seconds
_LEAST_JOB_IMAGES = 4
_SERIAL_IMAGES = {"cpu": 512, "cuda": 2048}  # enough for a job's fixed costs not to show
_SERIAL_PIXELS = {"cpu": 600_000_000, "cuda": 1_200_000_000}
_REFINER_COST = 16
_BATCH_SIZES = {"cpu": [1, 8], "cuda": [1, 32, 256]}
_BATCH_PIXELS = 200_000_000  # a default batch with more, which would take some gigabytes, is left out


@dataclass(frozen=True)
class Benchmark:
    """Without `inputs`, on synthetic scenes."""

    settings: JobSettings
    inputs: Sequence[Path] = ()
    size: Size | None = None
    group_sizes: Sequence[int] | None = None
    batch_sizes: Sequence[int] | None = None
    repeats: int = 5

    @property
    def device(self) -> torch.device:
        return self.settings.device

    @cached_property
    def workload(self) -> Workload:
        count = max(_LEAST_JOB_IMAGES, _JOB_IMAGES[self.device.type] // self.settings.finder().cost)
        if self.inputs:
            return Workload.sampled(self.inputs, count, self.size)
        return Workload.synthetic(count, max(self.group_sizes or [2]), self.size)

    def heading(self) -> Row:
        height, width = self.workload.size
        settings = {
            **{name: getattr(self.settings, name) for name in ("method", "refine", "save", "export")},
            "options": repr(self.settings.parameters),
            "size": f"{width}x{height}",
            "inputs": "synthetic" if not self.inputs else "as given" if self.workload.keeps_sizes else "resized",
        }
        return {"settings": settings, **describe_machine(self.device)}

    def _batch_sizes(self, length: int) -> list[int]:
        most = max(1, _BATCH_PIXELS // (length * self.workload.size[0] * self.workload.size[1]))
        return sorted(set(self.batch_sizes or (count for count in _BATCH_SIZES[self.device.type] if count <= most)))

    def kernels(self) -> Iterator[Row]:
        if not ops.uses_kernels(self.device):
            return
        checked = [(call, call.difference()) for call in kernel_calls(scenes(4, 2, 200).to(self.device))]
        if not ops.uses_kernels(self.device):  # one failed, which has been warned of
            return
        if faults := {call.name: f"{call.name} by {gap:.2g}" for call, gap in checked if gap > call.tolerance}:
            differing = f"kernels differ from their plain versions: {', '.join(faults.values())}"
            raise ValueError(f"on {device_name(self.device)}, {differing}; please report it")
        for call, difference in checked:
            own, plain = (measure(run, self.device, 3, 1).median * 1e3 for run in (call.run, call.run_plain))
            yield {"kernel": call.label, "difference": difference, "ms": own, "plain_ms": plain}

    def throughput(self) -> Iterator[Row]:
        settings, device = self.settings, self.device
        model = CoSaliency(settings.method, refine=settings.refine, refiner=settings.refiner, **settings.parameters)
        model.to(device)

        def masks_of(groups: torch.Tensor) -> torch.Tensor:
            return model(groups).masks()

        for length in self.group_sizes or [2]:
            for count in self._batch_sizes(length):
                groups = self.workload.batch(length, count).to(device)
                maps, masks = (measure(partial(one, groups), device, self.repeats, 1) for one in (model, masks_of))
                yield {
                    "group_size": length,
                    "batch": count,
                    "median_ms": maps.median * 1e3,
                    "spread_ms": maps.spread * 1e3,
                    "images_per_s": count * length / maps.median,
                    "with_masks_per_s": count * length / masks.median,
                    "peak_mib": peak_bytes(partial(model, groups), device) / 2**20,
                }

    def _folders(self, images: int | None = None) -> Iterator[tuple[int | str, Path]]:
        """A tree of files for each group size."""
        for length in self.group_sizes or [0 if self.inputs else 2]:
            workload = self.workload.in_groups_of(length) if length else self.workload
            with tempfile.TemporaryDirectory() as folder:
                (workload.repeated_to(images) if images else workload).write(Path(folder))
                yield length or "as given", Path(folder)

    def jobs(self) -> Iterator[Row]:
        for length, root in self._folders():
            yield {"group_size": length, **time_job(self.settings, root, self.repeats)}

    def serial(self) -> Iterator[Row]:
        kind, (height, width) = self.device.type, self.workload.size
        cost = self.settings.finder().cost + (_REFINER_COST if self.settings.refine else 0)
        images = min(_SERIAL_IMAGES[kind] // cost, _SERIAL_PIXELS[kind] // (height * width))
        for length, root in self._folders(max(_LEAST_JOB_IMAGES, images)):
            yield {"group_size": length, **serial_time(self.settings, root)}

    def stages(self) -> Iterator[Row]:
        """Only for synthetic scenes. On some photos the relaxed cut is further from the exact one than is allowed."""
        if self.inputs or self.settings.parameters or self.settings.method not in STAGED_METHODS:
            return
        reference_seconds: dict[str, float] = {}
        for batch in self._batch_sizes(2):
            for stage in stages(self.workload.batch(2, batch).to(self.device), self.settings.method):
                if stage.name not in reference_seconds:  # the first pair is the same in every batch
                    reference_seconds[stage.name] = measure(stage.reference, torch.device("cpu"), 1, 0).median
                if not (difference := stage.difference()) <= stage.tolerance:
                    raise ValueError(f"{stage.name} differs from the reference by {difference:.2g}, so it is not timed")
                timing = measure(stage.product, self.device, self.repeats, 1)
                yield {
                    "stage": stage.name,
                    "pairs": batch,
                    "median_ms": timing.median * 1e3,
                    "spread_ms": timing.spread * 1e3,
                    "pairs_per_s": batch / timing.median,
                    "peak_mib": peak_bytes(stage.product, self.device) / 2**20,
                    "numpy_ms_per_pair": reference_seconds[stage.name] * 1e3,
                    "speedup": reference_seconds[stage.name] * batch / timing.median,
                    "difference": difference,
                }
