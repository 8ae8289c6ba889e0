"""What each image's outputs are called."""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cosal_torch.io.containers import JPEG_START
from cosal_torch.io.files import path_digest

UNNAMED_CLASS = "object"

_JOINT = "__"
_LONGEST_FLAT_NAME = 200  # bytes; a file system allows 255
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif")
_SPLIT = re.compile(r"(train(ing)?|e?val(id(ation)?)?|test(ing)?|dev)[-_ ]?(\d*|set|data|images)", re.IGNORECASE)


class Entry(NamedTuple):
    """One input image."""

    source: str | bytes | None
    """Its file's path or content, if it has one."""
    name: str
    """Its path below the input folder."""
    output: str
    """Its pictures' path below each kind's folder."""
    folder: str = ""
    """The `path_digest` of the folder that holds its file."""
    class_name: str = ""
    exported: str = ""
    """The name of its copy in an exported set, where all lie in one folder."""
    labels: tuple[str, ...] = ()
    """The classes that are sought in it, if those are not simply `class_name`."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels or (self.class_name,)

    @property
    def path(self) -> str:
        return self.source if isinstance(self.source, str) else ""


class Folder(NamedTuple):
    """The images that form a group."""

    name: str
    entries: list[Entry]

    def labelled(self, labels: tuple[str, ...]) -> "Folder":
        return Folder(self.name, [entry._replace(labels=labels) for entry in self.entries]) if labels else self


class Listing(NamedTuple):
    """A group's images, before their outputs are named."""

    name: str
    sources: Sequence[str | bytes | None]
    names: Sequence[str]


def distinct_names(paths: Sequence[Path]) -> list[Path]:
    """Their own names if those differ, or else their paths below the folder that holds them all."""
    if len({path.name.casefold() for path in paths}) == len(paths):
        return [Path(path.name) for path in paths]
    common = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common) for path in paths]


def _output_names(names: Sequence[str], folders: Collection[str]) -> list[str]:
    """Where `stem.png` would collide, also on a disk that ignores case, a file keeps its extension."""
    stems = [os.path.splitext(name)[0] for name in names]
    claims = Counter(text.casefold() for name, stem in zip(names, stems) for text in {name, stem})
    return [
        f"{stem}.png" if claims[stem.casefold()] == 1 and f"{stem}.png".casefold() not in folders else f"{name}.png"
        for name, stem in zip(names, stems)
    ]


def _flat_stems(outputs: Sequence[str]) -> list[str]:
    """`cats/a.png` -> `cats__a`. One that would collide, or is too long, ends in a checksum of its path."""
    stems = [output.removesuffix(".png").replace("/", _JOINT) for output in outputs]
    stems = [stem if stem.isprintable() else "".join(c if c.isprintable() else "_" for c in stem) for stem in stems]
    claims = Counter(stem.casefold() for stem in stems)

    def marked(stem: str, output: str) -> str:
        tail = stem.encode()[-_LONGEST_FLAT_NAME:].decode(errors="ignore").lstrip(".")
        return f"{tail}-{zlib.crc32(os.fsencode(output)):08x}"

    return [
        stem if claims[stem.casefold()] == 1 and len(stem.encode()) <= _LONGEST_FLAT_NAME else marked(stem, output)
        for stem, output in zip(stems, outputs)
    ]


def _copy_suffix(source: str | bytes | None) -> str:
    """A PNG of a photo that was lossy anyway would be ten times larger."""
    if isinstance(source, bytes):
        return ".jpg" if source.startswith(JPEG_START) else ".png"
    return ".jpg" if source and source.lower().endswith(_LOSSY_SUFFIXES) else ".png"


def class_names(groups: Sequence[str]) -> list[str]:
    """Each group's path, less any folder that only says which split it is in: `train/can` and `val/can` are `can`.

    A last folder named `train` is a class, unless the inputs show a class that is split into such folders.
    """
    siblings = defaultdict(list)
    for group in groups:
        parent, _, last = group.rpartition("/")
        siblings[parent].append(last)
    among_splits = {
        parent for parent, names in siblings.items() if len(names) > 1 and all(map(_SPLIT.fullmatch, names))
    }

    def class_of(group: str) -> str:
        parent, _, last = group.rpartition("/")
        kept = [part for part in parent.split("/") if part and not _SPLIT.fullmatch(part)]
        return (
            "/".join(
                kept if parent in among_splits or (among_splits and kept and _SPLIT.fullmatch(last)) else [*kept, last]
            )
            or "."
        )

    return list(map(class_of, groups))


def _top_folder_name(listing: Listing) -> str:
    """As a class, for which "." would say nothing."""
    if not listing.sources or not isinstance(source := listing.sources[0], str):
        return UNNAMED_CLASS
    return Path(source).parents[listing.name != "."].name or UNNAMED_CLASS


def name_outputs(listings: Sequence[Listing], class_name: str = "") -> list[Folder]:
    """Each group is a class, unless one `class_name` is given for all."""
    parents = (listing.names[0].casefold().split("/")[:-1] for listing in listings if listing.names)
    folders = {"/".join(parts[: depth + 1]) for parts in parents for depth in range(len(parts))}
    outputs = [_output_names(listing.names, folders) for listing in listings]
    stems, folder_digest = iter(_flat_stems([output for group in outputs for output in group])), cache(path_digest)
    groups = []
    for listing, own_outputs, own_class in zip(listings, outputs, class_names([one.name for one in listings])):
        own_class, entries = class_name or (_top_folder_name(listing) if own_class == "." else own_class), []
        for source, name, output in zip(listing.sources, listing.names, own_outputs):
            folder = folder_digest(os.path.dirname(source)) if isinstance(source, str) else ""
            entries.append(Entry(source, name, output, folder, own_class, next(stems) + _copy_suffix(source)))
        groups.append(Folder(listing.name, entries))
    return groups


def listing_of(sources: Sequence[str | bytes | None]) -> Listing:
    """Images that were named together. Files go by their own names, and any others by their places."""
    files = [Path(source) for source in dict.fromkeys(sources) if isinstance(source, str)]
    own_names = dict(zip(map(str, files), distinct_names(files)))
    names = [own_names[one].as_posix() if isinstance(one, str) else str(place) for place, one in enumerate(sources)]
    repeats = Counter(names)
    return Listing(
        ".", sources, [name if repeats[name] == 1 else f"{place}/{name}" for place, name in enumerate(names)]
    )
