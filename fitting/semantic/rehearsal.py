"""Running `semantic`'s steps on prepared views, as the fits of its networks need to."""

import random

import torch
import torch.nn.functional as F

from benchmarks.quality.labelled import PROMPT_KINDS
from cosal_torch.functional.matching.groups import OUTSIDE
from cosal_torch.methods.semantic.description import Hints, SemanticDescription
from cosal_torch.methods.semantic.knowledge import from_means
from cosal_torch.methods.semantic.learning import learn_object
from cosal_torch.methods.semantic.networks import FINENESS
from fitting.common import one_group
from fitting.semantic.episodes import join

OTHER_BACKBONE_SHARE = 0.15  # of the steps, the traits are withheld, as they are for any other backbone


def truths_of(views, coarse=False):
    truths = torch.stack([view.truth for view in views]).float()
    return (F.avg_pool2d(truths, FINENESS) if coarse else truths).flatten(1)


def with_negative(marks, view, salience, generator):
    """Add a click on something salient that is not the object."""
    wrong = salience.sigmoid() * (truths_of([view], coarse=True)[0] == 0)
    y, x = divmod(generator.choices(range(len(wrong)), (wrong**2 + 1e-6).tolist())[0], len(view.truth) // FINENESS)
    marks[OUTSIDE, FINENESS * y + 1 : FINENESS * y + 3, FINENESS * x + 1 : FINENESS * x + 3] = 1


def means_only(knowledge):
    objects, backgrounds, _, _, palettes, areas = knowledge.testimony
    return from_means(F.normalize(objects, dim=2), F.normalize(backgrounds, dim=2), palettes, areas.float())


class Rehearsal:
    def __init__(self, head, sources):
        self.head, self.sources, self.generator = head.eval(), sources, random.Random(0)

    @torch.no_grad()
    def describe(self, views, kind=None, prompted=0, may_withhold=True):
        """With a `kind` of prompt on the first `prompted` views."""
        sight, hints = join(views), None
        salience = self.head.salience(sight.cues, sight.patches).logits
        if prompted:
            marks = torch.stack([view.marks[PROMPT_KINDS.index(kind)] for view in views]).float()
            marks[prompted:] = 0
            if kind == "click" and self.generator.random() < 0.5:
                with_negative(marks[0], views[0], salience[0], self.generator)
            hints = Hints.of(marks, sight.patches.side)
        return SemanticDescription(
            sight, salience, hints, not may_withhold or self.generator.random() > OTHER_BACKBONE_SHARE
        )

    @torch.no_grad()
    def learn_from_first(self, views, padded, rounds, kind=None, prompted=0, may_withhold=True, seeds=None):
        """Learn from the first `padded` views -> the description of all, the knowledge, and the support of all."""
        images = self.describe(views, kind, prompted, may_withhold)
        hints = images.hints and Hints(*(field[:padded] for field in images.hints))
        exemplars = images._replace(sight=join(views[:padded]), salience=images.salience[:padded], hints=hints)
        groups, support = one_group(padded, prompted)
        knowledge = learn_object(self.head, exemplars, groups, support, seeds, rounds=rounds)
        votes = torch.cat([support.votes, torch.full((len(views) - padded, padded), 1 / padded)])
        return images, knowledge, support._replace(group=torch.zeros(len(views), dtype=torch.int64), votes=votes)

    def draw_prompting(self, count):
        """-> how many of `count` views are exemplars, the kind of prompt, and how many have one."""
        kind, prompted = self.generator.choice(["mask", "mask", "box", "click"]), self.generator.choice([1, 1, 1, 2, 3])
        prompted = min(prompted, count - 1)
        return prompted if self.generator.random() < 0.2 else count, kind, prompted
