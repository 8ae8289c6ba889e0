"""Fitting `semantic`'s presence. It learns from how the other networks behave on classes that they have not seen."""

import torch
import torch.nn.functional as F

from benchmarks.quality.folds import class_of
from benchmarks.quality.scoring import CPU
from cosal_torch.methods.semantic.growing import grow
from cosal_torch.methods.semantic.learning import ROUNDS
from cosal_torch.methods.semantic.presence import presence_cues, presence_inputs, typical_cues
from cosal_torch.runtime.precision import network_precision
from fitting.descent import descend
from fitting.semantic.episodes import draw_source, draw_strangers, draw_views
from fitting.semantic.rehearsal import Rehearsal, means_only, truths_of

PRESENCE_SETS = {"imagepair": 1, "icoseg": 1, "msrc": 1.5, "pascal": 2, "coco": 1.5, "davis": 0.4, "coco-single": 0.3}
UNRELATED_SHARE, TEXTURE_SHARE = 0.2, 0.07
MEMBER_WEIGHT = 1.5  # losing a member costs this many strangers let through
NOISE = 0.1


class MixedGroups(Rehearsal):
    def draw_mixed_group(self):
        """-> members and strangers. Unrelated photos and bare textures are all strangers."""
        generator, chance = self.generator, self.generator.random()
        source = draw_source(self.sources, PRESENCE_SETS, generator)
        if chance < UNRELATED_SHARE:
            count = generator.choice([2, 2, 3, 4, 6, 8, 12])
            drawn = (draw_source(self.sources, PRESENCE_SETS, generator) for _ in range(count))
            distinct = {class_of(one.name): one for one in drawn}.values()
            return [], [draw_views(one, 1, 1, generator, 0)[0] for one in distinct]
        if chance < UNRELATED_SHARE + TEXTURE_SHARE:
            kinds = [one.textures for one in self.sources if len(one.textures) > 1]
            textures = generator.choice(kinds) if generator.random() < 0.5 else [one[0] for one in kinds]
            return [], generator.sample(textures, min(len(textures), generator.randint(2, 6)))
        members = draw_views(source, 2, 12, generator, 0)
        count = (
            round(len(members) * generator.choice([0, 0.15, 0.3, 0.6])) if len(members) > 2 else generator.randint(0, 1)
        )
        return members, draw_strangers(self.sources, source, count, generator)

    @torch.no_grad()
    @network_precision(CPU)
    def example(self):
        """-> the inputs of the presence network for a group, and their labels."""
        members, strangers = self.draw_mixed_group()
        views, chance = members + strangers, self.generator.random()
        padded, kind, prompted, seeds = len(views), None, 0, None
        if len(members) > 2 and chance < 0.2:
            padded, kind, prompted = self.draw_prompting(len(members))
            padded = len(views) if padded == len(members) else padded
        elif len(members) > 2 and chance < 0.5:  # a fitted object, with the rest found later
            padded = self.generator.randint(2, len(members) - 1)
            seeds = truths_of(views[:padded], coarse=True) if chance < 0.35 else None
        images, knowledge, support = self.learn_from_first(views, padded, ROUNDS, kind, prompted, True, seeds)
        is_means_only = seeds is not None and chance < 0.27
        knowledge = means_only(knowledge) if is_means_only else knowledge
        cues = presence_cues(images, grow(self.head, images, knowledge, support), knowledge, support)
        typical = knowledge.typical if is_means_only else typical_cues(cues[None, :padded], knowledge, support)
        inputs = presence_inputs(cues, knowledge._replace(typical=typical), support)
        return inputs[prompted:].float(), (torch.arange(len(views)) < len(members)).float()[prompted:]


def presence_examples(head, sources, count):
    """-> the inputs and labels of the images of `count` groups."""
    groups = MixedGroups(head, sources)
    return [torch.cat(field) for field in zip(*(groups.example() for _ in range(count)))]


def fit_presence(network, examples, steps):
    inputs, labels = map(torch.cat, zip(*examples))

    def loss():
        drawn = torch.randint(len(labels), (256,))
        logits = network(inputs[drawn] + NOISE * torch.randn(256, inputs.shape[1]))
        return F.binary_cross_entropy_with_logits(logits, labels[drawn], pos_weight=torch.tensor(MEMBER_WEIGHT))

    descend(network, loss, steps, 5e-3, decay=0.2)
