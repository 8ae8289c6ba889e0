"""Giving each CPU core work of its own. Small operators gain little from sharing theirs out among the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from cosal_torch.runtime.chunks import in_chunks
from cosal_torch.runtime.threads import torch_threads, use_cores


def cores_to_share(device: torch.device) -> int:
    """One wherever work must stay in the caller's thread: on a GPU, and under a tracer, which follows only that."""
    if device.type != "cpu" or torch.compiler.is_compiling():
        return 1
    is_followed = is_in_torch_dispatch_mode() or _get_current_function_mode_stack() or torch.jit.is_tracing()
    return 1 if is_followed else torch.get_num_threads()


def side_by_side[Outcome](calls: Sequence[Callable[[], Outcome]], device: torch.device) -> list[Outcome]:
    """Each call's outcome. They may run at once, without gradients or autocast, so put the longest first."""
    cores = cores_to_share(device)
    if (threads := min(cores, len(calls))) < 2:
        return [call() for call in calls]
    is_inference = torch.is_inference_mode_enabled()

    def run(call: Callable[[], Outcome]) -> Outcome:
        with torch.inference_mode(is_inference), torch.no_grad():
            return call()

    with torch_threads(cores), ThreadPoolExecutor(threads, "cosal", use_cores, (cores // threads,)) as pool:
        return list(pool.map(run, calls))


def in_shares(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], device: torch.device, cost: int
) -> list[Tensor]:
    """`in_chunks`, with a share of the inputs for each core."""
    shares = zip(*(tensor.chunk(cores_to_share(device)) for tensor in inputs))
    outputs = side_by_side([partial(in_chunks, function, share, device, cost) for share in shares], device)
    return outputs[0] if len(outputs) == 1 else [torch.cat(parts) for parts in zip(*outputs)]
