"""Writing a file so that it is either whole or absent, and recognising one."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def written_atomically(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    # The draft's name is fixed, so a later run replaces one that a kill left behind.
    draft = path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open(mode, **options) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def begins_with(path: Path, text: str) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(text)) == text.encode()
    except OSError:
        return False
