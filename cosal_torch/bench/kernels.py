"""Checking each kernel against its plain version, on the arguments that the pipeline really gives it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from cosal_torch import ops
from cosal_torch.module import CoSaliency

_ROUNDING = 1e-4
_IN_WHOLE_NUMBERS = ("assign_superpixels", "lloyd", "count_words", "label_pieces", "flip_specks")


class KernelCall(NamedTuple):
    name: str
    operator: Callable[..., Any]
    arguments: tuple[Any, ...]

    @staticmethod
    def of(operator: Any, arguments: Sequence[Any]) -> "KernelCall":
        return KernelCall(operator.overloadpacket.__name__, operator, tuple(arguments))

    @property
    def signature(self) -> tuple[Any, ...]:
        """What the same step of a pipeline has in common for any batch."""
        return self.name, *(tuple(one.shape[1:]) if torch.is_tensor(one) else one for one in self.arguments)

    @property
    def label(self) -> str:
        """The name, and the rest of the signature as `3x128x128 256`."""
        parts = ("x".join(map(str, part)) if isinstance(part, tuple) else str(part) for part in self.signature)
        return " ".join(dict.fromkeys(parts))

    @property
    def tolerance(self) -> float:
        return 0 if self.name in _IN_WHOLE_NUMBERS else _ROUNDING

    def run(self) -> Any:
        return self.operator(*self.arguments)

    def run_plain(self) -> Any:
        return ops.PLAIN_VERSIONS[self.name](*self.arguments)

    def difference(self) -> float:
        """From the plain version on the CPU, as a share of its output's magnitude; the worst of several outputs."""
        on_host = self._replace(arguments=tuple(one.cpu() if torch.is_tensor(one) else one for one in self.arguments))
        found, expected = (
            outputs if isinstance(outputs, tuple) else (outputs,) for outputs in (self.run(), on_host.run_plain())
        )
        gaps = [
            (a.cpu().double() - b.double()).abs().sum() / b.double().abs().sum().clamp(min=1)
            for a, b in zip(found, expected)
        ]
        return float(torch.stack(gaps).nan_to_num(torch.inf).max())


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[tuple[Any, ...], KernelCall] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "cosal":
            call = KernelCall.of(func, [one.clone() if torch.is_tensor(one) else one for one in args])
            self.calls[call.signature] = call
        return func(*args, **(kwargs or {}))


def kernel_calls(pairs: Tensor) -> Iterator[KernelCall]:
    """One call of each kernel for each shape that it meets in cutting out (B, 2, 3, H, W) pairs."""
    with _Recorder() as recorder:
        for method in "appearance", "paper":
            CoSaliency(method).to(pairs.device)(pairs).cutouts()
    yield from recorder.calls.values()
