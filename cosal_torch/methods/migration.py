"""Turning the tensors of a saved object of format 1 into what is learnt today."""

from collections.abc import Mapping
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.views import THUMBNAIL
from cosal_torch.functional.matching.groups import SupportWeights
from cosal_torch.functional.matching.palettes import colour_bins, palettes
from cosal_torch.functional.regions.description import LAB_UNIT
from cosal_torch.methods.appearance.method import Appearance, AppearanceKnowledge
from cosal_torch.methods.appearance.presence import Objects, match_objects, typical_match
from cosal_torch.methods.interface import Method
from cosal_torch.methods.running import Learnt
from cosal_torch.methods.semantic.knowledge import SemanticKnowledge, from_means
from cosal_torch.methods.support import SupportSet

_PIXEL_SPREAD = (8.0, 3.0, 3.0)  # how far, in Lab, a region's pixels typically lie from its mean


def _appearance(method: Appearance, stored: Mapping[str, Tensor], shares: Tensor) -> AppearanceKnowledge:
    """Objects are matched on other scales now, so what was derived from those is worked out again."""
    objects = Objects.of(stored["features"][0], stored["beliefs_final"][0, :, 0], method.weights.presence)
    padded = Objects(*(field[None] for field in objects))
    votes = F.normalize(shares * (1 - torch.eye(shares.shape[1])), p=1, dim=1)
    support = SupportWeights(torch.zeros(shares.shape[1], dtype=torch.int64), votes, shares, None)
    typical = typical_match(match_objects(objects, padded, support, method.weights.presence)[None], support)
    beliefs = torch.stack([stored["beliefs_0"], stored["beliefs_1"]], 2)
    return AppearanceKnowledge(padded.features, beliefs, padded.shares, padded.overlaps, typical)


def _semantic(stored: Mapping[str, Tensor]) -> SemanticKnowledge:
    beliefs, lab = stored["beliefs_2"][0], stored["features"][0, ..., :3].mT * LAB_UNIT
    offsets = torch.tensor(list(product((-1, 0, 1), repeat=3))).T * torch.tensor(_PIXEL_SPREAD)[:, None]
    colours = palettes(
        colour_bins(lab[..., None] + offsets[:, None]), 16 * beliefs.repeat_interleave(offsets.shape[1], 2)
    )
    areas = 1 / (beliefs[:, 0].square().sum(1) * beliefs.shape[2])  # the share of regions that it is spread over
    return from_means(stored["prototypes_final"][:, :, 0], stored["prototypes_2"][:, :, 1], colours[None], areas[None])


def from_format_1(method: Method, stored: Mapping[str, Tensor]) -> Learnt:
    """It has no thumbnails, so no image is known for a copy of an exemplar."""
    shares = stored["usable"]
    support_set = SupportSet(torch.zeros(*shares.shape, 3 * THUMBNAIL**2), shares, None)
    return Learnt(
        support_set, _appearance(method, stored, shares) if isinstance(method, Appearance) else _semantic(stored)
    )
