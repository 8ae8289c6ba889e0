"""Where, and in what precision, the library computes."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def in_float32(function: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned]:
    """Run without gradients, autocast or another default dtype: exact sums and the FFT need float32."""

    @wraps(function)
    def wrapper(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Returned:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            if (default := torch.get_default_dtype()) == torch.float32:
                return function(*arguments, **options)
            torch.set_default_dtype(torch.float32)
            try:
                return function(*arguments, **options)
            finally:
                torch.set_default_dtype(default)

    return wrapper
