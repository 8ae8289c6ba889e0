"""Showing what `cosal bench` measured: as tables, against an earlier run, and as a plot."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from tabulate import tabulate

from cosal_torch.bench.tables import Row
from cosal_torch.cli.plots import new_figure

_TITLES = {
    "kernels": "Each kernel against its plain version",
    "throughput": "The module, on tensors that are already on the device",
    "job": "A folder job, per image",
    "serial": "What more cores cannot shorten in a job on a GPU, per image",
    "results": "Each stage beside the NumPy reference",
    "comparison": "Speed-up over the earlier run",
    "changed": "What else differs between the two runs",
}
# For each table: the columns that say what a row is, and those that are compared.
_COMPARED = {
    "throughput": (("group_size", "batch"), ("images_per_s", "with_masks_per_s")),
    "job": (("group_size",), ("decoding_ms", "model_ms", "masks_ms", "writing_ms", "job_ms")),
    "serial": (("group_size",), ("serial_ms",)),
    "results": (("stage", "pairs"), ("median_ms",)),
}


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0e}" if 0 < abs(value) < 0.005 else f"{value:.2f}" if value < 100 else f"{value:,.0f}"


def print_table(name: str, rows: Sequence[Row]) -> None:
    if rows:
        cells = [{column: _cell(value) for column, value in row.items()} for row in rows]
        table = tabulate(
            cells, "keys", "plain", disable_numparse=True, colalign=["left", *["right"] * (len(rows[0]) - 1)]
        )
        print(f"\n{_TITLES[name]}\n{table}", flush=True)


def _is_table(rows: Any, keys: Sequence[str], figures: Sequence[str]) -> bool:
    return isinstance(rows, list) and all(
        isinstance(row, dict)
        and all(isinstance(row.get(key), int | str) for key in keys)
        and all(isinstance(row.get(figure, 0), int | float) for figure in figures)
        for row in rows
    )


def read_run(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        run = json.loads(path.read_bytes())
        tables = run.keys() & _COMPARED.keys() if isinstance(run, dict) else ()
        if tables and all(_is_table(run[name], *_COMPARED[name]) for name in tables):
            return run
    raise ValueError(f"{path} is not the output of cosal bench --json")


def compare(now: dict[str, Any], earlier: dict[str, Any]) -> Iterator[Row]:
    """A row for each figure that both runs have. A speed-up over one means that this run is faster."""
    for table, (keys, figures) in _COMPARED.items():
        before = {tuple(row[key] for key in keys): row for row in earlier.get(table, [])}
        for row in now.get(table, []):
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


def differences(now: dict[str, Any], earlier: dict[str, Any]) -> Iterator[Row]:
    """Among the facts that both runs record."""
    for part in "settings", "machine", "versions":
        before = earlier[part] if isinstance(earlier.get(part), dict) else {}
        for name, value in now[part].items():
            if before.get(name, value) != value:
                yield {"what": name, "earlier": before[name], "now": value}


def plot_throughput(rows: Sequence[Row], title: str, path: Path) -> None:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Groups in a batch", ylabel="Images per second")
    axes.set_title(title, wrap=True)
    for length, members in groupby(rows, key=lambda row: row["group_size"]):
        counts, plain, with_masks = zip(
            *((row["batch"], row["images_per_s"], row["with_masks_per_s"]) for row in members)
        )
        (line,) = axes.plot(counts, plain, "o-", label=f"groups of {length}")
        axes.plot(counts, with_masks, "o--", color=line.get_color(), label=f"groups of {length}, with masks")
    axes.set_xscale("log", base=2)
    batches = sorted({row["batch"] for row in rows})
    axes.set_xticks(batches, [str(count) for count in batches])
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)
