"""Which inputs form groups."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from cosal_torch.io.folders import image_folders, is_image_name
from cosal_torch.io.opening import as_encoded
from cosal_torch.jobs.options import Inputs
from cosal_torch.outputs.folder import OutputFolder, is_kind
from cosal_torch.outputs.names import Folder, Listing, distinct_names, name_outputs
from cosal_torch.outputs.records import read_record


def held_inputs(inputs: Inputs) -> list[Path | bytes]:
    """Paths that exist, and the bytes of the images that have none."""
    held: list[Path | bytes] = []
    for given in [lone] if (lone := as_encoded(inputs)) is not None else inputs:  # type: ignore[union-attr]
        if (encoded := as_encoded(given)) is None:
            raise TypeError(f"an input must be a path, bytes or a binary file object, got {type(given).__name__}")
        if not isinstance(encoded, bytes) and not os.path.exists(encoded):
            raise FileNotFoundError(f"there is no file or folder {os.fspath(encoded)}")
        held.append(encoded if isinstance(encoded, bytes) else Path(encoded))
    return held


def _photo_folders(root: Path, skipped: Path | None) -> Iterator[tuple[Path, list[str]]]:
    """`image_folders` without what cosal wrote, unless the root itself is a folder of that."""

    @cache
    def kinds_written_in(folder: Path) -> set[str]:
        return set(OutputFolder(folder).job_ledger().facts.kinds)

    def is_skipped(real: Path) -> bool:
        return real == skipped or (is_kind(real.name) and real.name in kinds_written_in(real.parent))

    for folder, names in image_folders(root, skip=is_skipped):
        if any(map(is_kind, folder.parts)):  # an older output folder has no ledgers
            names = [name for name in names if not read_record(root / folder / name)]
        if names:
            yield folder, names


def find_groups(inputs: Sequence[Path | bytes], prompts: Path | None = None, class_name: str = "") -> list[Folder]:
    """The images among `inputs` as one group, then each folder of images in or below the others."""
    # A shell's * also names the text files and the like that lie among the images.
    named = (
        one for one in inputs if isinstance(one, Path) and (is_image_name(one.name) or not one.suffix or one.is_dir())
    )
    paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in named))
    names = dict(zip(paths, distinct_names(paths)))

    loose: dict[str, str | bytes] = {names[path].as_posix(): str(path) for path in paths if not path.is_dir()}
    for place, content in enumerate(inputs):
        if isinstance(content, bytes):
            loose[f"{place}.bytes" if str(place) in loose else str(place)] = content
    listings = [Listing(".", list(loose.values()), list(loose))] if loose else []
    for root in filter(Path.is_dir, paths):
        for below, files in _photo_folders(root, prompts and prompts.resolve()):
            name, folder = (names[root] if len(paths) > 1 else Path()) / below, str(root / below)
            prefix = f"{name.as_posix()}/" if name.parts else ""
            sources = [os.path.join(folder, file) for file in files]
            listings.append(Listing(name.as_posix(), sources, [prefix + file for file in files]))
    if not listings:
        raise ValueError(f"there are no images in {', '.join(map(str, inputs)) or 'an empty list of inputs'}")
    return name_outputs(listings, class_name)


def groups_for(inputs: Inputs, root: Path, prompts: Path | None = None, class_name: str = "") -> list[Folder]:
    """Those of a job that writes to `root`."""
    held = held_inputs(inputs)
    if root.is_dir() and any(isinstance(path, Path) and path.samefile(root) for path in held):
        raise ValueError(f"the output folder must not be the input folder itself; use {root / 'out'}")
    return find_groups(held, prompts, class_name)
