"""The first decoding of a job's images, to small sizes. Workers do it, straight into shared memory."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeVar

from cosal_torch.io.opening import MissingDecoderError, UnreadableImageError
from cosal_torch.io.originals import Original, draft_side_for, read_draft, shrink
from cosal_torch.jobs.workers import Workers
from cosal_torch.outputs.names import Entry
from cosal_torch.runtime.chunks import OUT_OF_MEMORY, is_out_of_memory
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.shared_memory import SharedMemory, SharedTensor, as_tensors, blank

_Each = TypeVar("_Each")

IMAGE_ERRORS = (OSError, ValueError, MemoryError, RuntimeError)


class Failure(NamedTuple):
    cause: str
    is_lasting: bool = False
    """The fault is in the file itself, rather than in the disk, the memory or the installation."""

    @staticmethod
    def of(error: Exception) -> "Failure":
        """From one of `IMAGE_ERRORS`. A `RuntimeError` that is no fault of the image's is raised again."""
        if is_out_of_memory(error):
            return Failure(OUT_OF_MEMORY)
        if isinstance(error, RuntimeError):
            raise error
        if isinstance(error, UnreadableImageError):
            return Failure(error.cause, is_lasting=not isinstance(error, MissingDecoderError))
        return Failure(getattr(error, "strerror", None) or str(error))


class Squares(NamedTuple, Generic[_Each]):
    """The sizes that each image is shrunk to, or the (T, 3, side, side) stacks of them. All come from one decoding."""

    working: _Each
    for_refiner: _Each | None = None
    for_thumbnails: _Each | None = None


@in_float32
def _decode(sources: Sequence[str | bytes], shared: Squares[Any], first_row: int) -> list[Original | Failure]:
    stacks, outcomes = as_tensors(shared), list[Original | Failure]()
    for row, source in enumerate(sources, first_row):
        try:
            pixels, original = read_draft(source, draft_side_for(stacks.working.shape[2]))
            for stack in stacks:
                if stack is not None:
                    stack[row] = shrink(pixels, stack.shape[2])
            outcomes.append(original)
        except IMAGE_ERRORS as error:
            outcomes.append(Failure.of(error))
    return outcomes


class Reading(NamedTuple):
    """Images that are being decoded. The rows of those that fail hold nothing."""

    squares: Squares[SharedTensor]
    futures: list[Future[list[Original | Failure]]]

    @staticmethod
    def start(entries: Sequence[Entry], sides: Squares[int], workers: Workers, memory: SharedMemory) -> "Reading":
        squares = memory.allocate(Squares._make(side and blank((len(entries), 3, side, side)) for side in sides))
        sources, step = [entry.source for entry in entries], workers.images_per_call(len(entries))
        starts = range(0, len(entries), step)
        return Reading(squares, [workers.submit(_decode, sources[at : at + step], squares, at) for at in starts])

    def wait(self) -> list[Original | Failure]:
        return [outcome for future in self.futures for outcome in future.result()]
