"""The same maths in NumPy and float64, one (H, W, C) image at a time, written for reading and for checking against.

It shares no code with the torch stages, only the tuned coefficients.
"""

from cosal_torch.reference import appearance, codebook, crops, csi, cut, image, paper, regions, single_image
from cosal_torch.reference.interface import cosaliency, saliency

__all__ = [
    "appearance",
    "codebook",
    "cosaliency",
    "crops",
    "csi",
    "cut",
    "image",
    "paper",
    "regions",
    "saliency",
    "single_image",
]
