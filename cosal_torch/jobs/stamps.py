"""Stamps: digests of all that a result is made from. One that has not changed need not be computed again."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cosal_torch import __version__
from cosal_torch.io.files import digest
from cosal_torch.io.labels import mask_levels
from cosal_torch.outputs.marks import Marked
from cosal_torch.outputs.names import Entry
from cosal_torch.prompt import Prompt


def fingerprint(source: str | os.PathLike[str] | bytes | None) -> str:
    """Changes when the file does. It is empty if the file cannot be reached, which reading it will report."""
    if source is None or isinstance(source, bytes):
        return digest(source or b"")
    try:
        status = os.stat(source)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _describe(prompt: Prompt) -> str:
    mask = prompt.mask
    if not (mask is None or isinstance(mask, str | os.PathLike | bytes)):
        mask = mask_levels(mask).numpy().tobytes()
    return repr((fingerprint(mask), prompt.all_boxes, prompt.points, prompt.negatives, prompt.absent, prompt.label))


class Stamps(NamedTuple):
    whole: str
    own: str
    """Of the settings and the image's own file alone."""


class Stamper:
    def __init__(
        self,
        settings: Mapping[str, Any],
        prompts: Mapping[str, Sequence[Prompt]],
        overrides: Mapping[str, Marked] | None = None,
    ) -> None:
        self._overrides = overrides or {}
        self._settings = repr((__version__, sorted(settings.items())))
        self._prompts = {name: list(map(_describe, listed)) for name, listed in prompts.items()}
        self._own: dict[str, str] = {}  # taken before the files are read, so that no change is missed

    def own(self, entry: Entry) -> str:
        if entry.name not in self._own:
            parts = self._settings, entry.name, entry.output, fingerprint(entry.source), self._prompts.get(entry.name)
            self._own[entry.name] = digest(repr(parts).encode())
        return self._own[entry.name]

    def of_group(self, entries: Iterable[Entry]) -> str:
        return digest("".join(sorted(map(self.own, entries))).encode())

    def of(self, entry: Entry, group_stamp: str) -> Stamps:
        """`group_stamp` is that of the images which it is judged by."""
        own = self.own(entry)
        if marked := self._overrides.get(entry.name):  # it bears on no other image, unless as a prompt
            own = digest(repr((own, marked.stamp, entry.classes)).encode())
        return Stamps(digest((own + group_stamp).encode()), own)
