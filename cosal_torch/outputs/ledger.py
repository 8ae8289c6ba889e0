"""Ledgers say which files cosal wrote, and with what content. Every change to an output goes through one.

A ledger is written before the files that it announces, and lists their old content too until they are in place. A kill
at any moment therefore leaves each file known.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image

from cosal_torch.io.containers import JPEG_START, PNG_START
from cosal_torch.io.files import draft_of, file_digest, written_atomically

FORMAT_VERSION = 3
_PNG_END = b"IEND\xaeB`\x82"

TextWriter = Callable[[str], AbstractContextManager[IO[str]]]
"""Opens the output of that name."""


class ImageFacts(NamedTuple):
    """What an image's ledger says of it."""

    name: str = ""
    folder: str = ""
    checksum: int = 0
    """Of the input. Zero if that is not known."""
    length: int = 0
    """Of its file, likewise."""
    stamp: str = ""
    """A digest of the settings, and of every file that bears on the result."""
    own_stamp: str = ""
    """The same, of the image's own file alone."""
    row: dict[str, str] = {}  # noqa: RUF012 - never changed
    """Its part of the index."""


class JobFacts(NamedTuple):
    """What the folder's own ledger says."""

    jobs: Collection[str] = ()
    """Whose folder it is: a command, with the digest of any object that is sought. Older folders may have several."""
    kinds: Collection[str] = ()
    """The folders that hold each image's files."""
    classes: Collection[str] = ()
    """In the order of their numbers."""
    val: float = 0
    trim: bool = False
    background: Sequence[int] = ()
    canvas: Sequence[int] = ()
    format: str = "png"
    """These four are the style of its cut-outs."""
    approved_only: bool = False


class Written(NamedTuple):
    kind: str
    path: str
    """Below the output folder."""
    digest: str
    stamp: str = ""
    checksum: int = 0
    """Of the input that it was made from."""


class State(Enum):
    MISSING = auto()
    """Or so damaged that nothing is lost by writing it again."""
    UNCHANGED = auto()
    EDITED = auto()
    FOREIGN = auto()


def is_damaged_picture(path: Path) -> bool:
    """As a crash or a bad disk leaves it: blank, or begun as an image but not whole."""
    with path.open("rb") as file:
        head = file.read(len(PNG_START))
        if not head.startswith((PNG_START, JPEG_START)):
            return not head.strip(b"\0")
        try:
            image = Image.open(file)
            image.verify() if image.format == "PNG" else image.load()
        except (OSError, SyntaxError, ValueError, IndexError):  # as Pillow reports damage
            return True
        except Image.DecompressionBombError:
            return False
        file.seek(0)
        return image.format == "PNG" and _PNG_END not in file.read()


class Ledger[Facts: (ImageFacts, JobFacts)]:
    """The files of one image, or of the job as a whole. Its first line is JSON; a second holds any labels."""

    def __init__(self, root: Path, path: str, blank: Facts, overwrite: bool = False) -> None:
        self.root, self.path, self.overwrite = root, path, overwrite
        self.facts: Facts = blank
        self.files: list[Written] = []
        self.edited: set[str] = set()
        """The files that were left as they are, because someone has changed them."""
        self.overtaken: set[str] = set()
        """Those of them that would now be written otherwise than they were before the edit."""
        self._drafts: list[tuple[Written, Path]] = []
        self._labels_text, self._is_damaged = b"", False
        try:
            with open(path, "rb") as file:
                self._parse(file.readline())
                self._labels_text = file.read()
        except (FileNotFoundError, NotADirectoryError):
            pass

    def _parse(self, line: bytes) -> None:
        try:
            fields = json.loads(line)
            if fields["version"] <= FORMAT_VERSION:
                self.facts, self.files = type(self.facts)(**fields["facts"]), [Written(*one) for one in fields["files"]]
                return
        except (ValueError, TypeError, KeyError):
            self._is_damaged = True
            return
        raise ValueError(f"{self.root} was written by a later release: upgrade cosal_torch, or choose another folder")

    @property
    def has_labels(self) -> bool:
        return self._labels_text.endswith(b"\n")

    @property
    def labels(self) -> Any:
        return json.loads(self._labels_text) if self.has_labels else None

    @labels.setter
    def labels(self, labels: Any) -> None:
        self._labels_text = b"" if labels is None else json.dumps(labels, separators=(",", ":")).encode() + b"\n"

    def is_present(self, written: Written) -> bool:
        return os.path.lexists(f"{self.root}/{written.path}")

    def inspect(self, path: str) -> tuple[State, str]:
        """How a file stands, and if it is unchanged, its stamp."""
        file, stamps = self.root / path, {one.digest: one.stamp for one in self.files if one.path == path}
        if not os.path.lexists(file):
            return State.MISSING, ""
        if not stamps and not self._is_damaged:
            return State.FOREIGN, ""
        with suppress(OSError):
            if (found := file_digest(file)) in stamps:
                return State.UNCHANGED, stamps[found]
            if path.endswith((".png", ".jpg")) and is_damaged_picture(file):
                return State.MISSING, ""
        return State.EDITED, ""

    def _may_change(self, path: str) -> bool:
        if self.overwrite or self.inspect(path)[0] in (State.MISSING, State.UNCHANGED):
            return True
        self.edited.add(path)
        return False

    @contextmanager
    def revising(self, facts: Facts, dropped: Collection[str] = ()) -> Iterator[None]:
        """Put what `writing` wrote in its place, all at the end, and remove the files of the `dropped` kinds.

        A kind that is written loses its files at any other paths.
        """
        try:
            yield
            self._commit(facts, dropped)
        finally:
            for _, draft in self._drafts:
                draft.unlink(missing_ok=True)
            self._drafts = []

    @contextmanager
    def writing(self, kind: str, path: str, stamp: str = "") -> Iterator[IO[bytes]]:
        draft = draft_of(self.root / path)
        self._drafts.append((Written(kind, path, "", stamp), draft))
        with draft.open("wb") as file:
            yield file

    def _commit(self, facts: Facts, dropped: Collection[str]) -> None:
        checksum = facts.checksum if isinstance(facts, ImageFacts) else 0
        drafts = {one._replace(digest=file_digest(draft), checksum=checksum): draft for one, draft in self._drafts}
        paths, kinds = {one.path for one in drafts}, {one.kind for one in drafts}.union(dropped)
        arriving: list[Written] = [one for one in drafts if self._may_change(one.path)]
        leaving = {one.path for one in self.files if one.kind in kinds and one.path not in paths}
        leaving = set(filter(self._may_change, leaving))
        settled = leaving | {one.path for one in arriving}
        withheld = [one for one in drafts if one.path not in settled]
        self.overtaken.update(one.path for one in withheld if one not in self.files)
        # What a damaged ledger had lost sight of counts as edited from now on.
        known = {one.path for one in self.files}
        before = self.files + [one._replace(digest="") for one in withheld if one.path not in known]

        self.facts = facts
        self.save(before + arriving)
        for one in arriving:
            drafts[one].replace(self.root / one.path)
        for path in leaving:
            (self.root / path).unlink(missing_ok=True)
        if not known.isdisjoint(settled):
            self.save([one for one in before if one.path not in settled] + arriving)

    def save(self, files: list[Written]) -> None:
        self.files, self._is_damaged = sorted(files), False
        fields = {"version": FORMAT_VERSION, "facts": self.facts._asdict(), "files": self.files}
        with written_atomically(Path(self.path)) as file:
            file.write(json.dumps(fields, separators=(",", ":")).encode() + b"\n" + self._labels_text)
