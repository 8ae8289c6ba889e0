"""Find the object that a group of images shares."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cosal_torch import data, functional, jobs, metrics, reference, transforms
    from cosal_torch.api import cosaliency, saliency
    from cosal_torch.batch_result import BatchResult
    from cosal_torch.common_object import Classes, CommonObject, discover, fit
    from cosal_torch.module import CoSaliency
    from cosal_torch.prompt import Prompt
    from cosal_torch.result import Result

__version__ = "0.3.0.dev0"
__all__ = [
    "BatchResult",
    "Classes",
    "CoSaliency",
    "CommonObject",
    "Prompt",
    "Result",
    "cosaliency",
    "data",
    "discover",
    "fit",
    "functional",
    "jobs",
    "metrics",
    "reference",
    "saliency",
    "transforms",
]

_HOMES = {
    "cosaliency": "api",
    "saliency": "api",
    "Classes": "common_object",
    "CommonObject": "common_object",
    "discover": "common_object",
    "fit": "common_object",
    "CoSaliency": "module",
    "Prompt": "prompt",
    "BatchResult": "batch_result",
    "Result": "result",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `cosal --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
