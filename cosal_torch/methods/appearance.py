"""Co-saliency from colour and texture, with no weights."""

from typing import Any

import torch
from torch import Tensor

from cosal_torch.coefficients import APPEARANCE, Coefficients
from cosal_torch.functional.regions.description import Regions, describe_regions
from cosal_torch.functional.regions.slic import paint
from cosal_torch.methods.base import Findings, Knowledge, Method
from cosal_torch.methods.consensus import Consensus, Semantics, prior
from cosal_torch.result import Finish
from cosal_torch.runtime.constants import vector

_ABSENT_BRIGHTNESS = 0.1
_LEAST_COLOUR_RANGE = 0.2  # four steps of Lab
_LEAST_PEAK, _HIGHEST_MEAN = 1.0, -3.0  # in log odds
_CONTRAST = 2.5  # clears faint halos, which an adaptive threshold would keep around a small object


def _as_tensors(coefficients: Coefficients[tuple[float, ...]], like: Tensor) -> Coefficients[Tensor]:
    return Coefficients(*(vector(like, *values) for values in coefficients))


def _shows_something(regions: Regions) -> Tensor:
    """(B,): 1, or 0 where the regions' colours differ by no more than noise or a faint gradient."""
    colours = regions.features[..., :3]
    return ((colours.amax(1) - colours.amin(1)).amax(1) > _LEAST_COLOUR_RANGE).float()


def prior_logits(regions: Regions) -> Tensor:
    """(B, R): what `appearance` believes before it looks at the group."""
    unary, smooth = prior(regions, None, _as_tensors(APPEARANCE, regions.area))
    return smooth(unary)


def object_prior(images: Tensor) -> Tensor:
    """`prior_logits` as a single-image map. (B, 3, S, S) uint8 -> (B, S, S)."""
    labels, regions = describe_regions(images)
    return paint(prior_logits(regions).sigmoid() * _shows_something(regions)[:, None], labels)


class Appearance(Method):
    name = "appearance"
    finish = Finish(threshold=0.2, follows_edges=False)
    coefficients = APPEARANCE

    def __init__(self, *, size: int = 128, exemplars: int = 16) -> None:
        super().__init__(size, exemplars)

    def settings(self) -> dict[str, Any]:
        """The arguments that make this method again."""
        return {"size": self.size, "exemplars": self.exemplars}

    def describe(self, images: Tensor) -> tuple[Tensor, Regions, Semantics | None]:
        """(B, 3, S, S) uint8 -> superpixel labels, and what is seen in them."""
        return *describe_regions(images), None

    def refine(self, maps: Tensor, images: Tensor) -> Tensor:
        """(B, s, s) maps that are constant on superpixels -> (B, S, S)."""
        return maps

    def learn(self, exemplars: Tensor) -> tuple[Findings, Knowledge]:
        return self._judge(exemplars, None)

    def find(self, images: Tensor, knowledge: Knowledge) -> Findings:
        return self._judge(images, knowledge)[0]

    def _judge(self, groups: Tensor, known: Knowledge | None) -> tuple[Findings, Knowledge]:
        images, shape = groups.flatten(0, 1), groups.shape[:2]
        coefficients = _as_tensors(self.coefficients, groups)
        labels, regions, semantics = self.describe(images)
        usable = _shows_something(regions).view(shape)
        consensus = Consensus(regions, semantics, usable, known)
        logits = consensus.object_logits(coefficients)
        present, knowledge = consensus.presence_logits(logits, coefficients), consensus.knowledge

        shared = usable * (knowledge["usable"].sum(1, keepdim=True) > 1)  # without a partner, nothing is shared
        brightness = shared * (_ABSENT_BRIGHTNESS + (1 - _ABSENT_BRIGHTNESS) * (4 * present).clamp(0, 1))
        # Whether the object is there is for presence to say, so a faint one is lifted, but never its background.
        lift = torch.minimum(_LEAST_PEAK - logits.amax(2), _HIGHEST_MEAN - (logits * consensus.area).sum(2))
        logits = logits + lift.relu()[..., None]
        maps = self.refine(paint(logits.sigmoid().flatten(0, 1), labels), images)
        maps = maps.logit_(1e-4).mul_(_CONTRAST).sigmoid_().unflatten(0, shape)
        return Findings(maps * brightness[..., None, None], present.sigmoid() * shared), knowledge
