"""Leaving with the work: a job that writes the data set or the cut-outs, and the fitted object."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from cosal_torch.common_object import as_fitted
from cosal_torch.io.files import written_atomically
from cosal_torch.io.object_files import SUFFIX, encode_object
from cosal_torch.jobs import Progress, Summary
from cosal_torch.label.spreading import cause_of
from cosal_torch.methods.interface import Method
from cosal_torch.methods.running import Learnt

_FITTED = "fitted"
_LONGEST_STEM = 50


class ExportState(NamedTuple):
    is_running: bool = False
    progress: Progress = Progress(0, 0)
    lines: tuple[str, ...] = ()
    """What the last one has to say."""
    has_failed: bool = False


class _Stopped(Exception):
    pass


class Exporter:
    """Runs one job at a time, in a thread, so that the page stays in use. `run` is `jobs.run`, for these inputs."""

    def __init__(self, run: Callable[..., Summary]) -> None:
        self.state, self._run = ExportState(), run
        self._turn, self._is_closed = threading.Lock(), False

    def __enter__(self) -> "Exporter":
        return self

    def __exit__(self, *error: object) -> None:
        """What a job had finished is kept, and the next takes it up."""
        self._is_closed = True
        self._turn.acquire()

    def start(self, options: Mapping[str, Any]) -> None:
        if not self._turn.acquire(blocking=False):
            raise ValueError("an export is under way; wait for it to finish")
        self.state = ExportState(is_running=True)
        threading.Thread(target=self._export, args=[options], name="cosal exporting", daemon=True).start()

    def _report(self, progress: Progress) -> None:
        if self._is_closed:
            raise _Stopped
        self.state = self.state._replace(progress=progress)

    def _export(self, options: Mapping[str, Any]) -> None:
        try:
            summary = self._run(**options, progress=self._report)
            lines = f"{summary}; see {summary.folder.absolute()}", *summary.complaints(), *summary.notices()
            ending = ExportState(lines=lines)
        except _Stopped:
            ending = ExportState()
        except Exception as error:  # whatever it is, the page must hear of it
            ending = ExportState(lines=(cause_of(error),), has_failed=True)
        self.state = ending
        self._turn.release()


def _paths_for(folder: Path, name: str) -> Iterator[Path]:
    stem = re.sub(r"[^\w -]", "_", name)[:_LONGEST_STEM]
    return (folder / f"{stem}{f'-{number}' if number > 1 else ''}{SUFFIX}" for number in count(1))


def save_fitted(method: Method, classes: Mapping[str, Learnt], root: Path) -> Path:
    """One class is named after its file, as `find` expects. An earlier object is never replaced."""
    name, sought = next(iter(classes.items())) if len(classes) == 1 else ("classes", classes)
    content = encode_object(as_fitted(method, sought).stored())
    path = next(one for one in _paths_for(root / _FITTED, name) if not one.exists() or one.read_bytes() == content)
    with written_atomically(path) as file:
        file.write(content)
    return path
