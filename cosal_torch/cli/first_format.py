"""Recognising pictures of format 1 as a job's own. Their records do not say which inputs they came from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import Any

import torch
from torch import Tensor

from cosal_torch import registry
from cosal_torch.cli.analyses import Analysis
from cosal_torch.cli.layout import find_groups
from cosal_torch.cli.loading import TaskFiles
from cosal_torch.cli.plan import WHOLE_GROUP_SIZE, Role, Task
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.io.images import Pixels, read_pixels
from cosal_torch.outputs.drawing import painters
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry, Folder
from cosal_torch.outputs.records import fingerprint, is_own_picture, stamp

_VERSION = "0.1.0"
_CROPS = "crops"
_KINDS = (*registry.PICTURES, _CROPS)
_COMPARED_AT = 32
_LEAST_CORRELATION = 0.8


def _likely_settings(now: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for method in registry.METHODS:
        yield {"command": "run", "method": method, "options": now.get("options", [])}
        yield {"command": "run", "method": method, "options": []}
    for method in registry.SINGLE_IMAGE_METHODS:
        yield {"command": "saliency", "method": method}


def _drawn(outputs: OutputFolder, groups: Sequence[Folder]) -> Iterator[tuple[str, list[Entry]]]:
    """Each kind of each group, with the images that have such a picture."""
    for group in groups:
        for kind in _KINDS:
            if entries := [entry for entry in group.entries if is_own_picture(outputs.path(kind, entry))]:
                yield kind, entries


def _has_stamp_of(outputs: OutputFolder, kind: str, entries: list[Entry], settings: dict[str, Any]) -> bool:
    record = outputs.record(kind, entries[0])
    fingerprints = [fingerprint(entry.path, entry.name, entry.output) for entry in entries]
    return record is not None and any(
        record.stamp
        == stamp({"version": _VERSION, **one}, fingerprints if one["command"] == "run" else fingerprints[:1])
        for one in _likely_settings(settings)
    )


def _glimpse(picture: Tensor) -> Tensor:
    colours = Pixels(picture.reshape(-1, *picture.shape[-2:])).flattened()
    return resize_images(colours[None], _COMPARED_AT).flatten().float()


def _redrawn(
    kind: str, entries: list[Entry], analysis: Analysis, device: torch.device
) -> Iterator[tuple[Entry, Tensor]]:
    paint = (painters(registry.PICTURES) | analysis.painters)[kind]
    role = Role.GROUP if analysis.is_grouped else Role.STREAM
    batch = TaskFiles([Task(role, entries)], analysis.size)[0]
    if len(batch.members) >= (2 if analysis.is_grouped else 1):
        for member, finding in zip(batch.members, analysis.start(batch.to(device), role, {}).collect()):
            yield entries[member.place], paint(finding.pictures)


def _recropped(outputs: OutputFolder, entries: list[Entry]) -> Iterator[tuple[Entry, Tensor]]:
    """By the windows that the crops record, whatever settings chose those."""
    for entry in entries:
        with suppress(OSError, ValueError):  # the job itself reports an input that cannot be read
            if record := outputs.record(_CROPS, entry):
                left, top, right, bottom = map(int, record.row["box"].split())
                yield entry, read_pixels(entry.path).channels[:, top:bottom, left:right]


def _likeness(before: Tensor, now: Tensor) -> float:
    if before.shape[-2:] != now.shape[-2:]:
        return 0
    return float(torch.corrcoef(torch.stack([_glimpse(before), _glimpse(now)]))[0, 1].nan_to_num())


def _look_the_same(
    outputs: OutputFolder, kind: str, entries: list[Entry], analysis: Analysis, device: torch.device
) -> bool:
    """For inputs that were copied or edited since, or settings that cannot be guessed: draw a group afresh."""
    entries = entries[:WHOLE_GROUP_SIZE]
    afresh = _recropped(outputs, entries) if kind == _CROPS else _redrawn(kind, entries, analysis, device)
    likenesses = [_likeness(read_pixels(outputs.path(kind, entry)).channels, now) for entry, now in afresh]
    return bool(likenesses) and median_low(likenesses) > _LEAST_CORRELATION


def are_from(
    outputs: OutputFolder, inputs: Sequence[Path], groups: Sequence[Folder], analysis: Analysis, device: torch.device
) -> bool:
    drawn = list(_drawn(outputs, groups))
    for folder in filter(Path.is_dir, inputs) if len(inputs) > 1 else ():  # alone, its images had shorter names
        try:
            drawn += _drawn(outputs, find_groups([folder]))
        except ValueError:
            continue
    if any(_has_stamp_of(outputs, kind, entries, analysis.settings) for kind, entries in drawn):
        return True
    return bool(drawn) and _look_the_same(outputs, *drawn[0], analysis, device)
