"""`cosal bench`."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from cosal_torch import ops
from cosal_torch.bench.kernels import kernel_calls
from cosal_torch.bench.machine import describe_machine, device_name
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.stages import STAGED_METHODS, stages
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.cli.bench_inputs import Workload
from cosal_torch.cli.bench_job import time_job
from cosal_torch.cli.bench_report import Row, compare, differences, plot_throughput, print_table, read_run
from cosal_torch.cli.commands import method_from
from cosal_torch.cli.plots import check_can_plot
from cosal_torch.methods import shared_method
from cosal_torch.module import CoSaliency
from cosal_torch.runtime.devices import resolve_device

_JOB_IMAGES = {"cpu": 48, "cuda": 2048}  # at 128 pixels: enough for a steady figure within seconds
_LEAST_JOB_IMAGES = 4
_BATCH_SIZES = {"cpu": [1, 8], "cuda": [1, 32, 256]}
_BATCH_PIXELS = 200_000_000  # a default batch with more, which would take some gigabytes, is left out


def _batch_sizes(arguments: Namespace, workload: Workload, length: int, device: torch.device) -> list[int]:
    most = max(1, _BATCH_PIXELS // (length * workload.size[0] * workload.size[1]))
    return sorted(set(arguments.batch_sizes or (count for count in _BATCH_SIZES[device.type] if count <= most)))


def _check_kernels(device: torch.device) -> Iterator[Row]:
    if not ops.uses_kernels(device):
        return
    checked = [(call, call.difference()) for call in kernel_calls(scenes(4, 2, 200).to(device))]
    if faults := {call.name: f"{call.name} by {gap:.2g}" for call, gap in checked if gap > call.tolerance}:
        listed = ", ".join(faults.values())
        raise ValueError(
            f"on {device_name(device)}, kernels differ from their plain versions: {listed}; please report it"
        )
    for call, difference in checked:
        own, plain = (measure(run, device, 3, 1).median * 1e3 for run in (call.run, call.run_plain))
        yield {"kernel": call.label, "difference": difference, "ms": own, "plain_ms": plain}


def _throughput(arguments: Namespace, workload: Workload, device: torch.device) -> Iterator[Row]:
    options = {"refine": arguments.refine, "refiner": arguments.refiner, **dict(arguments.options)}
    model = CoSaliency(arguments.method, **options).to(device)

    def masks_of(groups: torch.Tensor) -> torch.Tensor:
        return model(groups).masks()

    for length in arguments.group_sizes or [2]:
        for count in _batch_sizes(arguments, workload, length, device):
            call = partial(model, workload.batch(length, count).to(device))
            maps, masks = (measure(one, device, arguments.repeats, 1) for one in (call, partial(masks_of, *call.args)))
            yield {
                "group_size": length,
                "batch": count,
                "median_ms": maps.median * 1e3,
                "spread_ms": maps.spread * 1e3,
                "images_per_s": count * length / maps.median,
                "with_masks_per_s": count * length / masks.median,
                "peak_mib": peak_bytes(call, device) / 2**20,
            }


def _jobs(arguments: Namespace, workload: Workload, device: torch.device) -> Iterator[Row]:
    for length in arguments.group_sizes or [None if arguments.inputs else 2]:
        with tempfile.TemporaryDirectory() as folder:
            (workload.in_groups_of(length) if length else workload).write(Path(folder))
            yield {"group_size": length or "as given", **time_job(arguments, Path(folder), device)}


def _stages(arguments: Namespace, workload: Workload, device: torch.device) -> Iterator[Row]:
    """Only for the synthetic scenes. On some photos the relaxed cut is further from the exact one than is allowed."""
    if arguments.inputs or arguments.options or arguments.method not in STAGED_METHODS:
        return
    reference_seconds: dict[str, float] = {}
    for batch in _batch_sizes(arguments, workload, 2, device):
        for stage in stages(workload.batch(2, batch).to(device), arguments.method):
            if stage.name not in reference_seconds:  # the first pair is the same in every batch
                reference_seconds[stage.name] = measure(stage.reference, torch.device("cpu"), 1, 0).median
            if not (difference := stage.difference()) <= stage.tolerance:
                raise ValueError(f"{stage.name} differs from the reference by {difference:.2g}, so it is not timed")
            timing = measure(stage.product, device, arguments.repeats, 1)
            yield {
                "stage": stage.name,
                "pairs": batch,
                "median_ms": timing.median * 1e3,
                "spread_ms": timing.spread * 1e3,
                "pairs_per_s": batch / timing.median,
                "peak_mib": peak_bytes(stage.product, device) / 2**20,
                "numpy_ms_per_pair": reference_seconds[stage.name] * 1e3,
                "speedup": reference_seconds[stage.name] * batch / timing.median,
                "difference": difference,
            }


def _workload(arguments: Namespace, device: torch.device) -> Workload:
    count = max(_LEAST_JOB_IMAGES, _JOB_IMAGES[device.type] // method_from(arguments, shared_method, device).cost)
    if arguments.inputs:
        return Workload.sampled(arguments.inputs, count, arguments.size)
    return Workload.synthetic(count, max(arguments.group_sizes or [2]), arguments.size)


def _heading(arguments: Namespace, workload: Workload, device: torch.device) -> Row:
    """Its first four entries are those of version 0.1's JSON."""
    height, width = workload.size
    settings = {
        **{name: getattr(arguments, name) for name in ("method", "refine", "save")},
        "options": repr(dict(arguments.options)),
        "size": f"{width}x{height}",
        "inputs": "synthetic" if not arguments.inputs else "as given" if workload.keeps_sizes else "resized",
    }
    first = {"method": arguments.method, "size": width, "device": device_name(device), "torch": torch.__version__}
    return {**first, "settings": settings, **describe_machine(device)}


def main(arguments: Namespace) -> int:
    device, earlier = resolve_device(arguments.device), read_run(arguments.compare) if arguments.compare else {}
    if arguments.plot:
        check_can_plot(arguments.plot)  # a mistake should not show only once all is measured
    workload = _workload(arguments, device)
    run = _heading(arguments, workload, device)
    size = f"{run['settings']['size']}{' (the median photo)' if workload.keeps_sizes else ''}"
    title = f"{arguments.method}, {size}, {run['device']}"
    tables = {
        "kernels": _check_kernels(device),
        "results": _stages(arguments, workload, device),
        "throughput": _throughput(arguments, workload, device),
        "job": _jobs(arguments, workload, device),
        "comparison": compare(run, earlier),
        "changed": differences(run, earlier),
    }
    if not arguments.json:
        print(title, flush=True)
    for name, rows in tables.items():
        run[name] = list(rows)
        if not arguments.json:
            print_table(name, run[name])
    if arguments.json:
        print(json.dumps(run, indent=2))
    if arguments.plot:
        plot_throughput(run["throughput"], title, arguments.plot)
    return 0
