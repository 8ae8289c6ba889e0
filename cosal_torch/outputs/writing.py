"""Writing one image's files, for folder jobs and `Result.save` alike."""

import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import IO

import numpy as np
from PIL import Image, PngImagePlugin
from torch import Tensor

from cosal_torch.finishing import pictures
from cosal_torch.finishing.cutout_style import CutoutStyle
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.io.containers import without_metadata
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.io.profiles import profile_mode
from cosal_torch.outputs.annotations import Labels, class_of, describe_objects, yolo_lines
from cosal_torch.outputs.folder import COPIES, CROPS, CUTOUTS, INSTANCES, LABELS, OutputFolder, ledger_key
from cosal_torch.outputs.ledger import ImageFacts, Ledger, State
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.overriding import overridden, overridden_row, with_layers_round_mask
from cosal_torch.outputs.records import TEXT_KEY, record_text
from cosal_torch.outputs.split import signature_of
from cosal_torch.registry import MATCHES, PICTURES
from cosal_torch.runtime.precision import in_float32

_JPEG_QUALITY = 95
_FORMATS = {".jpg": "JPEG", ".png": "PNG"}


def layers_for(kinds: Collection[str]) -> list[str]:
    """The full-size layers that those kinds of file are made from."""
    pictured = (INSTANCES if kind == LABELS else kind for kind in kinds)
    return list(dict.fromkeys(PICTURES[kind].layer for kind in pictured if kind in PICTURES))


def _painter(kind: str, style: CutoutStyle) -> Callable[[Pictures], Tensor]:
    if kind == CUTOUTS:
        return lambda one: style.applied_to(pictures.cutout(one), one.original.profile)
    if kind in PICTURES:
        return resolve_name(PICTURES[kind].painter)
    return pictures.crop if kind == CROPS else pictures.thumbnail


def save_picture(file: IO[bytes], levels: Tensor, file_format: str, profile: bytes | None, record: str = "") -> None:
    """(H, W) or (C, H, W) uint8. `profile` is that of any colours."""
    image = Image.fromarray(np.ascontiguousarray((levels.movedim(0, 2) if levels.ndim == 3 else levels).cpu().numpy()))
    profile = profile if levels.ndim == 3 and profile_mode(profile) == "RGB" else None
    if file_format == "JPEG":
        image.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4", icc_profile=profile)
        return
    text = PngImagePlugin.PngInfo()
    if record:
        text.add_text(TEXT_KEY, record)
    image.save(file, "PNG", pnginfo=text, icc_profile=profile, compress_level=1, compress_type=zlib.Z_RLE)


def _is_copied_as_it_is(path: str, original: Original) -> bool:
    return original.plain_format == _FORMATS[path[-4:]]


def needs_pixels(folder: OutputFolder, entry: Entry, original: Original) -> bool:
    """Whether an image's files need its photo even once its layers are drawn."""
    return COPIES in folder.kinds and not _is_copied_as_it_is(entry.exported, original)


def save_copy(file: IO[bytes], path: str, original: Original, read: Callable[[], Pixels]) -> None:
    """Upright, and with no metadata. It is encoded afresh only if loaders would disagree on the file as it is."""
    if _is_copied_as_it_is(path, original):
        file.write(without_metadata(original.read_bytes()))
    else:
        save_picture(file, read().flattened(), _FORMATS[path[-4:]], original.profile)


def due_kinds(folder: OutputFolder, entry: Entry, ledger: Ledger[ImageFacts]) -> dict[str, State]:
    """Those whose files are not as the ledger's facts would have them. Edited ones are noted in the ledger instead."""
    due = {}
    for kind in folder.kinds:
        path = folder.path_of(kind, entry)
        state, stamp = ledger.inspect(path)
        is_kept = state is State.EDITED and not folder.overwrite
        is_current = state is State.UNCHANGED and stamp == folder.stamp_of(kind, entry, ledger.facts.stamp)
        if not folder.wants(kind, ledger.facts.row):
            is_current = state is State.MISSING
        if is_kept:
            ledger.edited.add(path)
        if not (is_kept or is_current) or (kind == INSTANCES and not ledger.has_labels):
            due[kind] = state
    return due


def _numbered(found: Pictures, folder: OutputFolder, entry: Entry) -> Pictures:
    """With its classes numbered as they are throughout the folder."""
    names = found.sketch.classes.labels if found.sketch.classes else entry.classes
    return replace(found, class_numbers=[folder.class_numbers.get(name, 0) + 1 for name in names])


def _labels(drawn: Pictures) -> Labels:
    objects = describe_objects(drawn.instances())
    if classes := drawn.sketch.classes:
        names = dict(zip(drawn.class_numbers, classes.labels))
        objects = [one | {"label": names[number]} for one, number in zip(objects, drawn.instance_classes())]
    return Labels(objects, signature_of(drawn.sketch.images))


@in_float32
def write_image(
    folder: OutputFolder,
    entry: Entry,
    facts: ImageFacts,
    found: Pictures,
    by_kind: Mapping[str, Pictures] | None = None,
    is_stopgap: bool = False,
) -> set[str]:
    """Write whatever is not up to date, from `found` or else `by_kind`. -> the files that were left as edited.

    A stopgap is a result that lacked some of its group. It fills gaps, but replaces nothing that was made with all.
    """
    ledger, stamp = folder.ledger(ledger_key(entry)), facts.stamp
    if is_stopgap and ledger.facts.own_stamp == facts.own_stamp:
        facts = ledger.facts
    is_same_result = bool(stamp) and ledger.facts.stamp == facts.stamp
    kinds = due_kinds(folder, entry, ledger) if is_same_result else folder.kinds
    if marked := folder.overrides.get(entry.name):
        found = with_layers_round_mask(overridden(found, marked, entry), layers_for(kinds))
        facts = facts._replace(row=overridden_row(facts.row, found, marked))
    unwanted = [kind for kind in folder.kinds if not folder.wants(kind, facts.row)]
    drawn = _numbered(found, folder, entry).with_layers(layers_for(kinds))
    if INSTANCES in kinds or LABELS in kinds:
        ledger.labels = labels = _labels(drawn)
    elif not is_same_result:
        ledger.labels = None
    with ledger.revising(facts, [*folder.dropped, *unwanted]):
        for kind in (kind for kind in kinds if kind not in unwanted):
            path = folder.path_of(kind, entry)
            with ledger.writing(kind, path, folder.stamp_of(kind, entry, stamp)) as file:
                if kind == LABELS:
                    height, width = drawn.original.size
                    numbers = [folder.class_numbers[class_of(one, entry)] for one in labels.objects]
                    file.write(yolo_lines(numbers, labels.objects, width, height))
                elif kind == MATCHES and entry.path:
                    file.write(drawn.original.read_bytes())
                elif kind in (COPIES, MATCHES):
                    save_copy(file, path, drawn.original, drawn.read)
                else:
                    paint = _painter(kind, folder.style)
                    profile = None if paint is pictures.thumbnail else drawn.original.profile
                    save_picture(
                        file, paint((by_kind or {}).get(kind, drawn)), _FORMATS[path[-4:]], profile, record_text(facts)
                    )
    return ledger.edited
