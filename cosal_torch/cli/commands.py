"""The commands that work through folders: `run`, `find`, `saliency`, `crop`, `fit` and `discover`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import chain
from typing import Any

import torch

from cosal_torch import __version__
from cosal_torch.cli.analyses import Crop, FindEach, FindObject, Saliency
from cosal_torch.cli.folder_job import FolderJob, exporters
from cosal_torch.cli.layout import find_groups
from cosal_torch.cli.loading import TaskFiles
from cosal_torch.cli.plan import Role, Task, survey_of
from cosal_torch.cli.prompt_files import read_prompts
from cosal_torch.cli.ranks import Rank
from cosal_torch.cli.tally import Fate, Outcome, Tally
from cosal_torch.common_object import MAX_DISCOVERIES, CommonObject, fittable_method
from cosal_torch.finishing import pictures
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.group import Group, check_takes_prompts
from cosal_torch.io.object_files import holds_object
from cosal_torch.io.originals import file_checksum
from cosal_torch.methods import check_options, shared_method
from cosal_torch.methods.interface import Method
from cosal_torch.methods.semantic.discovery import discover_objects
from cosal_torch.outputs import report
from cosal_torch.outputs.drawing import ANNOTATED, Painter, painters
from cosal_torch.outputs.folder import PHOTOS, THUMBNAILS
from cosal_torch.outputs.index import Row
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import ForeignFileError, fingerprint, stamp
from cosal_torch.prompt import Prompt
from cosal_torch.runtime.checks import check_number
from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import in_float32


def _as_folder_job(command: Callable[[Namespace, FolderJob], int]) -> Callable[[Namespace], int]:
    @wraps(command)
    @in_float32
    def main(arguments: Namespace) -> int:
        with Rank.joined() as rank:
            return command(arguments, FolderJob(arguments, rank))

    return main


def method_from(arguments: Namespace, make: Callable[..., Method], device: torch.device) -> Method:
    options = dict(arguments.options)
    try:
        check_options(arguments.method, options)
        return make(arguments.method, device, **options)
    except TypeError as error:
        raise ValueError(f"--set does not suit the method: {error}") from None


def _settings(arguments: Namespace, **more: Any) -> dict[str, Any]:
    return {"version": __version__, "command": arguments.command, **more}


def _with_thumbnails(arguments: Namespace, chosen: dict[str, Painter]) -> dict[str, Painter]:
    return chosen | {THUMBNAILS: pictures.thumbnail} if arguments.report else chosen


def _mask_painters(arguments: Namespace) -> dict[str, Painter]:
    if arguments.trim and "cutouts" not in arguments.save:
        raise ValueError("--trim crops the cut-outs, so it needs --save cutouts")
    chosen = painters([*arguments.save, ANNOTATED] if arguments.export else arguments.save, arguments.trim)
    if any(PHOTOS in exporter.KINDS for exporter in exporters(arguments)):
        chosen[PHOTOS] = pictures.photo
    return _with_thumbnails(arguments, chosen)


@_as_folder_job
def run(arguments: Namespace, job: FolderJob) -> int:
    method = method_from(arguments, shared_method, job.device)
    if arguments.prompts:
        check_takes_prompts(method)
    refiner = choose_refiner(arguments.refine, arguments.refiner, job.device)
    options = sorted(dict(arguments.options).items())
    settings = _settings(arguments, method=method.name, options=options, refiner=refiner, trim=arguments.trim)
    return job.run(FindObject(_mask_painters(arguments), settings, method, refiner))


@_as_folder_job
def find(arguments: Namespace, job: FolderJob) -> int:
    thing = CommonObject.load(arguments.object, job.device, **dict(arguments.options))
    options, learnt = sorted(arguments.options), thing.learnt_on(job.device)
    refiner, checksum = choose_refiner(arguments.refine, arguments.refiner, job.device), file_checksum(arguments.object)
    settings = _settings(arguments, object=checksum, options=options, refiner=refiner, trim=arguments.trim)
    return job.run(
        FindObject(_mask_painters(arguments), settings, thing.method, refiner, learnt, arguments.object.stem)
    )


@_as_folder_job
def saliency(arguments: Namespace, job: FolderJob) -> int:
    settings = _settings(arguments, method=arguments.method)
    return job.run(Saliency(_with_thumbnails(arguments, painters(["maps"])), settings))


@_as_folder_job
def crop(arguments: Namespace, job: FolderJob) -> int:
    check_number("--scale", arguments.scale, 0.01, 1)
    settings = _settings(arguments, method=arguments.method, aspect=arguments.aspect, scale=arguments.scale)
    return job.run(Crop(_with_thumbnails(arguments, {"crops": pictures.crop}), settings))


def _surveyed(entries: Sequence[Entry], prompts: Mapping[str, Prompt], method: Method) -> tuple[Group, Tally]:
    """All the inputs as one group, or a sample of them, less the files that could not be read."""
    chosen, tally = survey_of(entries, prompts), Tally()
    batch = TaskFiles([Task(Role.SURVEY, chosen)], method.size)[0]
    for failure in batch.failures:
        tally.add(Outcome(chosen[failure.member.place], Fate.FAILED, failure.cause))
    names = [chosen[member.place].name for member in batch.members]
    by_place = {place: prompts[name] for place, name in enumerate(names) if name in prompts}
    if len(names) < 2 and not by_place:
        fault = f"learning an object needs two or more images, or for fit one with --prompts; got {len(names)}"
        raise ValueError("; ".join([fault, *tally.complaints()]))
    return Group(batch.images, batch.originals).prompted(by_place, method), tally


@in_float32
def fit(arguments: Namespace) -> int:
    path = arguments.output
    if path.exists() and not holds_object(path):
        raise FileExistsError(f"{path} is not a saved object, and would be overwritten; choose another name")
    if path.exists() and not arguments.overwrite:
        raise FileExistsError(f"{path} holds an object already; choose another name, or add --overwrite")
    entries = list(chain.from_iterable(group.entries for group in find_groups(arguments.inputs, arguments.prompts)))
    method = method_from(arguments, fittable_method, resolve_device(arguments.device))
    group, tally = _surveyed(entries, read_prompts(arguments.prompts, entries), method)
    CommonObject(method, group.learn(method)).save(path)
    for line in *tally.complaints(), f"images fitted on: {len(group.images):,}; see {path}":
        print(f"cosal: {line}", file=sys.stderr)
    return int(tally.counts[Fate.FAILED] > 0)


@_as_folder_job
def discover(arguments: Namespace, job: FolderJob) -> int:
    check_number("--count", arguments.count, 1, MAX_DISCOVERIES, whole=True)
    paths = [job.outputs.root / f"object-{number}.safetensors" for number in range(1, MAX_DISCOVERIES + 1)]
    for path in paths[: arguments.count]:
        if path.exists() and not (holds_object(path) and (job.outputs.root / report.NAME).exists()):
            raise ForeignFileError(path)
    method = method_from(arguments, fittable_method, job.device)
    surveyed = stamp({}, (fingerprint(entry.path, entry.name) for entry in survey_of(job.entries)))
    objects = discover_objects(method, _surveyed(job.entries, {}, method)[0].images, arguments.count)
    analysis = FindEach(
        _settings(arguments, options=sorted(arguments.options), surveyed=surveyed, count=len(objects)), method, objects
    )

    def conclude(row_of: Callable[[Entry], Row]) -> None:
        report.write_discoveries(job.outputs.root, analysis.object_kinds, job.entries, row_of)
        for path, learnt in zip(paths, objects):
            CommonObject(method, learnt).save(path)
        print(f"cosal: things that recur: {len(objects)}; see {job.outputs.root / report.NAME}", file=sys.stderr)

    return job.run(analysis, conclude)
