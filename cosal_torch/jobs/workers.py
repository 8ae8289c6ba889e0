"""The threads or processes that decode and write for a job.

The processes are fresh interpreters that talk through pipes. A fork hangs once torch has started its threads, and
`multiprocessing` would run the caller's script again in each, and needs `/dev/shm`.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, Any

from cosal_torch.io.opening import silence_size_warning
from cosal_torch.jobs.options import Staffing
from cosal_torch.runtime.threads import use_cores

_MOST_IMAGES_PER_CALL = 16  # enough that handing a call over costs little beside its work
_CALLS_EACH = 2  # of a batch, so that workers finish at about the same time
_SERVE = """
import gc, os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the job too, which then stops its workers
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
sys.path[:] = sys.argv[1:]
gc.disable()  # importing torch leaves no garbage, and takes longer if that is looked for
from cosal_torch.jobs.workers import serve
gc.freeze()
gc.enable()
serve(sys.stdin.buffer, replies)
"""
_ONE_CORE_AND_NO_GPU = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


class WorkerLostError(OSError):
    """A worker process ended in the middle of a job."""


class _Process:
    def __init__(self) -> None:
        command = [sys.executable, "-c", _SERVE, *(os.path.abspath(path) for path in sys.path)]
        environment = os.environ | _ONE_CORE_AND_NO_GPU
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def call[Outcome](self, work: Callable[[], Outcome]) -> Outcome:
        try:
            self._process.stdin.write(pickle.dumps(work))
            self._process.stdin.flush()
            outcome, error = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()  # one that garbled its reply is still alive
            ended = f"a worker ended with status {self._process.wait()}, perhaps for lack of memory"
            raise WorkerLostError(f"{ended}; what was finished is kept, so run it again with fewer workers") from None
        if error:
            raise error
        return outcome

    def stop(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:
            pass


def _ahead[Item](started: Iterable[Item], load: Callable[[Item], int], least: int) -> Iterator[Item]:
    waiting: deque[Item] = deque()
    for item in started:
        waiting.append(item)
        while waiting and sum(map(load, waiting)) - load(waiting[0]) >= least:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


class Workers:
    """Threads, each of which hands its calls to a process of its own if the staffing says so."""

    def __init__(self, staffing: Staffing) -> None:
        self.count, self._overlaps = staffing.workers, staffing.overlaps
        self._threads = ThreadPoolExecutor(self.count, "cosal", use_cores, (1,))
        self._processes = [_Process() for _ in range(self.count * staffing.are_processes)]
        self._idle: SimpleQueue[_Process] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Nothing is written after this returns."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.stop()
        self._threads.shutdown()
        for process in self._processes:
            process.close()

    def submit[Outcome](self, function: Callable[..., Outcome], *arguments: Any) -> Future[Outcome]:
        work = partial(function, *arguments)
        return self._threads.submit(self._in_a_process, work) if self._processes else self._threads.submit(work)

    def _in_a_process[Outcome](self, work: Callable[[], Outcome]) -> Outcome:
        process = self._idle.get()
        try:
            return process.call(work)
        finally:
            self._idle.put(process)

    def ahead[Item](self, started: Iterable[Item], load: Callable[[Item], int]) -> Iterator[Item]:
        """Yield each item only once later ones keep all the workers busy. `load` is how many an item does."""
        return _ahead(started, load, self.count if self._overlaps else 0)

    def one_ahead[Item](self, started: Iterable[Item]) -> Iterator[Item]:
        """The same for work on the device, which one item keeps busy."""
        return _ahead(started, lambda _: 1, 1 if self._overlaps else 0)

    def images_per_call(self, images: int) -> int:
        return max(1, min(_MOST_IMAGES_PER_CALL, images // (_CALLS_EACH * self.count)))


def _answer(work: Callable[[], object], replies: IO[bytes]) -> None:
    try:
        reply = pickle.dumps((work(), None))
    except BaseException as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        try:
            reply = pickle.dumps((None, error))
        except Exception:
            reply = pickle.dumps((None, RuntimeError(traceback.format_exc())))
    replies.write(reply)
    replies.flush()


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """A worker's life. It ends with its job's process, even in the middle of a call, and so never writes unlocked."""
    silence_size_warning()
    with ThreadPoolExecutor(1) as thread:
        try:
            while True:
                thread.submit(_answer, pickle.load(requests), replies)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
