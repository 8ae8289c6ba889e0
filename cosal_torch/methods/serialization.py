"""What was learnt of one group, as the named tensors that are saved."""

from collections.abc import Mapping
from functools import cache
from typing import Any, get_args, get_type_hints

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path

from cosal_torch.methods.interface import Method
from cosal_torch.methods.running import Learnt
from cosal_torch.methods.support import SupportSet

_JOINT = "__"  # a buffer's name may hold no dot
_fields_of = cache(get_type_hints)


def to_tensors(learnt: Learnt) -> dict[str, Tensor]:
    named = {}
    for prefix, part in ("roll", learnt.support_set), ("object", learnt.knowledge):
        for path, tensor in tree_flatten_with_path(part)[0]:
            if tensor is not None:
                named[prefix + keystr(path).replace(".", _JOINT)] = tensor
    return named


def _rebuilt(prefix: str, kind: Any, tensors: Mapping[str, Tensor]) -> Any:
    if type(None) in get_args(kind):
        return (
            _rebuilt(prefix, get_args(kind)[0], tensors) if any(name.startswith(prefix) for name in tensors) else None
        )
    if kind is Tensor:
        return tensors[prefix]
    return kind(*(_rebuilt(f"{prefix}{_JOINT}{name}", field, tensors) for name, field in _fields_of(kind).items()))


def from_tensors(method: Method, tensors: Mapping[str, Tensor]) -> Learnt:
    return Learnt(_rebuilt("roll", SupportSet, tensors), _rebuilt("object", method.knowledge_type, tensors))


def check_tensors(method: Method, tensors: Mapping[str, Tensor]) -> None:
    """Raise an error unless they are all there, finite, and of one group."""
    try:
        from_tensors(method, tensors)
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from None
    for name, tensor in tensors.items():
        if tensor.shape[:1] != (1,) or not torch.isfinite(tensor).all():
            raise ValueError(f"its {name} is not as it was saved")
