"""The same maths in NumPy and float64, one (H, W, C) image at a time, written for reading and for checking against.

It shares no code with the torch stages, only the fitted weights and their names.
"""

from cosal_torch.reference import (
    appearance,
    codebook,
    crops,
    csi,
    cut,
    groups,
    image,
    paper,
    regions,
    single_image,
    views,
)
from cosal_torch.reference.interface import cosaliency, saliency

__all__ = [
    "appearance",
    "codebook",
    "cosaliency",
    "crops",
    "csi",
    "cut",
    "groups",
    "image",
    "paper",
    "regions",
    "saliency",
    "single_image",
    "views",
]
