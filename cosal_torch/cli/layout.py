"""Which inputs form groups, and what each image's outputs are called."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cosal_torch.cli import index
from cosal_torch.io.files import begins_with
from cosal_torch.io.folders import image_folders, is_image_name


class Entry(NamedTuple):
    """An input's `path`, its `name` below the input folder, and its `output` name below each output folder."""

    path: str
    name: str
    output: str


class Group(NamedTuple):
    name: str
    entries: list[Entry]


def _distinct_names(paths: Sequence[Path]) -> list[Path]:
    """Their own names if those differ, or else their paths below the folder that holds them all."""
    if len({path.name.casefold() for path in paths}) == len(paths):
        return [Path(path.name) for path in paths]
    common = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common) for path in paths]


def _entries(paths: Sequence[Path], names: Sequence[Path], folders: set[str]) -> list[Entry]:
    """Where `stem.png` would collide, also on a disk that ignores case, a file keeps its extension."""
    texts = [name.as_posix() for name in names]
    stems = [os.path.splitext(text)[0] for text in texts]
    claims = Counter(text.casefold() for text in (*stems, *texts))
    clear = [claims[stem.casefold()] == 1 and f"{stem}.png".casefold() not in folders for stem in stems]
    return [
        Entry(str(path), text, f"{stem if is_clear else text}.png")
        for path, text, stem, is_clear in zip(paths, texts, stems, clear)
    ]


def find_groups(inputs: Sequence[Path], output: Path) -> Iterator[Group]:
    """The files among `inputs` as one group, then each folder of images in or below the others."""
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
        if output.exists() and path.samefile(output):
            raise ValueError(f"the output folder must not be the input folder itself; use {output / 'out'}")

    def holds_outputs(folder: Path) -> bool:
        return folder == real_output or begins_with(folder / index.NAME, index.OPENING)

    real_output = output.resolve()
    # A shell's * also names the text files and the like that lie among the images.
    wanted = (path for path in inputs if is_image_name(path.name) or not path.suffix or path.is_dir())
    paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in wanted))
    names = dict(zip(paths, _distinct_names(paths)))
    roots = [path for path in paths if path.is_dir()]
    folders = [
        (root / folder, (names[root] if len(paths) > 1 else Path()) / folder, files)
        for root in roots
        for folder, files in image_folders(root, skip=holds_outputs)
    ]
    taken = {part.as_posix().casefold() for _, name, _ in folders for part in (name, *name.parents)}
    if files := [path for path in paths if not path.is_dir()]:
        yield Group(".", _entries(files, [names[path] for path in files], taken))
    for folder, name, listed in folders:
        yield Group(
            name.as_posix(), _entries([folder / file for file in listed], [name / file for file in listed], taken)
        )
