"""Telling near-copies of one photo, as in a burst, from different photos of one object."""

import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import gaussian_blur
from cosal_torch.runtime.precision import exact_products

_LAYOUT_BLUR = 2.0  # thumbnail pixels; anything coarser, such as sky over ground, is common to unrelated photos
_DISTINCT, _SAME = 0.62, 0.78  # correlations


def layout_signatures(thumbnails: Tensor) -> Tensor:
    """(B, 3, h, w) levels -> (B, 3 * h * w) unit vectors of where things are, whatever the exposure."""
    return F.normalize((thumbnails - gaussian_blur(thumbnails, _LAYOUT_BLUR)).flatten(1), dim=1, eps=1.0)


@exact_products
def sameness(rows: Tensor, columns: Tensor) -> Tensor:
    """(B, M, D) and (B, N, D) signatures -> (B, M, N): 1 for near-copies, 0 for different photos."""
    return ((rows @ columns.mT - _DISTINCT) / (_SAME - _DISTINCT)).clamp(0, 1)


def vote_shares(signatures: Tensor, can_vote: Tensor) -> Tensor:
    """(G, K, D) and (G, K) bool -> (G, K): one vote for each photo, split among its near-copies."""
    copies = (sameness(signatures, signatures) * can_vote[:, None]).sum(2)
    return can_vote / copies.clamp(min=1)
