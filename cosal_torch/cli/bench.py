"""`cosal bench`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch

from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.stages import stages
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.runtime.devices import resolve_device

_COLUMNS = {
    "pairs": "d",
    "median_ms": ".2f",
    "spread_ms": ".2f",
    "pairs_per_s": ".1f",
    "peak_mib": ".1f",
    "numpy_ms_per_pair": ".1f",
    "speedup": ".1f",
    "difference": ".0e",
}


def _rows(arguments: Namespace, device: torch.device) -> Iterator[dict[str, Any]]:
    reference_seconds: dict[str, float] = {}
    for batch in arguments.batch_sizes or ([1, 32, 256] if device.type == "cuda" else [1, 8]):
        for stage in stages(scenes(batch, 2, arguments.size).to(device), arguments.method):
            if not (difference := stage.difference()) <= stage.tolerance:
                raise ValueError(f"{stage.name} differs from the reference by {difference:.2g}, so it is not timed")
            if stage.name not in reference_seconds:  # the first pair is the same in every batch
                reference_seconds[stage.name] = measure(stage.reference, torch.device("cpu"), 3, 0).median
            timing = measure(stage.product, device, arguments.repeats)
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
    device = resolve_device(arguments.device)
    hardware = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    )
    if arguments.json:
        setting = {"method": arguments.method, "size": arguments.size, "device": hardware, "torch": torch.__version__}
        print(json.dumps({**setting, "results": list(_rows(arguments, device))}, indent=2))
        return 0
    print(f"{arguments.method}, {arguments.size}x{arguments.size} pairs, {hardware}")
    print("stage".ljust(20), *_COLUMNS, sep="  ")
    for row in _rows(arguments, device):
        cells = (format(row[name], style).rjust(len(name)) for name, style in _COLUMNS.items())
        print(row["stage"].ljust(20), *cells, sep="  ", flush=True)
    return 0
