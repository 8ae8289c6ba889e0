"""The method itself, put together from its prior, consensus and presence."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.evidence import Sides, belief_weights
from cosal_torch.functional.matching.groups import BOXED, Groups, SupportWeights
from cosal_torch.functional.regions.description import Regions, describe_regions
from cosal_torch.functional.regions.slic import SUPERPIXELS, paint, region_means
from cosal_torch.methods.appearance import fitted
from cosal_torch.methods.appearance.consensus import Consensus
from cosal_torch.methods.appearance.presence import Objects, judge_presence, match_objects, typical_match
from cosal_torch.methods.appearance.prior import Prior, find_prior, with_marks
from cosal_torch.methods.gating import dim_strangers, lift_faint_objects
from cosal_torch.methods.interface import Findings, MapStyle, Method

_CONTRAST = 2.5  # clears faint halos, which an adaptive threshold would keep around a small object
_PROMPTED_CONTRAST = 5.0  # with a prompt, what stays doubtful is more often a rival than the rest of the object
_SUREST = 16.0  # log odds; beyond this a map would round to exactly zero, which is kept for frames


class AppearanceDescription(NamedTuple):
    labels: Tensor
    """(T, S, S) superpixels."""
    regions: Regions
    prior: Prior


class AppearanceKnowledge(NamedTuple):
    features: Tensor
    """(G, K, R, D): the look of each exemplar's regions."""
    beliefs: Tensor
    """(G, K, rounds, 2, R): its object and background before each round."""
    objects: Tensor
    """(G, K, R): its object in the end."""
    overlaps: Tensor
    """(G, K): how common that object's looks are in itself."""
    typical_match: Tensor
    """(G,): how well the exemplars' objects match each other."""


def _raise_contrast(logits: Tensor, support: SupportWeights) -> Tensor:
    contrast = _CONTRAST if support.prompted is None else _PROMPTED_CONTRAST
    return (logits * contrast).clamp(-_SUREST, _SUREST).sigmoid()


def _of_prompted(support: SupportWeights) -> SupportWeights:
    """Given prompts, only they vote: by colour alone, the other exemplars would drift to whatever is salient."""
    if support.prompted is None:
        return support
    return support._replace(votes=(support.prompted / support.prompted.sum(1, keepdim=True))[support.group])


def _of_members(support: SupportWeights) -> SupportWeights:
    """A counter-example has no object whose colours could be compared, so it has no say."""
    if support.counter_examples is None:
        return support
    votes = F.normalize(support.votes * ~support.counter_examples[support.group], p=1, dim=1)
    return support._replace(votes=votes, shares=support.shares * ~support.counter_examples)


class Appearance(Method[AppearanceDescription, AppearanceKnowledge]):
    name = "appearance"
    has_small_operators = True
    style = MapStyle.REGIONS
    knowledge_type = AppearanceKnowledge
    confines_to_boxes = True

    def __init__(self, *, size: int = 128, exemplars: int = 16) -> None:
        super().__init__(size, exemplars)
        self.weights = fitted.WEIGHTS

    def describe(self, images: Tensor, marks: Tensor | None) -> AppearanceDescription:
        labels, regions = describe_regions(images)
        prior = find_prior(regions, self.weights.prior)
        if marks is not None:
            prior = with_marks(prior, region_means(marks[:, :BOXED], labels, SUPERPIXELS), regions, self.weights.marks)
        return AppearanceDescription(labels, regions, prior)

    def learn(
        self, exemplars: AppearanceDescription, groups: Groups, support: SupportWeights
    ) -> tuple[AppearanceKnowledge, Findings]:
        features, support = groups.padded(exemplars.regions.features), _of_members(support)
        logits, beliefs = self.consensus(exemplars, features, support).among_exemplars(groups)
        objects = self.objects(exemplars, logits)
        theirs = Objects(*map(groups.padded, objects))
        match = match_objects(objects, theirs, support, self.weights.presence)
        typical = typical_match(groups.padded(match), support)
        knowledge = AppearanceKnowledge(features, beliefs, theirs.shares, theirs.overlaps, typical)
        return knowledge, self._findings(exemplars, logits, match, knowledge, support)

    def find(self, images: AppearanceDescription, knowledge: AppearanceKnowledge, support: SupportWeights) -> Findings:
        support = _of_members(support)
        logits = self.consensus(images, knowledge.features, support).against(knowledge.beliefs)
        theirs = Objects(knowledge.features, knowledge.objects, knowledge.overlaps)
        match = match_objects(self.objects(images, logits), theirs, support, self.weights.presence)
        return self._findings(images, logits, match, knowledge, support)

    def consensus(self, images: AppearanceDescription, exemplar_features: Tensor, support: SupportWeights) -> Consensus:
        weights = self.weights.consensus if support.prompted is None else self.weights.prompted_consensus
        regions = images.regions
        return Consensus(
            regions.features, regions.area, images.prior, exemplar_features, _of_prompted(support), weights
        )

    def objects(self, images: AppearanceDescription, logits: Tensor) -> Objects:
        shares = Sides.of(belief_weights(logits, images.regions.area)).object
        return Objects.of(images.regions.features, shares, self.weights.presence)

    def _findings(
        self,
        images: AppearanceDescription,
        logits: Tensor,
        match: Tensor,
        knowledge: AppearanceKnowledge,
        support: SupportWeights,
    ) -> Findings:
        presence = judge_presence(match, knowledge.typical_match[support.group], self.weights.presence)
        values = _raise_contrast(lift_faint_objects(logits, images.regions.area), support)
        return Findings(paint(dim_strangers(values, presence), images.labels), presence)


def object_prior(images: Tensor) -> Tensor:
    """What `appearance` believes before it looks at the group. (B, 3, S, S) uint8 -> (B, S, S)."""
    labels, regions = describe_regions(images)
    prior = find_prior(regions, fitted.WEIGHTS.prior)
    return paint(prior.smooth(prior.scores).sigmoid(), labels)
