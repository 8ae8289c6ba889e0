"""Which inputs form groups."""

import os
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

from cosal_torch.io.folders import image_folders, is_image_name
from cosal_torch.outputs.folder import is_kind
from cosal_torch.outputs.names import Entry, Folder, distinct_names, output_names
from cosal_torch.outputs.records import is_own_picture, path_digest


def _photo_folders(root: Path, skipped: Path | None) -> Iterator[tuple[Path, list[str]]]:
    """`image_folders` without the pictures that cosal wrote, unless the root itself is a folder of those."""
    for folder, names in image_folders(root, skip=lambda real: real == skipped):
        if any(map(is_kind, folder.parts)):
            names = [name for name in names if not is_own_picture(root / folder / name)]
        if names:
            yield folder, names


def find_groups(inputs: Sequence[Path], prompts: Path | None = None) -> list[Folder]:
    """The files among `inputs` as one group, then each folder of images in or below the others."""
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
    # A shell's * also names the text files and the like that lie among the images.
    wanted = (path for path in inputs if is_image_name(path.name) or not path.suffix or path.is_dir())
    paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in wanted))
    names = dict(zip(paths, distinct_names(paths)))
    found = [
        (root, folder, (names[root] if len(paths) > 1 else Path()) / folder, files)
        for root in filter(Path.is_dir, paths)
        for folder, files in _photo_folders(root, prompts and prompts.resolve())
    ]
    taken = {part.as_posix().casefold() for _, _, name, _ in found for part in (name, *name.parents)}

    groups = []
    if files := [path for path in paths if not path.is_dir()]:
        texts = [names[path].as_posix() for path in files]
        entries = map(Entry, map(str, files), texts, output_names(texts, taken), map(path_digest, files))
        groups.append(Folder(".", list(entries)))
    for root, folder, name, listed in found:
        prefix, place, digest = f"{name.as_posix()}/" if name.parts else "", str(root / folder), path_digest(root)
        texts = [prefix + file for file in listed]
        sources = (os.path.join(place, file) for file in listed)
        groups.append(
            Folder(name.as_posix(), list(map(Entry, sources, texts, output_names(texts, taken), repeat(digest))))
        )
    if not groups:
        raise ValueError(f"there are no images in {', '.join(map(str, inputs))}")
    return groups
