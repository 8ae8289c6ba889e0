"""The commands that `cosal_torch.jobs` carries out. Their options are its keywords."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cosal_torch import jobs
from cosal_torch.io.object_files import SUFFIX, holds_object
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


def _objects_and_inputs(first: Path, rest: list[Path]) -> dict[str, list[Path]]:
    """The grammar cannot tell where `find`'s objects end and its images begin."""
    further = list(takewhile(lambda path: path.suffix == SUFFIX or (path.is_file() and holds_object(path)), rest))
    if len(further) == len(rest):
        raise ValueError("name the images or folders to search, after the objects")
    return {"thing": [first, *further], "inputs": rest[len(further) :]}


def main(arguments: Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "handler")}
    if arguments.command == "find":
        options |= _objects_and_inputs(arguments.thing, arguments.inputs)
    command = getattr(jobs, arguments.command)
    summary = command(**options) if arguments.command == "fit" else _with_progress_bar(command, options)
    # Ranks after the first have nothing to say, and a failing one would make torchrun stop the first too soon.
    for line in _closing_lines(arguments.command, summary) if summary.counts else ():
        print(f"cosal: {line}", file=sys.stderr)
    return 0 if summary.ok else 1
