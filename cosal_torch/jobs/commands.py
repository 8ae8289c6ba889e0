"""A function for each command. Its keywords are the command's options."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from cosal_torch import registry
from cosal_torch.common_object import (
    MAX_DISCOVERIES,
    Classes,
    CommonObject,
    Fitted,
    as_fitted,
    check_can_learn,
    fittable_method,
)
from cosal_torch.finishing.cutout_style import Colour, CutoutStyle, Extent
from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.group import Group, check_takes_prompts, tiling_for
from cosal_torch.io.object_files import check_may_replace, encode_object, holds_object
from cosal_torch.jobs.analyses import Crop, FindEach, FindObject, Saliency
from cosal_torch.jobs.folder_job import FolderJob
from cosal_torch.jobs.options import Inputs, JobOptions, Progress
from cosal_torch.jobs.prompt_files import Prompts, labels_of_group, with_colours_as_classes
from cosal_torch.methods import check_options, shared_method
from cosal_torch.methods.discovery import discover_objects
from cosal_torch.methods.interface import Method
from cosal_torch.outputs.folder import CLASSES, CROPS, CUTOUTS, THUMBNAILS, OutputFolder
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
    kinds = choices_from("each kind of picture", save, registry.SAVED_KINDS)
    exports = choices_from("each export", export, registry.EXPORTS)
    if options.get("style", CutoutStyle()) != CutoutStyle() and CUTOUTS not in kinds:
        raise ValueError("trim, background, canvas and format are for cut-outs, so cutouts must be among the kinds")
    if not kinds and not exports:
        raise ValueError("there is nothing to write: name a kind of picture to save, or an export")
    return Request(identities, kinds, makes_masks=True, exports=exports, **options)


@in_float32
def run(
    inputs: Inputs,
    out: _Path,
    *,
    method: str = registry.DEFAULT_METHOD,
    prompts: Prompts | None = None,
    tiles: int = 1,
    refine: str | None = None,
    refiner: _Path | None = None,
    save: str | Iterable[str] = ("maps",),
    trim: bool = False,
    background: Colour | None = None,
    canvas: Extent | None = None,
    format: str = "png",
    export: str | Iterable[str] = (),
    val: float = 0,
    approved_only: bool = False,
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
        prompts: a folder of masks, a JSON file, or a mapping from the images' names to `Prompt`s or lists of them.
        tiles: also look at that many overlapping parts along each side of an image, for small objects.
        save: the kinds of picture to write, and `matches` for copies of the inputs that hold the object.
        trim, background, canvas: as for `Result.cutouts`.
        format: of the cut-outs: `png`, or with a background `jpeg`.
        export: the formats of training labels to write.
        val: the share of each class to hold out of the exported set.
        approved_only: limit that set to the masks that were approved in `cosal label`.
        overwrite: replace edited outputs, foreign files and another job's results.
        workers: processes that decode and write. With 0, threads do.
        progress: called with a `Progress` after each image.
        options: the method's parameters.
    """
    style = CutoutStyle.of(trim, background, canvas, format)
    choices = {"val": val, "approved_only": approved_only, "style": style, "report": report, "overwrite": overwrite}
    request = mask_request(("run", SAVED_RESULT), save, export, **choices)
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress), prompts) as job:
        finder = method_from(method, parameters := _parameters(options), shared_method, job.device)
        if prompts:
            check_takes_prompts(finder)
            job.prompts = with_colours_as_classes(job.prompts, CLASSES in request.kinds)
        if registry.METHODS[method].can_be_fitted:
            job.learn_from_marks()
        if job.prompts:
            job.label(lambda group: labels_of_group(group.entries, job.prompts))
        settings = {"parameters": sorted(parameters.items())}
        return job.run(FindObject(settings, finder, choose_refiner(refine, refiner, job.device), tiles=tiles), request)


def _load_all(paths: Sequence[_Path], device: torch.device, parameters: dict[str, Any]) -> Fitted:
    """Several objects are classes, named after their files. A file of classes brings its own names."""
    loaded = [Fitted.load(path, device, **parameters) for path in paths]
    if len(loaded) == 1:
        return loaded[0]
    classes: dict[str, Any] = {}
    for path, one in zip(paths, loaded):
        for label, thing in one.items() if isinstance(one, Classes) else [(Path(path).stem, one)]:
            if label in classes:
                raise ValueError(f"two of the objects would be the class {label!r}; rename {os.fspath(path)}")
            classes[label] = thing
    return Classes(classes)


@in_float32
def find(
    thing: _Path | Sequence[_Path] | Fitted,
    inputs: Inputs,
    out: _Path,
    *,
    tiles: int = 1,
    refine: str | None = None,
    refiner: _Path | None = None,
    save: str | Iterable[str] = ("maps",),
    trim: bool = False,
    background: Colour | None = None,
    canvas: Extent | None = None,
    format: str = "png",
    export: str | Iterable[str] = (),
    val: float = 0,
    approved_only: bool = False,
    report: bool = False,
    overwrite: bool = False,
    device: _Device = None,
    workers: int | None = None,
    progress: _Callback = None,
    **options: Any,
) -> Summary:
    """Find what was fitted, or is in files, in each image alone. An object's class is named after its file."""
    parameters, style = _parameters(options), CutoutStyle.of(trim, background, canvas, format)
    if isinstance(thing, Fitted):
        if parameters or (device is not None and torch.device(device).type != thing.method.device.type):
            raise ValueError("an object that is already loaded keeps its parameters and its device; pass its file")
        name, device = OutputFolder(Path(out).expanduser()).class_of_search(f"find {thing.digest}"), thing.method.device
    else:
        paths = [thing] if isinstance(thing, str | os.PathLike) else list(thing)
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise TypeError("pass a fitted object, Classes, or the paths of saved ones")
        name = Path(paths[0]).stem
    with FolderJob.opened(JobOptions(inputs, out, device, workers, progress), class_name=name) as job:
        sought = thing if isinstance(thing, Fitted) else _load_all(paths, job.device, parameters)
        job.label(lambda _: sought.labels)
        identities = f"find {sought.digest}", f"find {name}", SAVED_RESULT
        choices = {"val": val, "approved_only": approved_only, "style": style, "report": report, "overwrite": overwrite}
        request = mask_request(identities, save, export, **choices)
        settings = {
            "object": sought.digest,
            "labels": sought.labels,
            "parameters": sorted(sought.method.settings().items()),
        }
        chosen = choose_refiner(refine, refiner, job.device)
        return job.run(FindObject(settings, sought.method, chosen, sought.learnt_on(job.device), tiles), request)


def _sample_to_learn_from(job: FolderJob, method: Method, tiling: Tiling | None = None) -> tuple[Group, Summary]:
    images, entries, summary = job.read_sample(method.size, tiling)
    places = {entry.name: place for place, entry in enumerate(entries)}
    prompts = {places[name]: listed for name, listed in job.prompts.items() if name in places}
    try:
        labels_of_group(entries, job.prompts)
        check_can_learn(method.name, len(entries), prompts)
    except ValueError as error:
        raise ValueError("; ".join([str(error), *summary.complaints()])) from None
    summary.counts[Status.WRITTEN] = len(entries)
    return images.prompted(prompts, method), summary


@in_float32
def fit(
    inputs: Inputs,
    out: _Path,
    *,
    method: str = registry.DEFAULT_METHOD,
    prompts: Prompts | None = None,
    tiles: int = 1,
    overwrite: bool = False,
    device: _Device = None,
    **options: Any,
) -> Summary:
    """Learn what all the inputs share, or the labelled classes, into `out`. Those learnt from count as written."""
    check_may_replace(path := Path(out).expanduser())
    if holds_object(path) and not overwrite:
        raise FileExistsError(f"{path} holds an object already; choose another name, or add --overwrite")
    with FolderJob.opened(JobOptions(inputs, path, device, workers=0), prompts, is_shared=False) as job:
        finder = method_from(method, _parameters(options), fittable_method, job.device)
        job.prompts = with_colours_as_classes(job.prompts)
        job.learn_from_marks(as_one_group=True)
        images, summary = _sample_to_learn_from(job, finder, tiling_for(finder, tiles))
    as_fitted(finder, images.learn(finder)).save(path)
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
        sample, unread = _sample_to_learn_from(job, finder)
        if len(sample.images) < 2:
            raise ValueError("; ".join(["discovering needs two or more images, got 1", *unread.complaints()]))
        found = discover_objects(finder, sample.images, count + 1)
        things = {f"object-{number}": learnt for number, learnt in enumerate(found[:count], 1)}
        files = {
            f"{kind}.safetensors": encode_object(CommonObject(finder, one).stored()) for kind, one in things.items()
        }
        settings = {"parameters": sorted(parameters.items()), "sample": job.sample_stamp(), "count": len(things)}
        request = Request(("discover",), (THUMBNAILS, *things), report=True, objects=files, overwrite=overwrite)
        summary = job.run(FindEach(settings, finder, things), request)
    summary.has_more_objects = len(found) > count
    return summary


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
