"""What each image's outputs are called."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    """One input image."""

    path: str
    name: str
    """Its path below the input folder."""
    output: str
    """Its pictures' path below each kind's folder."""
    root: str = ""
    """The `path_digest` of the input, a file or a folder, in which it was found."""


class Folder(NamedTuple):
    """The images that form a group."""

    name: str
    entries: list[Entry]

    @property
    def class_name(self) -> str:
        """For training labels, in which the top folder's "." would say nothing."""
        return self.name if self.name != "." else Path(self.entries[0].path).parent.name or self.name


def distinct_names(paths: Sequence[Path]) -> list[Path]:
    """Their own names if those differ, or else their paths below the folder that holds them all."""
    if len({path.name.casefold() for path in paths}) == len(paths):
        return [Path(path.name) for path in paths]
    common = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common) for path in paths]


def output_names(names: Sequence[str], folders: Collection[str] = ()) -> list[str]:
    """Where `stem.png` would collide, also on a disk that ignores case, a file keeps its extension."""
    stems = [os.path.splitext(name)[0] for name in names]
    claims = Counter(text.casefold() for name, stem in zip(names, stems) for text in {name, stem})
    return [
        f"{stem}.png" if claims[stem.casefold()] == 1 and f"{stem}.png".casefold() not in folders else f"{name}.png"
        for name, stem in zip(names, stems)
    ]
