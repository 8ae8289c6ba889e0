"""The job that is timed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from cosal_torch.finishing.refiners import choose_refiner
from cosal_torch.jobs.analyses import FindObject
from cosal_torch.jobs.commands import mask_request, method_from
from cosal_torch.methods import shared_method
from cosal_torch.methods.interface import Method
from cosal_torch.outputs.ownership import Request
from cosal_torch.registry import DEFAULT_METHOD


@dataclass(frozen=True)
class JobSettings:
    """As for `jobs.run`."""

    device: torch.device
    method: str = DEFAULT_METHOD
    parameters: dict[str, Any] = field(default_factory=dict)
    refine: str | None = None
    refiner: str | None = None
    save: Sequence[str] = ("maps",)
    export: Sequence[str] = ()

    def finder(self) -> Method:
        return method_from(self.method, self.parameters, shared_method, self.device)

    def analysis(self) -> FindObject:
        return FindObject({}, self.finder(), choose_refiner(self.refine, self.refiner, self.device))

    def request(self) -> Request:
        return mask_request(("run",), self.save, self.export)
