"""Learning from the exemplars: seed the object, then let them revise their beliefs in rounds."""

from torch import Tensor

from cosal_torch.functional.matching.candidates import Whitening
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.methods.semantic.description import SemanticDescription
from cosal_torch.methods.semantic.growing import first_knowledge, grow, revised
from cosal_torch.methods.semantic.knowledge import SemanticKnowledge
from cosal_torch.methods.semantic.networks import Head
from cosal_torch.methods.semantic.ranking import best_beliefs, group_mix, rank_candidates

ROUNDS = 2


def learn_object(
    head: Head,
    exemplars: SemanticDescription,
    groups: Groups,
    support: SupportWeights,
    seeds: Tensor | None = None,
    merit: Tensor | None = None,
    rounds: int = ROUNDS,
) -> SemanticKnowledge:
    """From (E, P) `seeds` if they are given, or else from the prompts, or else from the best candidate."""
    whitening = Whitening.of(exemplars.sight.patches.features, group_mix(groups, support), groups.group)
    if seeds is None and exemplars.hints is not None:
        seeds = exemplars.hints.seeds()
    elif seeds is None:
        candidates, merits = rank_candidates(head, exemplars, whitening, groups, support)
        seeds, merit = best_beliefs(candidates, merits, groups.group), merits.amax(1)
    knowledge = first_knowledge(exemplars, seeds, merit, whitening, groups, support)
    for _ in range(rounds):
        knowledge = revised(knowledge, exemplars, grow(head, exemplars, knowledge, support), whitening, groups, support)
    return knowledge
