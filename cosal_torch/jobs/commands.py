"""A function for each command. Its keywords are the command's options."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from cosal_torch import registry
from cosal_torch.common_object import MAX_DISCOVERIES, CommonObject, fittable_method
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.group import Group, check_takes_prompts
from cosal_torch.io.object_files import check_may_replace, encode_object, holds_object
from cosal_torch.jobs.analyses import Crop, FindEach, FindObject, Saliency
from cosal_torch.jobs.folder_job import FolderJob
from cosal_torch.jobs.options import Inputs, JobOptions, Progress
from cosal_torch.jobs.prompt_files import Prompts
from cosal_torch.methods import check_options, shared_method
from cosal_torch.methods.interface import Method
from cosal_torch.methods.semantic.discovery import discover_objects
from cosal_torch.outputs.folder import CROPS, THUMBNAILS, OutputFolder
from cosal_torch.outputs.migration import SAVED_RESULT
from cosal_torch.outputs.ownership import Request, choices_from
from cosal_torch.outputs.summary import Status, Summary
from cosal_torch.runtime.checks import check_choice, check_number
from cosal_torch.runtime.precision import in_float32

_Path = str | os.PathLike[str]
_Device = torch.device | str | None
_Callback = Callable[[Progress], object] | None


def _parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """A method's parameters come as keywords, or as the command has them, under `set`."""
    return {name: value for name, value in options.items() if name != "set"} | dict(options.get("set") or {})


def method_from(name: str, parameters: dict[str, Any], make: Callable[..., Method], device: torch.device) -> Method:
    try:
        check_options(name, parameters)
        return make(name, device, **parameters)
    except TypeError as error:
        raise ValueError(f"a setting does not suit the method: {error}") from None


def mask_request(
    identities: tuple[str, ...], save: str | Iterable[str], export: str | Iterable[str], **options: Any
) -> Request:
    kinds = choices_from("each kind of picture", save, registry.PICTURES)
    exports = choices_from("each export", export, registry.EXPORTS)
    if options["trim"] and "cutouts" not in kinds:
        raise ValueError("trim crops the cut-outs, so cutouts must be among the kinds to save")
    if not kinds and not exports:
        raise ValueError("there is nothing to write: name a kind of picture to save, or an export")
    return Request(identities, kinds, makes_masks=True, exports=exports, **options)


@in_float32
def run(
    inputs: Inputs,
    out: _Path,
    *,
    method: str = "appearance",
    prompts: Prompts | None = None,
    refine: str | None = None,
    refiner: _Path | None = None,
    save: str | Iterable[str] = ("maps",),
    trim: bool = False,
    export: str | Iterable[str] = (),
    val: float = 0,
    report: bool = False,
    overwrite: bool = False,
    device: _Device = None,
    workers: int | None = None,
    progress: _Callback = None,
    **options: Any,
) -> Summary:
    """Find the object that each group shares. Images that are named together are a group, and so is each folder.

    Args:
        inputs: folders and image files. An image may also be its bytes, or a binary file object.
        out: the output folder.
        prompts: a folder of masks, a JSON file, or a mapping from the images' names to `Prompt`s.
        save: the kinds of picture to write.
        export: the formats of training labels to write.
        val: the share of each class to hold out of the exported set.
        overwrite: replace edited outputs, foreign files and another job's results.
        workers: processes that decode and write. With 0, threads do.
        progress: called with a `Progress` after each image.
        options: the method's parameters.
    """
    request = mask_request(("run", SAVED_RESULT), save, export, val=val, trim=trim, report=report, overwrite=overwrite)
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress), prompts) as job:
        finder = method_from(method, parameters := _parameters(options), shared_method, job.device)
        if job.prompts:
            check_takes_prompts(finder)
        settings = {"parameters": sorted(parameters.items())}
        return job.run(FindObject(settings, finder, choose_refiner(refine, refiner, job.device)), request)


@in_float32
def find(
    thing: _Path | CommonObject,
    inputs: Inputs,
    out: _Path,
    *,
    refine: str | None = None,
    refiner: _Path | None = None,
    save: str | Iterable[str] = ("maps",),
    trim: bool = False,
    export: str | Iterable[str] = (),
    val: float = 0,
    report: bool = False,
    overwrite: bool = False,
    device: _Device = None,
    workers: int | None = None,
    progress: _Callback = None,
    **options: Any,
) -> Summary:
    """Find a fitted object, or the one in a file, in each image alone. Its class is named after the file."""
    parameters = _parameters(options)
    if isinstance(thing, CommonObject):
        if parameters or (device is not None and torch.device(device).type != thing.method.device.type):
            raise ValueError("an object that is already loaded keeps its parameters and its device; pass its file")
        name, device = OutputFolder(Path(out).expanduser()).class_of_search(f"find {thing.digest}"), thing.method.device
    else:
        name = Path(thing).stem
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress), class_name=name) as job:
        sought = thing if isinstance(thing, CommonObject) else CommonObject.load(thing, job.device, **parameters)
        identities = f"find {sought.digest}", f"find {name}", SAVED_RESULT
        request = mask_request(identities, save, export, val=val, trim=trim, report=report, overwrite=overwrite)
        settings = {"object": sought.digest, "parameters": sorted(sought.method.settings().items())}
        chosen = choose_refiner(refine, refiner, job.device)
        return job.run(FindObject(settings, sought.method, chosen, sought.learnt_on(job.device)), request)


def _sample_to_learn_from(job: FolderJob, method: Method) -> tuple[Group, Summary]:
    images, entries, summary = job.read_sample(method.size)
    prompts = {place: job.prompts[entry.name] for place, entry in enumerate(entries) if entry.name in job.prompts}
    if len(entries) < 2 and not prompts:
        fault = f"learning an object needs two or more images, or for fit one with --prompts; got {len(entries)}"
        raise ValueError("; ".join([fault, *summary.complaints()]))
    summary.counts[Status.WRITTEN] = len(entries)
    return images.prompted(prompts, method), summary


@in_float32
def fit(
    inputs: Inputs,
    out: _Path,
    *,
    method: str = "appearance",
    prompts: Prompts | None = None,
    overwrite: bool = False,
    device: _Device = None,
    **options: Any,
) -> Summary:
    """Learn the object that all the inputs share, and save it as `out`. Those learnt from are counted as written."""
    check_may_replace(path := Path(out).expanduser())
    if holds_object(path) and not overwrite:
        raise FileExistsError(f"{path} holds an object already; choose another name, or add --overwrite")
    with FolderJob.opened(JobOptions(inputs, path, device, workers=0), prompts, is_shared=False) as job:
        finder = method_from(method, _parameters(options), fittable_method, job.device)
        images, summary = _sample_to_learn_from(job, finder)
    CommonObject(finder, images.learn(finder)).save(path)
    summary.folder, summary.objects = path.parent, [path]
    return summary


@in_float32
def discover(
    inputs: Inputs,
    out: _Path,
    *,
    count: int = 3,
    overwrite: bool = False,
    device: _Device = None,
    workers: int | None = None,
    progress: _Callback = None,
    **options: Any,
) -> Summary:
    """List at most `count` things that recur in all the inputs, with a report of which images hold each."""
    check_number("count", count, 1, MAX_DISCOVERIES, whole=True)
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress)) as job:
        finder = method_from("semantic", parameters := _parameters(options), fittable_method, job.device)
        found = discover_objects(finder, _sample_to_learn_from(job, finder)[0].images, count)
        things = {f"object-{number}": learnt for number, learnt in enumerate(found, 1)}
        files = {
            f"{kind}.safetensors": encode_object(CommonObject(finder, one).stored()) for kind, one in things.items()
        }
        settings = {"parameters": sorted(parameters.items()), "sample": job.sample_stamp(), "count": len(things)}
        request = Request(("discover",), (THUMBNAILS, *things), report=True, objects=files, overwrite=overwrite)
        return job.run(FindEach(settings, finder, things), request)


@in_float32
def saliency(
    inputs: Inputs,
    out: _Path,
    *,
    method: str = "prior",
    report: bool = False,
    overwrite: bool = False,
    device: _Device = None,
    workers: int | None = None,
    progress: _Callback = None,
) -> Summary:
    """Map what stands out in each image alone."""
    check_choice("method", method, registry.SINGLE_IMAGE_METHODS)
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress)) as job:
        return job.run(Saliency(method), Request(("saliency",), ("maps",), report=report, overwrite=overwrite))


def _ratio(aspect: float | str) -> float:
    width, _, height = str(aspect).partition(":")
    try:
        ratio = float(width) / float(height or 1)
    except (ValueError, ZeroDivisionError):
        ratio = math.nan
    if not 1e-4 <= ratio <= 1e4:
        raise ValueError(f"aspect must be a ratio like 16:9 or 1.5, got {aspect!r}")
    return ratio


@in_float32
def crop(
    inputs: Inputs,
    out: _Path,
    *,
    method: str = "prior",
    aspect: float | str = 1,
    scale: float = 1,
    report: bool = False,
    overwrite: bool = False,
    device: _Device = None,
    workers: int | None = None,
    progress: _Callback = None,
) -> Summary:
    """Crop each image to its most salient window of `aspect`, at `scale` times the largest that fits."""
    check_choice("method", method, registry.SINGLE_IMAGE_METHODS)
    check_number("scale", scale, 0.01, 1)
    analysis = Crop(method, _ratio(aspect), float(scale))
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress)) as job:
        return job.run(analysis, Request(("crop",), (CROPS,), report=report, overwrite=overwrite))
