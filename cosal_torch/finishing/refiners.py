"""Choosing and loading the model that redraws masks."""

import os
from functools import lru_cache

import torch

from cosal_torch.finishing.refining.refiner import Refiner
from cosal_torch.registry import REFINERS
from cosal_torch.runtime.checks import check_choice


@lru_cache(maxsize=2)
def load_refiner(name: str, device: torch.device) -> Refiner:
    with torch.inference_mode(False):
        return Refiner(name, device)


def choose_refiner(refine: str | None, refiner: str | os.PathLike[str] | None, device: torch.device) -> str | None:
    """The model's name or folder, if masks are to be refined. It is loaded now, so that a mistake shows at once."""
    if refine is None:
        if refiner is not None:
            raise ValueError('refiner names the model for refine="sam", which was not asked for')
        return None
    check_choice("refine", refine, REFINERS)
    name = REFINERS[refine] if refiner is None else os.fspath(refiner)
    load_refiner(name, device)
    return name
