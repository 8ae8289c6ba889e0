"""Timing a whole folder job, and each of its parts alone."""

import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from io import StringIO
from itertools import chain, cycle, islice
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from cosal_torch.bench.timing import measure
from cosal_torch.cli import commands
from cosal_torch.cli.folder_job import staff_for
from cosal_torch.cli.layout import find_groups
from cosal_torch.cli.loading import load, pack
from cosal_torch.cli.plan import Role, Task
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.group import Group
from cosal_torch.io.images import Size, read_image
from cosal_torch.methods import shared_method
from cosal_torch.methods.running import find_in_groups
from cosal_torch.outputs.drawing import painters, write_pictures
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import Record
from cosal_torch.result import Result
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.threads import map_in_threads

Photo = str | Tensor
"""A file, or (3, H, W) uint8."""

_MOST_REPEATS = 3
_JPEG_QUALITY = 90


def regrouped(photos: Sequence[Photo], length: int, count: int) -> Iterator[list[Photo]]:
    """`count` groups of `length`, going round the photos as often as that takes."""
    endless = cycle(photos)
    return (list(islice(endless, length)) for _ in range(count))


def write_groups(root: Path, groups: Sequence[Sequence[Photo]], size: Size | None) -> None:
    """Files are copied as they are, unless they are to have another `size`."""
    for number, group in enumerate(groups):
        (root / str(number)).mkdir(parents=True)
        for place, photo in enumerate(group):
            path = root / str(number) / str(place)
            if isinstance(photo, str) and size is None:
                shutil.copyfile(photo, path.with_suffix(Path(photo).suffix))
                continue
            image = Image.fromarray(read_image(photo).permute(1, 2, 0).contiguous().numpy())
            (image.resize(size[::-1]) if size else image).save(path.with_suffix(".jpg"), quality=_JPEG_QUALITY)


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

    def write() -> None:
        def write_one(item: tuple[Entry, Pictures]) -> None:
            write_pictures(outputs, item[0], replace(item[1]), painters(arguments.save), Record("", {}))

        with tempfile.TemporaryDirectory() as folder:
            outputs = OutputFolder(Path(folder))
            list(map_in_threads(write_one, drawn_from, staff.writers))

    def run_job() -> None:
        unused: dict[str, object] = {
            "overwrite": False,
            "workers": None,
            "report": False,
            "prompts": None,
            "trim": False,
            "export": [],
        }
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
            commands.run(Namespace(**vars(arguments) | unused | {"inputs": [root], "output": Path(folder)}))

    def milliseconds(part: Callable[[], object]) -> float:
        return measure(part, device, min(arguments.repeats, _MOST_REPEATS), 0).median * 1e3 / len(entries)

    parts = {"decoding": lambda: list(loader), "model": find, "masks": make_masks, "writing": write}
    taken, whole = {name: milliseconds(part) for name, part in parts.items()}, milliseconds(run_job)
    return {
        "images": len(entries),
        **{f"{name}_ms": time for name, time in taken.items()},
        "job_ms": whole,
        "images_per_s": 1e3 / whole,
        "limited_by": max(taken, key=taken.__getitem__),
    }
