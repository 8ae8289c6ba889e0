"""Whether the thing found in an image is the group's object, and whether the group has one at all."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.groups import SupportWeights
from cosal_torch.methods.semantic.description import SemanticDescription, to_peak
from cosal_torch.methods.semantic.growing import Growth
from cosal_torch.methods.semantic.knowledge import SemanticKnowledge, match_cue, mean_features
from cosal_torch.methods.semantic.networks import Head


def presence_cues(
    images: SemanticDescription, growth: Growth, knowledge: SemanticKnowledge, support: SupportWeights
) -> Tensor:
    """(T, PRESENCE_CUES), each of the order of one."""
    logits, votes, testimony, sight = growth.guess.logits, growth.votes, knowledge.testimony, images.sight
    beliefs = to_peak(logits.sigmoid())
    weights = F.normalize(beliefs.square() + 1e-6, p=1, dim=1)
    mean, background = mean_features(beliefs, sight).unbind(1)
    own, theirs = F.normalize(mean, dim=1), F.normalize(testimony.objects[support.group], dim=2)
    cosines = (theirs * own[:, None]).sum(2)
    match = (cosines * votes).sum(1)

    direction, centre = (votes[:, None] @ testimony.directions[support.group])[:, 0], knowledge.mean[support.group]
    usual = (direction * ((votes[:, None] @ testimony.objects[support.group])[:, 0] - centre)).sum(1)
    near_parts = (growth.part_cosines + testimony.part_beliefs[support.group, None] / 2).amax(3) - 0.5
    part_matches = (weights[:, None] @ near_parts)[:, 0]
    has_vote = votes > votes.amax(1, keepdim=True) / 10
    salience = images.salience.sigmoid()
    cues = [
        match_cue(match),
        match_cue((cosines * has_vote).amax(1)),
        match_cue(F.cosine_similarity(own, (votes[:, None] @ theirs)[:, 0])),
        2 * ((direction * (mean - centre)).sum(1) / usual.clamp(min=1e-3)).clamp(-1, 2) - 1,
        5 * (part_matches * votes).sum(1) - 2,
        5 * (part_matches * has_vote).amax(1) - 2,
        logits.amax(1).clamp(-8, 12) / 4,
        (beliefs.mean(1) + 1e-3).log() / 2 + 1,
        # A bare texture has nothing that stands apart from the rest of it.
        4 * F.cosine_similarity(mean, background) - 2,
        5 * sight.patches.features.mean(1).norm(dim=1) - 3,
        5 * mean.norm(dim=1) - 4,
        images.salience.amax(1).clamp(-8, 12) / 4,
        2 * (to_peak(salience) * weights).sum(1) - 1,
        ((sight.patches.attention * weights).sum(1) * weights.shape[1] + 0.05).log(),
    ]
    return torch.stack(cues, 1).float()


def typical_cues(padded: Tensor, knowledge: SemanticKnowledge, support: SupportWeights) -> Tensor:
    """The exemplars' (G, K, PRESENCE_CUES) -> (G, PRESENCE_CUES), with strangers among them counting little."""
    return (F.normalize(support.shares * knowledge.trust, p=1, dim=1)[..., None] * padded).sum(1)


def presence_inputs(cues: Tensor, knowledge: SemanticKnowledge, support: SupportWeights) -> Tensor:
    fewest = 2 if support.prompted is None else 1  # a group of near-copies alone is judged as a pair
    typical, voters = knowledge.typical[support.group], support.shares.sum(1).clamp(min=fewest)[support.group]
    is_guided, is_prompted = (
        torch.full_like(voters, float(flag)) for flag in (knowledge.rival is None, support.prompted is not None)
    )
    return torch.cat([cues, typical, 2 * (cues - typical), torch.stack([3 / voters, is_guided, is_prompted], 1)], 1)


def judge_presence(head: Head, cues: Tensor, knowledge: SemanticKnowledge, support: SupportWeights) -> Tensor:
    return head.presence(presence_inputs(cues, knowledge, support)).sigmoid()
