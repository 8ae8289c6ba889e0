"""The first decoding of a job's images, to small sizes. Workers do it, straight into shared memory."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from torch import Tensor

from cosal_torch.functional.image.tiles import Tiling
from cosal_torch.io.opening import MissingDecoderError, UnreadableImageError
from cosal_torch.io.originals import Original, draft_side_for, read_draft, shrink
from cosal_torch.jobs.workers import Workers
from cosal_torch.outputs.names import Entry
from cosal_torch.runtime.chunks import OUT_OF_MEMORY, is_out_of_memory
from cosal_torch.runtime.precision import in_float32
from cosal_torch.runtime.shared_memory import SharedMemory, SharedTensor, as_tensors, blank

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


class Squares[Each](NamedTuple):
    """The sizes that each image is shrunk to, or the (T, 3, side, side) stacks of them. All come from one decoding."""

    working: Each
    for_refiner: Each | None = None
    for_thumbnails: Each | None = None


class Decoded(NamedTuple):
    original: Original
    strip: Tensor | None
    """Its canvas, if it is a long strip that is to be tiled. Their shapes vary, so they are not in a stack."""


@in_float32
def _decode(
    sources: Sequence[str | bytes], shared: Squares[Any], first_row: int, tiling: Tiling | None
) -> list[Decoded | Failure]:
    stacks, outcomes = as_tensors(shared), list[Decoded | Failure]()
    for row, source in enumerate(sources, first_row):
        try:
            pixels, original = read_draft(source, draft_side_for(stacks.working.shape[2]))
            for stack in stacks:
                if stack is not None:
                    stack[row] = shrink(pixels, stack.shape[2])
            strip_shape = tiling.strip_shape(original.size) if tiling else None
            outcomes.append(Decoded(original, shrink(pixels, strip_shape) if strip_shape else None))
        except IMAGE_ERRORS as error:
            outcomes.append(Failure.of(error))
    return outcomes


class Reading(NamedTuple):
    """Images that are being decoded. The rows of those that fail hold nothing."""

    squares: Squares[SharedTensor]
    futures: list[Future[list[Decoded | Failure]]]

    @staticmethod
    def start(
        entries: Sequence[Entry],
        sides: Squares[int],
        workers: Workers,
        memory: SharedMemory,
        tiling: Tiling | None = None,
    ) -> "Reading":
        squares = memory.allocate(Squares._make(side and blank((len(entries), 3, side, side)) for side in sides))
        sources, step = [entry.source for entry in entries], workers.images_per_call(len(entries))
        starts = range(0, len(entries), step)
        return Reading(
            squares, [workers.submit(_decode, sources[at : at + step], squares, at, tiling) for at in starts]
        )

    def wait(self) -> list[Decoded | Failure]:
        return [outcome for future in self.futures for outcome in future.result()]
