"""Growing the object: finding it in an image from what the exemplars believe, and revising what they believe."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.matching.candidates import Whitening
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.functional.matching.meanings import Testimony, semantic_evidence
from cosal_torch.functional.matching.palettes import palette_odds, palettes
from cosal_torch.functional.matching.patches import prototypes
from cosal_torch.methods.semantic.description import Hints, SemanticDescription, Sight, to_peak
from cosal_torch.methods.semantic.knowledge import Rival, SemanticKnowledge, sides_of, testify
from cosal_torch.methods.semantic.networks import HINT_CUES, PRESENCE_CUES, Grower, Guess, Head
from cosal_torch.methods.semantic.ranking import group_mix

_PROMPTED_VOTES = 3.0
_SCENE_SHARPNESS = 10.0
_LEAST_TRUST = 0.02
_LAB_UNIT = 22.0
_EDGE_REACHES = (2.5, 7.0)  # pixels of the sharpened map


class Growth(NamedTuple):
    guess: Guess
    votes: Tensor
    """(T, K): the support's, weighed by trust."""
    part_cosines: Tensor
    """(T, P, K, PARTS)."""


def _rows(testimony: Testimony, group: Tensor) -> Testimony:
    return Testimony(*(field[group] for field in testimony))


def _juries(sight: Sight, knowledge: SemanticKnowledge, support: SupportWeights) -> Tensor:
    """(T, 2, K): all the exemplars that are trusted; and only the prompted ones, or else those of the likest scenes."""
    trusted = support.votes * knowledge.trust[support.group]
    if support.prompted is not None:
        prompted = support.prompted[support.group].float()
        both = trusted * (1 + (_PROMPTED_VOTES - 1) * prompted), prompted
    else:
        scene = F.normalize(sight.patches.features.mean(1), dim=1)
        both = trusted, trusted * (_SCENE_SHARPNESS * (knowledge.scenes[support.group] * scene[:, None]).sum(2)).exp()
    return F.normalize(torch.stack(both, 1), p=1, dim=2, eps=1e-20)


def _recurrence_cues(part_cosines: Tensor, sight: Sight, votes: Tensor) -> Tensor:
    """Whether something like each patch is in the other images at all, whatever they believe."""
    best = part_cosines.amax(3)
    mean = best @ votes[..., None]
    spread = ((best - mean).square() @ votes[..., None] + 1e-6).sqrt()
    at_home = (sight.patches.features @ sight.patches.parts.mT).amax(2, keepdim=True)
    return torch.cat([5 * mean - 2, 5 * (mean - at_home) + 1.5, 10 * spread - 1], 2)


def _hint_cues(images: SemanticDescription, knowledge: SemanticKnowledge, support: SupportWeights) -> Tensor:
    features = images.sight.patches.features
    like_rejected = 3 * features @ knowledge.rejected[support.group, :, None]
    is_prompted = torch.full_like(like_rejected, float(support.prompted is not None))
    if images.hints is None:
        return F.pad(torch.cat([like_rejected, is_prompted], 2), (0, HINT_CUES - 2))
    hints = images.hints
    has_inside = hints.inside.amax(1, keepdim=True).expand_as(hints.inside)
    own = torch.stack([2 * hints.near_inside, has_inside, 2 * hints.near_negative, hints.boxed], 2)
    return torch.cat([like_rejected, is_prompted, own], 2)


def grower_for(head: Head, knowledge: SemanticKnowledge) -> Grower:
    return head.guided if knowledge.rival is None else head.free


def grow(head: Head, images: SemanticDescription, knowledge: SemanticKnowledge, support: SupportWeights) -> Growth:
    sight, group, grower = images.sight, support.group, grower_for(head, knowledge)
    patches, juries, parts = sight.patches, _juries(sight, knowledge, support), knowledge.parts[support.group]
    part_cosines = (patches.features @ parts.flatten(1, 2).mT).unflatten(2, parts.shape[1:3])

    def evidence(testimony: Testimony, votes: Tensor) -> Tensor:
        return semantic_evidence(
            patches, sight.bins, part_cosines, knowledge.mean[group], _rows(testimony, group), votes
        )

    cues = [sight.cues, grower.traits(patches.features, images.is_default), evidence(knowledge.testimony, juries)]
    cues.append(_recurrence_cues(part_cosines, sight, support.votes))
    if knowledge.rival is None:
        cues.append(_hint_cues(images, knowledge, support))
    else:
        merit = knowledge.rival.seed_merit[group, None].expand_as(images.salience)
        own = images.salience.clamp(-8, 8) / 3, 2 * to_peak(images.salience.sigmoid()) - 1, merit
        cues += [evidence(knowledge.rival.testimony, support.votes[:, None]), torch.stack(own, 2)]
    return Growth(grower.marker(torch.cat(cues, 2), patches), juries[:, 0], part_cosines)


def first_knowledge(
    exemplars: SemanticDescription,
    seeds: Tensor,
    merit: Tensor | None,
    whitening: Whitening,
    groups: Groups,
    support: SupportWeights,
) -> SemanticKnowledge:
    """From (E, P) `seeds`. With the ranker's (G,) `merit` for them, they may yet lose to what is salient."""
    sight, patches = exemplars.sight, exemplars.sight.patches
    rival = None if merit is None else Rival(testify(exemplars.salience.sigmoid(), sight, whitening, groups), merit)
    return SemanticKnowledge(
        mean=whitening.mean,
        scenes=groups.padded(F.normalize(patches.features.mean(1), dim=1)),
        parts=groups.padded(patches.parts),
        testimony=testify(seeds, sight, whitening, groups),
        trust=torch.ones_like(support.shares) if support.prompted is None else support.prompted.float(),
        rejected=_rejected(exemplars.hints, sight, group_mix(groups, support)),
        typical=seeds.new_zeros(len(groups.lengths), PRESENCE_CUES),
        rival=rival,
    )


def _rejected(hints: Hints | None, sight: Sight, mix: Tensor) -> Tensor:
    features = sight.patches.features
    if hints is None:
        return features.new_zeros(len(mix), features.shape[2])
    clicked = hints.outside * hints.near_negative.amax(1, keepdim=True)
    return prototypes(mix, (clicked[:, None] @ features)[:, 0])


def revised(
    knowledge: SemanticKnowledge,
    exemplars: SemanticDescription,
    growth: Growth,
    whitening: Whitening,
    groups: Groups,
    support: SupportWeights,
) -> SemanticKnowledge:
    """An exemplar is trusted less if it found its object only faintly, or one unlike the others'."""
    beliefs = growth.guess.logits.sigmoid()
    beliefs = beliefs if exemplars.hints is None else exemplars.hints.obeyed(beliefs)
    testimony = testify(beliefs, exemplars.sight, whitening, groups)
    objects = F.normalize(testimony.objects, dim=2)
    agreement = ((objects @ objects.mT) * groups.padded(growth.votes)).sum(2).relu()
    trust = groups.padded(beliefs.amax(1)) * F.normalize(agreement * (support.shares > 0), p=torch.inf, dim=1).square()
    trust = trust if support.prompted is None else trust.masked_fill(support.prompted, 1)
    return knowledge._replace(testimony=testimony, trust=trust.clamp(min=_LEAST_TRUST))


def _edge_cues(logits: Tensor, sight: Sight, group_palettes: Tensor) -> Tensor:
    """(T, EDGE_CUES, s, s): whether each pixel's colour is the object's, near it, in its image and in the group."""
    lab, belief, size = sight.lab / _LAB_UNIT, logits.sigmoid(), (logits.shape[2], logits.shape[3])
    moments = torch.cat([belief * lab, belief, (1 - belief) * lab, 1 - belief], 1)
    cues = [2 * (logits / 3).tanh(), 2 * (lab - gaussian_blur(lab, 2.0))]
    for reach in _EDGE_REACHES:
        nearby = resize(gaussian_blur(moments, reach, (size[0] // 2, size[1] // 2)).float(), size).unflatten(1, (2, 4))
        front, back = (nearby[:, :, :3] / (nearby[:, :, 3:] + 1e-4)).unbind(1)
        to_front, to_back, apart = (
            (gap.square().sum(1, keepdim=True) + 0.02).log() / 2 for gap in (lab - front, lab - back, front - back)
        )
        cues += [to_back - to_front, apart]
    for sides in palettes(sight.bins, sides_of(belief.flatten(1))), group_palettes:
        cues.append(palette_odds(sight.bins, sides).view_as(logits) / 2)
    return torch.cat(cues, 1)


def sharpen(
    head: Head, images: SemanticDescription, growth: Growth, knowledge: SemanticKnowledge, support: SupportWeights
) -> Tensor:
    """-> (T, s, s) log odds."""
    sight, guess = images.sight, growth.guess
    logits = resize(guess.logits.unflatten(1, (1, sight.patches.side, -1)), (sight.lab.shape[2], sight.lab.shape[3]))
    group_palettes = (knowledge.testimony.palettes[support.group] * growth.votes[..., None, None]).sum(1)
    cues = _edge_cues(logits.detach(), sight, group_palettes)
    sharpener = grower_for(head, knowledge).sharpener
    return logits[:, 0] + sharpener(cues, guess.state, sight.patches.features, images.is_default)
