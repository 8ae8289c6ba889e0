"""Showing what `cosal bench` measured: as tables, against an earlier run, and as a plot."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from cosal_torch.cli.plots import new_figure

Table = list[dict[str, Any]]

TITLES = {
    "kernels": "Each kernel against its plain version",
    "throughput": "The module, on tensors that are already on the device",
    "job": "A folder job, per image",
    "results": "Each stage beside the NumPy reference",
    "comparison": "Speed-up over the earlier run",
}
# For each table: the columns that say what a row is, and those that are compared.
_COMPARED = {
    "throughput": (("group_size", "batch"), ("images_per_s", "with_masks_per_s")),
    "job": (("group_size",), ("decoding_ms", "model_ms", "masks_ms", "writing_ms", "job_ms")),
    "results": (("stage", "pairs"), ("median_ms",)),
}


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0e}" if abs(value) < 0.005 else f"{value:.2f}" if value < 100 else f"{value:,.0f}"


def print_table(name: str, rows: Table) -> None:
    if rows:
        lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        print(f"\n{TITLES[name]}")
        for first, *others in lines:
            print(first.ljust(widths[0]), *map(str.rjust, others, widths[1:]), sep="  ", flush=True)


def read_run(path: Path) -> dict[str, Any]:
    try:
        run = json.loads(path.read_bytes())
    except ValueError:
        run = None
    if not isinstance(run, dict) or run.keys().isdisjoint(_COMPARED):
        raise ValueError(f"{path} is not the output of cosal bench --json")
    return run


def compare(now: dict[str, Any], earlier: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each figure that both runs have. A speed-up over one means that this run is faster."""
    for table, (keys, figures) in _COMPARED.items():
        before = {tuple(row[key] for key in keys): row for row in earlier.get(table, [])}
        for row in now[table]:
            old = before.get(tuple(row[key] for key in keys), {})
            for figure in filter(old.get, figures):
                ratio = row[figure] / old[figure]
                what = ", ".join(f"{key} {row[key]}" for key in keys)
                speedup = 1 / ratio if figure.endswith("_ms") else ratio
                yield {
                    "figure": f"{table}: {what}: {figure}",
                    "earlier": old[figure],
                    "now": row[figure],
                    "speedup": speedup,
                }


def differences(now: dict[str, Any], earlier: dict[str, Any]) -> list[str]:
    """What else changed between two runs."""
    settings = [
        {**run.get("machine", {}), **run.get("versions", {}), **run.get("settings", {})} for run in (earlier, now)
    ]
    return [
        f"{name}: {settings[0].get(name)} -> {value}"
        for name, value in settings[1].items()
        if settings[0].get(name) != value
    ]


def plot_throughput(rows: Sequence[dict[str, Any]], title: str, path: Path) -> None:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Groups in a batch", ylabel="Images per second", title=title)
    for length, members in groupby(rows, key=lambda row: row["group_size"]):
        batches, plain, with_masks = zip(
            *((row["batch"], row["images_per_s"], row["with_masks_per_s"]) for row in members)
        )
        (line,) = axes.plot(batches, plain, "o-", label=f"groups of {length}")
        axes.plot(batches, with_masks, "o--", color=line.get_color(), label="with masks")
    axes.set_xscale("log", base=2)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)
