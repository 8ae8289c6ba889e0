"""A job's prompts: a folder of masks that mirrors the inputs, a JSON file of `Prompt`'s fields, or a mapping."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cosal_torch.io.folders import find_file, image_folders, spelling
from cosal_torch.io.originals import read_shrunk, stated_size
from cosal_torch.outputs.names import Entry
from cosal_torch.prompt import Prompt

Prompts = str | os.PathLike[str] | Mapping[str, Prompt]

_CHECKED_AT = 32  # any small working size shows whether a prompt fits


def _from_folder(folder: Path, entries: Sequence[Entry]) -> Iterator[tuple[str, Prompt]]:
    by_stem = {spelling(os.path.splitext(entry.output)[0]): entry.name for entry in entries}
    by_stem |= {spelling(entry.name): entry.name for entry in entries}  # as in a.jpg.png
    for below, names in image_folders(folder):
        for mask in (below / name for name in names):
            yield by_stem.get(spelling(str(mask.with_suffix(""))), mask.as_posix()), Prompt(mask=folder / mask)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise KeyError(key)
    return dict(pairs)


def _from_json(path: Path) -> Iterator[tuple[str, Prompt]]:
    try:
        listed = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except KeyError as error:
        raise ValueError(f"{path} has the key {error} twice; keep one") from None
    except ValueError as error:
        advice = "; write a backslash twice, or use /" if "escape" in str(error) else ""
        raise ValueError(f"{path} is neither a folder of masks nor JSON: {error}{advice}") from None
    if not isinstance(listed, dict) or not all(isinstance(fields, dict) for fields in listed.values()):
        raise ValueError(f'{path} must map paths to prompts, as in {{"cats/a.jpg": {{"box": [10, 20, 90, 80]}}}}')
    for name, fields in listed.items():
        try:
            mask = {"mask": find_file(path.parent, fields["mask"])} if fields.get("mask") else {}
            yield name, Prompt(**fields | mask)
        except TypeError:
            raise ValueError(f"{path}: {name} may have mask, box, points and negatives; got {fields}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {name}: {error}") from None


def _check_fits(prompt: Prompt, entry: Entry) -> None:
    """By the image's header. It is decoded only to be sure of a mistake."""
    assert entry.source is not None
    try:
        prompt.marks(stated_size(entry.source), _CHECKED_AT)
    except ValueError:
        prompt.marks(read_shrunk(entry.source, _CHECKED_AT)[1].size, _CHECKED_AT)


def _matched(where: str, given: Iterable[tuple[str, Prompt]], entries: Sequence[Entry]) -> dict[str, Prompt]:
    """A prompt names its image as the index does, or by its path."""
    prompts, named = {}, {spelling(text): entry for entry in entries for text in (entry.path, entry.name) if text}
    named |= {entry.name: entry for entry in entries}  # for two that differ only in their spelling
    for name, prompt in given:
        if not isinstance(prompt, Prompt):
            raise TypeError("prompts must map the names of images to prompts, as in {'a.jpg': Prompt(box=...)}")
        if not (entry := named.get(name) or named.get(spelling(name)) or named.get(os.path.abspath(spelling(name)))):
            raise ValueError(
                f"{where} has a prompt for {name}, which is no input; they are named like {entries[0].name}"
            )
        if entry.name in prompts:
            raise ValueError(f"{where} has a prompt for {entry.name} twice; keep one")
        try:
            _check_fits(prompt, entry)
        except ValueError as error:
            raise ValueError(f"{where}: {name}: {error}") from None
        prompts[entry.name] = prompt
    if not prompts:
        raise ValueError(f"there are no prompts in {where}")
    return prompts


def prompts_path(prompts: Prompts | None) -> Path | None:
    return Path(prompts).expanduser() if isinstance(prompts, str | os.PathLike) else None


def read_prompts(prompts: Prompts | None, entries: Sequence[Entry]) -> dict[str, Prompt]:
    """By the images' names. Each is checked against its image now, so that a mistake stops the job before it starts."""
    if isinstance(prompts, Mapping) and prompts:
        return _matched("the mapping", ((str(name), prompt) for name, prompt in prompts.items()), entries)
    if (path := prompts_path(prompts)) is None:
        return {}
    return _matched(str(path), _from_folder(path, entries) if path.is_dir() else _from_json(path), entries)
