"""What `semantic` sees in each image alone."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import rgb_to_lab
from cosal_torch.functional.image.filters import gaussian_blur
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.matching.groups import INSIDE, OUTSIDE
from cosal_torch.functional.matching.palettes import colour_bins
from cosal_torch.functional.matching.patches import Patches, describe_patches, semantic_cues
from cosal_torch.methods.semantic.networks import FINENESS

_CLICK_REACH = 1.4  # patches
_FAINTEST = 0.05


class Sight(NamedTuple):
    """All that needs no fitted numbers."""

    patches: Patches
    cues: Tensor
    """(T, P, SEMANTIC_CUES)."""
    lab: Tensor
    """(T, 3, s, s), at the size of the sharpened map."""
    bins: Tensor
    """(T, s * s)."""

    @staticmethod
    def of(images: Tensor, features: Tensor, attention: Tensor) -> "Sight":
        """From (T, 3, S, S) uint8 images, (T, D, g, g) features and (T, g, g) attention."""
        patches = describe_patches(features, attention)
        lab = rgb_to_lab(resize_images(images, FINENESS * patches.side))
        return Sight(patches, semantic_cues(patches), lab, colour_bins(lab))


def to_peak(beliefs: Tensor) -> Tensor:
    """Scale each image's (T, P) beliefs so that the strongest is one, unless all are next to nothing."""
    return beliefs / beliefs.amax(1, keepdim=True).clamp(min=_FAINTEST)


class Hints(NamedTuple):
    """Prompts at the size of the patches. Each field is (T, P), and zero for an image without one."""

    inside: Tensor
    outside: Tensor
    near_inside: Tensor
    near_negative: Tensor
    boxed: Tensor
    """1 within a box and -1 beyond it."""

    @staticmethod
    def of(marks: Tensor, side: int) -> "Hints":
        shares = F.adaptive_avg_pool2d(marks, side)
        inside, outside = shares[:, INSIDE].flatten(1), shares[:, OUTSIDE].flatten(1)
        near = F.normalize(gaussian_blur(shares, _CLICK_REACH).flatten(2), p=torch.inf, dim=2)
        # A box or a mask rules out a whole side of the image, or else nothing; a click rules out only a spot.
        ruled_out = marks[:, OUTSIDE]
        is_bounded = (ruled_out.mean(1).amax(1).maximum(ruled_out.mean(2).amax(1)) > 0.5)[:, None]
        is_boxed = is_bounded & ((inside + outside).amin(1, keepdim=True) < 0.5)
        return Hints(
            inside=F.normalize(inside, p=torch.inf, dim=1),
            outside=torch.where(is_bounded, outside, F.normalize(outside, p=torch.inf, dim=1)),
            near_inside=near[:, INSIDE],
            near_negative=near[:, OUTSIDE] * ~is_bounded,
            boxed=(1 - 2 * outside) * is_boxed,
        )

    def seeds(self) -> Tensor:
        """What is marked as object, or else all that is not ruled out."""
        return torch.where(self.inside.any(1, keepdim=True), self.inside, 1 - self.outside)

    def obeyed(self, beliefs: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(beliefs, self.inside), 1 - self.outside)


class SemanticDescription(NamedTuple):
    sight: Sight
    salience: Tensor
    """(T, P) log odds that a patch is on the image's main object."""
    hints: Hints | None
    is_default: bool
    """Whether the features are the default backbone's."""
