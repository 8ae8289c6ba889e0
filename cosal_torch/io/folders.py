"""Finding the images in a tree of folders."""

import mimetypes
import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from cosal_torch.io.opening import READABLE_SUFFIXES, UNSUPPORTED_SUFFIXES

_SUFFIXES = (*READABLE_SUFFIXES, *UNSUPPORTED_SUFFIXES)  # the latter are reported rather than passed over


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not name.startswith(".")


def _is_dangling(path: Path) -> bool:
    """A link to a text file that has gone is no loss, but one without such a suffix may have been a folder."""
    return not path.exists() and mimetypes.guess_type(path.name)[0] is None


def image_folders(root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from `root` down that holds images, relative to it, with their sorted names.

    Hidden files and folders are left out, and so are folders whose real path `skip` accepts. Links are followed,
    except those that loop. A folder that cannot be listed, or whose link leads nowhere, is given as a lone image, so
    that reading it fails by name.
    """
    os.scandir(root).close()
    errors: list[OSError] = []
    for folder, subfolders, files in os.walk(root, onerror=errors.append, followlinks=True):
        relative = Path(folder).relative_to(root)
        above = {(root / part).resolve() for part in (relative, *relative.parents)} if subfolders else set()
        visible = {name: Path(folder, name).resolve() for name in sorted(subfolders) if not name.startswith(".")}
        subfolders[:] = [name for name, real in visible.items() if real not in above and not skip(real)]
        if names := sorted(filter(is_image_name, files)):
            yield relative, names
        for name in sorted(files):
            if not name.startswith(".") and not is_image_name(name) and _is_dangling(Path(folder, name)):
                yield relative, [name]
    for closed in (Path(error.filename).relative_to(root) for error in errors):
        yield closed.parent, [closed.name]


def counterparts(names: list[str], folder: Path) -> list[Path]:
    """For each file name, the image in `folder` that is named after it, whatever the extension.

    Where there is none, the PNG that was expected is given, so that reading it fails with its name.
    """
    listed = (
        sorted(os.listdir(folder), key=lambda name: (name.lower().endswith(".png"), name)) if folder.is_dir() else []
    )
    by_stem = {Path(name).stem: name for name in listed if is_image_name(name)}
    return [folder / (by_stem.get(name) or by_stem.get(Path(name).stem) or f"{Path(name).stem}.png") for name in names]


def spelling(name: str) -> str:
    """The same for a path as Windows, macOS or a shell user writes it."""
    return unicodedata.normalize("NFC", Path(os.path.expanduser(name.replace("\\", "/"))).as_posix())


def find_file(folder: Path, name: str) -> Path:
    """Each part of the path may be in either Unicode normal form."""
    if (path := folder / name).exists():
        return path
    for part in Path(spelling(name)).parts:
        listed = os.listdir(folder) if folder.is_dir() and not (folder / part).exists() else ()
        folder /= next((one for one in listed if spelling(one) == part), part)
    return folder
