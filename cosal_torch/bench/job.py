"""Timing a whole folder job, and each of its parts alone."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from cosal_torch.bench.settings import JobSettings
from cosal_torch.bench.timing import measure
from cosal_torch.finishing.layers import LAYERS, need_photos
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.group import Group
from cosal_torch.io.originals import read_all_shrunk
from cosal_torch.jobs.folder_job import FolderJob
from cosal_torch.jobs.inputs import find_groups
from cosal_torch.jobs.options import JobOptions, batch_images
from cosal_torch.jobs.plan import Role, Task, pack
from cosal_torch.methods.running import find_in_groups
from cosal_torch.outputs.ledger import ImageFacts
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.ownership import Request, claim
from cosal_torch.outputs.summary import Summary
from cosal_torch.outputs.writing import layers_for, write_image
from cosal_torch.result import Result
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.threads import map_in_threads, own_cores
from cosal_torch.runtime.trees import moved_to, rows_of

_MOST_REPEATS = 3


def _write_all(found: Sequence[tuple[Entry, Pictures]], request: Request) -> Counter[str]:
    """Write every file -> the nanoseconds that the threads spent on each part. Most kinds decode the photo again."""

    def write_one(item: tuple[Entry, Pictures]) -> Counter[str]:
        entry, pictures, spent, last = item[0], replace(item[1]), Counter[str](), time.perf_counter_ns()

        def count_to(part: str) -> None:
            nonlocal last
            spent[part] += (now := time.perf_counter_ns()) - last
            last = now

        if need_photos(layers, pictures.sketch.follows_edges):
            pictures.read()
            count_to("decoding")
        if of_masks := [name for name in layers if not LAYERS[name].shows_map]:
            pictures = pictures.with_layers(of_masks)
            count_to("masks")
        write_image(folder, entry, ImageFacts(entry.name), moved_to_host(pictures.with_layers(layers)))
        count_to("writing")
        return spent

    def moved_to_host(pictures: Pictures) -> Pictures:
        return replace(pictures, sketch=moved_to(pictures.sketch, "cpu"), layers=moved_to(pictures.layers, "cpu"))

    with tempfile.TemporaryDirectory() as root:
        folder = claim(Path(root), request, [entry for entry, _ in found]).folder
        layers = layers_for(folder.kinds)
        return sum(map_in_threads(write_one, found, own_cores()), Counter())


def _run_job(settings: JobSettings, root: Path) -> None:
    with tempfile.TemporaryDirectory() as out, FolderJob.opened(JobOptions(root, out, settings.device)) as job:
        check_succeeded(job.run(settings.analysis(), settings.request()))


def check_succeeded(summary: Summary) -> None:
    if not summary.ok:
        raise ValueError("\n".join(["the job failed, so it is not timed:", *summary.complaints()]))


@in_float32
def time_job(settings: JobSettings, root: Path, repeats: int) -> dict[str, float | str]:
    """Milliseconds per image for `jobs.run` on the groups in `root`. Each part is timed on threads, with every core."""
    method, refiner, device = settings.finder(), settings.analysis().refiner, settings.device
    tasks = [Task(Role.GROUP, group.entries) for group in find_groups([root])]
    batches, entries = (
        list(pack(tasks, (), batch_images(device, method.cost))),
        [one for _, own in tasks for one in own],
    )

    def decode() -> list[Group]:
        paths = ([entry.path for task in batch for entry in task.entries] for batch in batches)
        return [Group(*read_all_shrunk(one, method.size), refiner=refiner) for one in paths]

    groups = [group._replace(images=group.images.to(device)) for group in decode()]

    def find() -> list[Result]:
        lengths = ([len(task.entries) for task in batch] for batch in batches)
        return [
            one.result(method, find_in_groups(method, one.images, own, device)) for one, own in zip(groups, lengths)
        ]

    results = find()
    pictures = [
        Pictures(original, rows_of(result.sketches(), slice(row, row + 1)))
        for result in results
        for row, original in enumerate(result.originals)
    ]

    def make_masks() -> list[Tensor]:
        return [Result(result.working, result.presence, result.originals).confidence for result in results]

    def milliseconds(part: Callable[[], object]) -> float:
        return measure(part, device, min(repeats, _MOST_REPEATS), 0).median * 1e3 / len(entries)

    parts, spent = {"decoding": decode, "model": find, "masks": make_masks}, Counter[str]()
    taken = {name: milliseconds(part) for name, part in parts.items()}
    finishing = milliseconds(lambda: spent.update(_write_all(list(zip(entries, pictures)), settings.request())))
    for name, share in spent.items():
        taken[name] = taken.get(name, 0) + finishing * share / spent.total()
    whole = milliseconds(partial(_run_job, settings, root))
    return {
        "images": len(entries),
        **{f"{name}_ms": own for name, own in taken.items()},
        "job_ms": whole,
        "images_per_s": 1e3 / whole,
        "limited_by": max(taken, key=taken.__getitem__),
    }
