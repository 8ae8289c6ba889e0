"""Finding the images in a tree of folders."""

import os
from collections.abc import Iterator
from pathlib import Path

# HEIC cannot be read, but it is listed so that such photos are reported rather than passed over.
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic")


def _raise(error: OSError) -> None:
    raise error


def image_folders(root: Path, skip: Path | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from `root` down that holds images, relative to it, with their sorted names.

    Hidden files and folders are left out, and so is `skip`. Links are followed, except those that loop.
    """
    skipped = os.path.realpath(skip) if skip else None
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        relative = Path(folder).relative_to(root)
        if subfolders:
            closed = {skipped, *(os.path.realpath(root / above) for above in (relative, *relative.parents))}
            visible = (name for name in sorted(subfolders) if not name.startswith("."))
            subfolders[:] = [name for name in visible if os.path.realpath(Path(folder, name)) not in closed]
        if names := sorted(name for name in files if name.lower().endswith(_SUFFIXES) and not name.startswith(".")):
            yield relative, names


def counterparts(names: list[str], folder: Path) -> list[Path]:
    """For each file name, the image in `folder` that is named after it, whatever the extension.

    Where there is none, the PNG that was expected is given, so that reading it fails with its name.
    """
    listed = (
        sorted(os.listdir(folder), key=lambda name: (name.lower().endswith(".png"), name)) if folder.is_dir() else []
    )
    by_stem = {Path(name).stem: name for name in listed if name.lower().endswith(_SUFFIXES)}
    return [folder / (by_stem.get(name) or by_stem.get(Path(name).stem) or f"{Path(name).stem}.png") for name in names]
