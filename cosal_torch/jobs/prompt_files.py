"""A job's prompts: a folder of masks that mirrors the inputs, a JSON file of `Prompt`'s fields, or a mapping."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from cosal_torch.io.folders import find_file, image_folders, spelling
from cosal_torch.io.originals import read_shrunk, stated_size
from cosal_torch.marking import draw_marks
from cosal_torch.outputs.names import Entry
from cosal_torch.prompt import Prompt, check_classes, labelled_by_colour, labels_in, listed_prompts

Prompts = str | os.PathLike[str] | Mapping[str, Prompt | Sequence[Prompt]]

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


def _from_fields(given: dict[str, Any], folder: Path) -> list[Prompt]:
    """A label that maps colours to names makes a prompt of each colour of the mask."""
    try:
        mask: dict[str, Any] = {"mask": find_file(folder, given["mask"])} if given.get("mask") else {}
        if isinstance(given.get("label"), dict) and mask and len(given) == 2:
            return Prompt.by_colour(mask["mask"], given["label"])
        return [Prompt(**given | mask)]
    except TypeError:
        raise ValueError(f"a prompt may have {', '.join(one.name for one in fields(Prompt))}; got {given}") from None


def _from_json(path: Path) -> Iterator[tuple[str, list[Prompt]]]:
    try:
        listed = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except KeyError as error:
        raise ValueError(f"{path} has the key {error} twice; keep one") from None
    except ValueError as error:
        advice = "; write a backslash twice, or use /" if "escape" in str(error) else ""
        raise ValueError(f"{path} is neither a folder of masks nor JSON: {error}{advice}") from None
    form = 'must map paths to prompts, or lists of them, as in {"cats/a.jpg": {"box": [10, 20, 90, 80]}}'
    if not isinstance(listed, dict):
        raise ValueError(f"{path} {form}")
    for name, given in listed.items():
        each = given if isinstance(given, list) else [given]
        if not all(isinstance(one, dict) for one in each):
            raise ValueError(f"{path} {form}")
        try:
            yield name, [prompt for one in each for prompt in _from_fields(one, path.parent)]
        except ValueError as error:
            raise ValueError(f"{path}: {name}: {error}") from None


def _check_fits(prompt: Prompt, entry: Entry) -> None:
    """By the image's header. It is decoded only to be sure of a mistake."""
    assert entry.source is not None
    try:
        draw_marks([prompt], stated_size(entry.source), _CHECKED_AT, prompt.label)
    except ValueError:
        draw_marks([prompt], read_shrunk(entry.source, _CHECKED_AT)[1].size, _CHECKED_AT, prompt.label)


def _matched(where: str, given: Iterable[tuple[str, object]], entries: Sequence[Entry]) -> dict[str, Sequence[Prompt]]:
    """A prompt names its image as the index does, or by its path."""
    prompts: dict[str, Sequence[Prompt]] = {}
    named = {spelling(text): entry for entry in entries for text in (entry.path, entry.name) if text}
    named |= {entry.name: entry for entry in entries}  # for two that differ only in their spelling
    for name, own in given:
        if not (entry := named.get(name) or named.get(spelling(name)) or named.get(os.path.abspath(spelling(name)))):
            raise ValueError(
                f"{where} has a prompt for {name}, which is no input; they are named like {entries[0].name}"
            )
        if entry.name in prompts:
            raise ValueError(f"{where} has a prompt for {entry.name} twice; keep one")
        try:
            prompts[entry.name] = listed_prompts(own)
            for prompt in prompts[entry.name]:
                _check_fits(prompt, entry)
        except ValueError as error:
            raise ValueError(f"{where}: {name}: {error}") from None
    if not prompts:
        raise ValueError(f"there are no prompts in {where}")
    return prompts


def prompts_path(prompts: Prompts | None) -> Path | None:
    return Path(prompts).expanduser() if isinstance(prompts, str | os.PathLike) else None


def read_prompts(prompts: Prompts | None, entries: Sequence[Entry]) -> Mapping[str, Sequence[Prompt]]:
    """By the images' names. Each is checked against its image now, so that a mistake stops the job before it starts."""
    if isinstance(prompts, Mapping) and prompts:
        return _matched("the mapping", ((str(name), prompt) for name, prompt in prompts.items()), entries)
    if (path := prompts_path(prompts)) is None:
        return {}
    return _matched(str(path), _from_folder(path, entries) if path.is_dir() else _from_json(path), entries)


def with_colours_as_classes(
    prompts: Mapping[str, Sequence[Prompt]], wants_classes: bool = False
) -> Mapping[str, Sequence[Prompt]]:
    """A mask's colours are classes where several are wanted: if a job says so, or any prompt has a label."""
    return labelled_by_colour(prompts) if wants_classes or labels_in(prompts.values()) else prompts


def labels_of_group(entries: Iterable[Entry], prompts: Mapping[str, Sequence[Prompt]]) -> tuple[str, ...]:
    """The classes that its prompts name, once those are checked."""
    own = {entry.name: prompts[entry.name] for entry in entries if entry.name in prompts}
    try:
        check_classes(own.values())
    except ValueError as error:
        raise ValueError(f"in the group of {next(iter(own))}, {error}") from None
    return labels_in(own.values())
