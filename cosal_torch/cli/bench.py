"""`cosal bench`."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.bench import kernels
from cosal_torch.bench.machine import describe_machine, device_name
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.stages import STAGED_METHODS, stages
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.cli.bench_job import Photo, regrouped, time_job, write_groups
from cosal_torch.cli.bench_report import compare, differences, plot_throughput, print_table, read_run
from cosal_torch.cli.commands import method_from
from cosal_torch.cli.layout import find_groups
from cosal_torch.cli.plots import new_figure
from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.functional.image.filters import resize
from cosal_torch.io.images import Size, read_image
from cosal_torch.io.originals import read_shrunk
from cosal_torch.methods import shared_method
from cosal_torch.module import CoSaliency
from cosal_torch.runtime.devices import resolve_device

Row = dict[str, Any]

_DEFAULT_SIZE = (200, 200)
_JOB_IMAGES = {"cpu": 48, "cuda": 2048}  # at 128 pixels: enough for a steady figure within seconds
_BATCH_SIZES = {"cpu": [1, 8], "cuda": [1, 32, 256]}
_DISTINCT_PHOTOS = 64


def _sample(arguments: Namespace, images: int) -> list[list[Photo]]:
    """Groups from the front of the inputs, of about `images` in all. Files that cannot be read are left out."""

    def can_be_read(path: str) -> bool:
        try:
            return bool(read_shrunk(path, 32))
        except (OSError, ValueError):
            return False

    groups: list[list[Photo]] = []
    for folder in find_groups(arguments.inputs):
        if (room := images - sum(map(len, groups))) > 0:
            readable = (entry.path for entry in folder.entries if can_be_read(entry.path))
            groups.append(list(islice(readable, max(room, 2))))
    if not any(groups):
        raise ValueError("none of the inputs can be read")
    return [group for group in groups if len(group) > 1] or list(regrouped([*chain(*groups)], 2, 1))


def _tensors(photos: Sequence[Photo], size: Size) -> list[Photo]:
    return [round_to_uint8(resize(read_image(photo)[None].float(), size))[0] for photo in photos[:_DISTINCT_PHOTOS]]


def _stacked(images: Sequence[Photo], length: int, count: int) -> Tensor:
    return torch.stack([torch.stack(list(map(read_image, group))) for group in regrouped(images, length, count)])


def _check_kernels(device: torch.device) -> Iterator[Row]:
    for call in kernels.kernel_calls(scenes(4, 2, 200).to(device)) if ops.uses_kernels(device) else ():
        if (difference := call.difference()) > kernels.TOLERANCE:
            raise ValueError(
                f"the kernel {call.name} differs from its plain version by {difference:.2g}; please report it"
            )
        own, plain = (measure(run, device, 3, 1).median * 1e3 for run in (call.run, call.run_plain))
        yield {"kernel": call.name, "difference": difference, "ms": own, "plain_ms": plain}


def _throughput(arguments: Namespace, images: Sequence[Photo], device: torch.device) -> Iterator[Row]:
    options = {"refine": arguments.refine, "refiner": arguments.refiner, **dict(arguments.options)}
    model = CoSaliency(arguments.method, **options).to(device)
    for length in arguments.group_sizes or [2]:
        for count in arguments.batch_sizes:
            call = partial(model, _stacked(images, length, count).to(device))
            maps, masks = (measure(one, device, arguments.repeats, 1) for one in (call, lambda: call().masks()))  # noqa: B023
            yield {
                "group_size": length,
                "batch": count,
                "median_ms": maps.median * 1e3,
                "spread_ms": maps.spread * 1e3,
                "images_per_s": count * length / maps.median,
                "with_masks_per_s": count * length / masks.median,
                "peak_mib": peak_bytes(call, device) / 2**20,
            }


def _jobs(arguments: Namespace, groups: list[list[Photo]], images: int, device: torch.device) -> Iterator[Row]:
    for length in arguments.group_sizes or [None]:
        chosen = groups if length is None else list(regrouped([*chain(*groups)], length, max(1, images // length)))
        with tempfile.TemporaryDirectory() as folder:
            write_groups(Path(folder), chosen, arguments.size)
            yield {"group_size": length or "as given", **time_job(arguments, Path(folder), device)}


def _stages(arguments: Namespace, images: Sequence[Photo], device: torch.device) -> Iterator[Row]:
    """Only for the synthetic scenes, on which no rounding is known to tip a superpixel one way or the other."""
    if arguments.inputs or arguments.options or arguments.method not in STAGED_METHODS:
        return
    reference_seconds: dict[str, float] = {}
    for batch in arguments.batch_sizes:
        for stage in stages(_stacked(images, 2, batch).to(device), arguments.method):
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


def main(arguments: Namespace) -> int:
    device, earlier = resolve_device(arguments.device), arguments.compare and read_run(arguments.compare)
    if arguments.plot:
        new_figure()  # a missing extra should not show only once all is measured
    arguments.batch_sizes = arguments.batch_sizes or _BATCH_SIZES[device.type]
    height, width = size = arguments.size or _DEFAULT_SIZE
    job_images = max(4, _JOB_IMAGES[device.type] // method_from(arguments, shared_method, device).cost)
    if arguments.inputs:
        groups = _sample(arguments, job_images)
    else:
        length = max(arguments.group_sizes or [2])
        drawn = scenes(
            max(1, min(job_images, _DISTINCT_PHOTOS) // length), min(length, _DISTINCT_PHOTOS), min(max(size), 640)
        )
        groups = list(regrouped(_tensors(list(drawn.flatten(0, 1)), size), length, max(1, job_images // length)))
    images = _tensors([*chain(*groups)], size)

    settings = {name: getattr(arguments, name) for name in ("method", "refine", "save")}
    settings |= {
        "size": f"{width}x{height}",
        "options": repr(dict(arguments.options)),
        "synthetic": not arguments.inputs,
    }
    run: dict[str, Any] = {
        "method": arguments.method,
        "size": width,
        "device": device_name(device),
        "torch": torch.__version__,
    }
    run |= {"settings": settings, **describe_machine(device)}
    title = f"{arguments.method}, {settings['size']}, {run['device']}"
    tables = {
        "kernels": _check_kernels(device),
        "results": _stages(arguments, images, device),
        "throughput": _throughput(arguments, images, device),
        "job": _jobs(arguments, groups, job_images, device),
        "comparison": compare(run, earlier or {}),
    }
    if not arguments.json:
        print(title)
    for name, rows in tables.items():
        run[name] = list(rows)
        if not arguments.json:
            print_table(name, run[name])
    run["changed"] = differences(run, earlier) if earlier else []
    print(json.dumps(run, indent=2) if arguments.json else "\n".join(["", *run["changed"]]).rstrip())
    if arguments.plot:
        plot_throughput(run["throughput"], title, arguments.plot)
    return 0
