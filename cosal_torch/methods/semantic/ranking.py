"""Starting from the group: listing what it might share, and ranking that."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.candidates import CANDIDATES, Candidates, Whitening, list_candidates
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.functional.matching.patches import PARTS, Patches, cluster
from cosal_torch.methods.semantic.description import SemanticDescription
from cosal_torch.methods.semantic.networks import Head

_TEMPERATURE = 0.3  # in log odds: candidates that rank this close share the choice


def group_mix(groups: Groups, support: SupportWeights) -> Tensor:
    """(G, E) weights that average over each group's exemplars, with a burst counting as one photo."""
    is_member = groups.group == torch.arange(len(groups.lengths), device=groups.group.device)[:, None]
    return F.normalize(is_member * (support.shares[groups.group, groups.places()] + 1e-6), p=1, dim=1)


def find_candidates(patches: Patches, whitening: Whitening, groups: Groups, support: SupportWeights) -> Candidates:
    """They start as clusters of the exemplars' parts."""
    parts = groups.padded(patches.parts).flatten(1, 2)
    places = torch.arange(CANDIDATES, device=parts.device) * (groups.counts[:, None] * PARTS - 1) // (CANDIDATES - 1)
    weights = support.shares.repeat_interleave(PARTS, 1)[..., None]
    starts, _ = cluster(parts, parts.take_along_dim(places[..., None], 1), weights)
    return list_candidates(patches, starts, whitening, group_mix(groups, support), groups.group)


def ranking_cues(candidates: Candidates, groups: Groups, support: SupportWeights) -> Tensor:
    """(G, C, cues): each cue's mean, spread and least over the group, and the same against the other candidates."""
    cues, shares = groups.padded(candidates.cues).float(), F.normalize(support.shares, p=1, dim=1)[..., None, None]
    mean = (cues * shares).sum(1)
    spread = (((cues - mean[:, None]).square() * shares).sum(1) + 1e-6).sqrt()
    summary = torch.cat([mean, spread, cues.amin(1)], 2)
    relative = (summary - summary.mean(1, keepdim=True)) / (summary.std(1, keepdim=True) + 0.01)
    smallness = 3 / support.shares.sum(1).clamp(min=1)
    return torch.cat([summary, relative, smallness[:, None, None].expand(-1, CANDIDATES, 1)], 2)


def rank_candidates(
    head: Head, exemplars: SemanticDescription, whitening: Whitening, groups: Groups, support: SupportWeights
) -> tuple[Candidates, Tensor]:
    """-> the candidates, and their (G, C) log odds of being the common object."""
    candidates = find_candidates(exemplars.sight.patches, whitening, groups, support)
    return candidates, head.ranker(
        ranking_cues(candidates, groups, support), candidates.prototypes, exemplars.is_default
    )


def best_beliefs(candidates: Candidates, merits: Tensor, group: Tensor) -> Tensor:
    """(G, C) log odds -> the exemplars' (E, P) beliefs in the best candidate, or in a blend of those that tie."""
    return (candidates.beliefs @ (merits / _TEMPERATURE).softmax(1)[group, :, None])[..., 0].float()
