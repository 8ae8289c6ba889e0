"""The thread that carries what was marked to the other photos."""

import logging
import threading

from cosal_torch.jobs.reading import Failure
from cosal_torch.label.board import Board
from cosal_torch.label.finder import Finder
from cosal_torch.label.findings import Finding
from cosal_torch.label.support import Support
from cosal_torch.outputs.names import Entry
from cosal_torch.runtime.chunks import OUT_OF_MEMORY, chunk_budget, is_out_of_memory

_LEAST_BATCH = 8  # a click that comes in the middle of a batch shares the cores with it


def cause_of(error: Exception) -> str:
    """For the page. An error that nothing foresees is also logged, with its traceback."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if isinstance(error, OSError | ValueError):
        return Failure.of(error).cause
    logging.getLogger(__name__).error("unexpected error", exc_info=error)
    return f"an unexpected {type(error).__name__}; the terminal has the details"


class Spreader:
    def __init__(self, board: Board, finder: Finder) -> None:
        self._board, self._finder = board, finder
        self._batch = max(_LEAST_BATCH, chunk_budget(finder.method.device) // finder.method.cost // finder.tiles**2)
        self.held_back = threading.RLock()
        """No batch begins while someone holds this."""
        self._thread = threading.Thread(target=self._run, name="cosal spreading", daemon=True)

    def __enter__(self) -> "Spreader":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._board.close()
        self._thread.join()

    def _run(self) -> None:
        while self._board.wait_for_work():
            with self.held_back:
                work = self._board.next_batch(self._batch)
            if work:
                numbers, support = work
                outcomes = self._judge(list(numbers), support)
                self._board.record({numbers[entry]: outcome for entry, outcome in outcomes.items()}, support)

    def _judge(self, entries: list[Entry], support: Support) -> dict[Entry, Finding | Failure]:
        failed: dict[Entry, Failure] = {}
        try:
            read, failed = self._finder.read_all(entries)
            findings = Finding.each_of(self._finder.find_roughly(read, support), support) if read else ()
            return {**failed, **dict(zip(read, findings))}
        except Exception as error:  # the thread must outlive any one batch
            return {**dict.fromkeys(entries, Failure(cause_of(error))), **failed}
