"""Writing a file so that it is either whole or absent, and telling files apart."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_DIGEST_LENGTH = 32
_DRAFT_NAME = re.compile(r"\.[0-9a-f]{16}\.partial")


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:_DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def path_digest(path: str | os.PathLike[str]) -> str:
    """Paths are recorded only as digests, since output folders get passed on."""
    return digest(os.fsencode(os.path.realpath(path)))[:16]


def draft_of(path: Path) -> Path:
    """Where a file is written before it takes its place. The name is fixed, so one that a kill left is replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{digest(os.fsencode(path.name))[:16]}.partial")


def is_draft(name: str) -> bool:
    return _DRAFT_NAME.fullmatch(name) is not None


@contextmanager
def written_atomically(path: Path) -> Iterator[IO[bytes]]:
    draft = draft_of(path)
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
