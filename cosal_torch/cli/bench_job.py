"""Timing a whole folder job, and each of its parts alone."""

import tempfile
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from io import StringIO
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from cosal_torch.bench.timing import measure
from cosal_torch.cli import commands
from cosal_torch.cli.arguments import build_parser
from cosal_torch.cli.folder_job import staff_for
from cosal_torch.cli.layout import find_groups
from cosal_torch.cli.loading import load, pack
from cosal_torch.cli.plan import Role, Task
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.group import Group
from cosal_torch.methods import shared_method
from cosal_torch.methods.running import find_in_groups
from cosal_torch.outputs.drawing import Painter, painters, write_pictures
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import Record
from cosal_torch.result import Result
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.threads import map_in_threads

_MOST_REPEATS = 3
_PASSED_ON = ("method", "options", "device", "save", "refine", "refiner")
_INGREDIENTS = {"pixels": "decoding", "mask": "masks"}  # what pictures are drawn from, and the part that each counts to


def _write_all(
    drawn_from: Sequence[tuple[Entry, Pictures]], kinds: Mapping[str, Painter], ingredients: Sequence[str], threads: int
) -> Counter[str]:
    """Write every picture -> the nanoseconds that the threads spent on each part. Most kinds decode the photo again."""

    def write_one(item: tuple[Entry, Pictures]) -> Counter[str]:
        entry, pictures = item[0], replace(item[1])
        steps = {_INGREDIENTS[name]: partial(getattr, pictures, name) for name in ingredients}
        steps["writing"] = partial(write_pictures, outputs, entry, pictures, kinds, Record("", {}))
        spent: Counter[str] = Counter()
        for part, step in steps.items():
            started = time.perf_counter_ns()
            in_float32(step)()
            spent[part] = time.perf_counter_ns() - started
        return spent

    with tempfile.TemporaryDirectory() as folder:
        outputs = OutputFolder(Path(folder))
        return sum(map_in_threads(write_one, drawn_from, threads), Counter())


def _ingredients_of(kinds: Mapping[str, Painter], sample: Pictures) -> list[str]:
    """Each is made only when a painter asks for it."""
    sample = replace(sample)
    for paint in kinds.values():
        paint(sample)
    return [name for name in _INGREDIENTS if name in vars(sample)]


def _run_job(arguments: Namespace, root: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()) as complaints:
        job = build_parser().parse_args(["run", str(root), "-o", folder])
        vars(job).update({name: getattr(arguments, name) for name in _PASSED_ON})
        if commands.run(job):
            raise ValueError(f"the job failed, so it is not timed:\n{complaints.getvalue()}")


@in_float32
def time_job(arguments: Namespace, root: Path, device: torch.device) -> dict[str, float | str]:
    """Milliseconds per image for `cosal run` on the groups in `root`. Parts have the cores that the job gives them."""
    method = commands.method_from(arguments, shared_method, device)
    refiner, staff = choose_refiner(arguments.refine, arguments.refiner, device), staff_for(device, method.cost, None)
    tasks = [Task(Role.GROUP, group.entries) for group in find_groups([root])]
    entries = list(chain.from_iterable(task.entries for task in tasks))
    loader = load(tasks, list(pack(tasks, (), staff.batch_images)), method.size, staff.decoders, device)
    batches = [batch.to(device) for batch in loader]

    def find() -> list[Result]:
        groups = (Group(batch.images, batch.originals, refiner=refiner) for batch in batches)
        return [
            group.result(method, find_in_groups(method, batch.images, batch.lengths, device))
            for group, batch in zip(groups, batches)
        ]

    results = find()
    drawn_from = list(zip(entries, chain.from_iterable(result.on_host() for result in results)))

    def make_masks() -> list[Tensor]:
        return [Result(result.working, result.presence, result.originals).confidence for result in results]

    kinds, spent = painters(arguments.save), Counter[str]()
    write = partial(_write_all, drawn_from, kinds, _ingredients_of(kinds, drawn_from[0][1]), staff.writers)

    def milliseconds(part: Callable[[], object]) -> float:
        return measure(part, device, min(arguments.repeats, _MOST_REPEATS), 0).median * 1e3 / len(entries)

    parts = {"decoding": lambda: list(loader), "model": find, "masks": make_masks}
    taken = {name: milliseconds(part) for name, part in parts.items()}
    finishing = milliseconds(lambda: spent.update(write()))
    for name, share in spent.items():
        taken[name] = taken.get(name, 0) + finishing * share / spent.total()
    whole = milliseconds(partial(_run_job, arguments, root))
    return {
        "images": len(entries),
        **{f"{name}_ms": own for name, own in taken.items()},
        "job_ms": whole,
        "images_per_s": 1e3 / whole,
        "limited_by": max(taken, key=taken.__getitem__),
    }
