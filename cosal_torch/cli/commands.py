"""The commands that `cosal_torch.jobs` carries out. Their options are its keywords."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from cosal_torch import jobs
from cosal_torch.outputs import index, report
from cosal_torch.outputs.summary import Status


def _with_progress_bar(command: Any, options: dict[str, Any]) -> jobs.Summary:
    bars: list[tqdm[Any]] = []

    def show(progress: jobs.Progress) -> None:
        if not bars:
            bars.append(tqdm(total=progress.total, unit="image"))
        bars[0].update(progress.done - bars[0].n)

    try:
        return command(**options, progress=show if sys.stderr.isatty() else None)
    finally:
        for bar in bars:
            bar.close()


def _closing_lines(command: str, summary: jobs.Summary) -> Iterator[str]:
    yield from summary.complaints()
    yield from summary.notices()
    if command == "fit":
        yield f"images fitted on: {summary.counts[Status.WRITTEN]:,}; see {summary.objects[0]}"
        return
    if command == "discover":
        yield f"things that recur: {len(summary.objects)}; see {summary.folder / report.NAME}"
    yield f"{summary} in {summary.seconds:.1f} s; see {summary.folder / index.NAME}"


def main(arguments: Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "handler")}
    command = getattr(jobs, arguments.command)
    summary = command(**options) if arguments.command == "fit" else _with_progress_bar(command, options)
    # Ranks after the first have nothing to say, and a failing one would make torchrun stop the first too soon.
    for line in _closing_lines(arguments.command, summary) if summary.counts else ():
        print(f"cosal: {line}", file=sys.stderr)
    return 0 if summary.ok else 1
