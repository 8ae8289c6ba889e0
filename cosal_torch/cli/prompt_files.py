"""`--prompts`: a folder of masks that mirrors the inputs, or a JSON file of `Prompt`'s fields."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cosal_torch.io.folders import image_folders
from cosal_torch.io.originals import read_shrunk
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import fingerprint
from cosal_torch.prompt import Prompt

_CHECKED_AT = 32  # any small working size shows whether a prompt fits


def _from_folder(folder: Path, entries: Sequence[Entry]) -> Iterator[tuple[str, Prompt]]:
    by_stem = {os.path.splitext(entry.output)[0]: entry.name for entry in entries}
    by_stem |= {entry.name: entry.name for entry in entries}  # as in a.jpg.png
    for below, names in image_folders(folder):
        for mask in (below / name for name in names):
            yield by_stem.get(mask.with_suffix("").as_posix(), mask.as_posix()), Prompt(mask=folder / mask)


def _from_json(path: Path) -> Iterator[tuple[str, Prompt]]:
    try:
        listed = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is neither a folder of masks nor JSON: {error}") from None
    if not isinstance(listed, dict) or not all(isinstance(fields, dict) for fields in listed.values()):
        raise ValueError(f'{path} must map paths to prompts, as in {{"cats/a.jpg": {{"box": [10, 20, 90, 80]}}}}')
    for name, fields in listed.items():
        try:
            mask = {"mask": path.parent / fields["mask"]} if fields.get("mask") else {}
            yield Path(name.replace("\\", "/")).as_posix(), Prompt(**fields | mask)
        except TypeError:
            raise ValueError(f"{path}: {name} may have mask, box, points and negatives; got {fields}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {name}: {error}") from None


def read_prompts(path: Path | None, entries: Sequence[Entry]) -> dict[str, Prompt]:
    """By the images' names. Each is checked against its image now, so that a mistake stops the job before it starts."""
    if path is None:
        return {}
    prompts = dict(_from_folder(path, entries) if path.is_dir() else _from_json(path))
    if not prompts:
        raise ValueError(f"there are no prompts in {path}")
    paths = {entry.name: entry.path for entry in entries if entry.name in prompts}
    for name, prompt in prompts.items():
        if name not in paths:
            raise ValueError(
                f"{path} has a prompt for {name}, which is no input; they are named like {entries[0].name}"
            )
        size = read_shrunk(paths[name], _CHECKED_AT)[1].size
        try:
            prompt.marks(size, _CHECKED_AT)
        except ValueError as error:
            raise ValueError(f"{path}: {name}: {error}") from None
    return prompts


def prompt_fingerprint(prompt: Prompt) -> tuple[object, ...]:
    mask = fingerprint(prompt.mask) if isinstance(prompt.mask, Path) else None
    return mask, prompt.box, prompt.points, prompt.negatives
