"""An estimate of each mask's IoU with the true one."""

import json
from pathlib import Path

import torch
from torch import Tensor

from cosal_torch.functional.masks.quality_cues import QualityCues, quality_cues
from cosal_torch.runtime.constants import vector

WEIGHTS_FILE = Path(__file__).with_name("confidence.json")
"""For each method, a weight for each sign and a bias. `fitting/confidence.py` writes it, with its scores."""

_FITTED = json.loads(WEIGHTS_FILE.read_bytes())


def mask_confidence(masks: Tensor, images: Tensor, maps: Tensor, presence: Tensor, method: str) -> Tensor:
    """(B,) in [0, 1], and zero for an empty mask. A method with no weights of its own has those of `appearance`."""
    fitted = _FITTED.get(method, _FITTED["appearance"])
    logits = (
        quality_cues(masks, images, maps, presence) @ vector(maps, *QualityCues(**fitted["weights"])) + fitted["bias"]
    )
    return logits.sigmoid() * masks.view(torch.uint8).amax((1, 2))
