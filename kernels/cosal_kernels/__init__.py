"""Triton kernels and their launchers. `cosal_torch.ops` has each one's contract and plain torch version.

Image and batch sizes are run-time arguments that are not specialised on, so a new size compiles nothing.
"""

from cosal_kernels.affinities import chi_square_affinity, gaussian_likeness
from cosal_kernels.cut import relax_cut
from cosal_kernels.measures import region_statistics
from cosal_kernels.outlines import draw_masks
from cosal_kernels.peaks import promote_peaks
from cosal_kernels.pieces import flip_specks, label_pieces
from cosal_kernels.rims import blend_rims
from cosal_kernels.superpixels import assign_superpixels
from cosal_kernels.words import count_words, lloyd

__all__ = [
    "assign_superpixels",
    "blend_rims",
    "chi_square_affinity",
    "count_words",
    "draw_masks",
    "flip_specks",
    "gaussian_likeness",
    "label_pieces",
    "lloyd",
    "promote_peaks",
    "region_statistics",
    "relax_cut",
]
