"""Fit `semantic`'s small networks: once for each fold, and once on everything.

The last fit is written to `cosal_torch/methods/semantic/head.safetensors`, with the scores of the others on their
held-out classes. It needs about 12 GB of memory.
"""

import argparse
import json
import random
from functools import partial
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from cosal_torch.functional.matching.candidates import Candidates, Whitening
from cosal_torch.functional.matching.patches import prototypes
from cosal_torch.methods.interface import OUTSIDE
from cosal_torch.methods.semantic import Semantic
from cosal_torch.methods.semantic.description import Hints, SemanticDescription
from cosal_torch.methods.semantic.growing import grow, sharpen
from cosal_torch.methods.semantic.knowledge import from_means
from cosal_torch.methods.semantic.learning import ROUNDS, learn_object
from cosal_torch.methods.semantic.networks import FINENESS, WEIGHTS_FILE, Head
from cosal_torch.methods.semantic.presence import presence_cues, presence_inputs, typical_cues
from cosal_torch.methods.semantic.ranking import best_beliefs, find_candidates, group_mix, ranking_cues
from cosal_torch.runtime.precision import network_precision
from episodes import Source, View, draw_source, draw_strangers, draw_views, gather_sources, join
from fitting import FITS, HELD_OUT, in_processes, one_group
from folds import class_of, fold_of
from labelled import GROUP_SETS, PROMPT_KINDS, load_named_groups
from scoring import CPU, CrossValidated, max_f

SALIENT_SETS = {"imagepair": 1, "icoseg": 1.6, "msrc": 0.8, "pascal": 1.4, "davis": 0.8, "coco": 0.3}
FREE_SETS = SALIENT_SETS | {"icoseg": 2, "pascal": 1.6, "coco": 2, "coco-single": 1.2}
GUIDED_SETS = {
    "imagepair": 0.3,
    "icoseg": 0.7,
    "msrc": 0.3,
    "pascal": 0.8,
    "coco": 2,
    "davis": 1.3,
    "coco-single": 1.2,
    "clothes": 1.8,
}
PRESENCE_SETS = {"imagepair": 1, "icoseg": 1, "msrc": 1.5, "pascal": 2, "coco": 1.5, "davis": 0.4, "coco-single": 0.3}
OTHER_BACKBONE_SHARE = 0.15  # of the steps, the traits are withheld, as they are for any other backbone
MEANS_ONLY_SHARE = 0.1  # of the guided steps know only what a saved object of format 1 holds
MEMBER_WEIGHT = 3.0  # losing a member costs this many strangers let through


class Listing(NamedTuple):
    """A group with its candidates, which need no fitted numbers and so are listed once for every fold."""

    source: Source
    views: list[View]
    beliefs: torch.Tensor
    prototypes: torch.Tensor
    cues: torch.Tensor
    qualities: torch.Tensor  # (C,): each candidate's F-measure

    def candidates(self):
        return Candidates(self.beliefs / 255, self.prototypes, None)


def truths_of(views, coarse=False):
    truths = torch.stack([view.truth for view in views]).float()
    return (F.avg_pool2d(truths, FINENESS) if coarse else truths).flatten(1)


@torch.no_grad()
@network_precision(CPU)
def list_group(source, views):
    patches, (groups, jury) = join(views).patches, one_group(len(views))
    candidates = find_candidates(
        patches, Whitening.of(patches.features, group_mix(groups, jury), groups.group), groups, jury
    )
    marked, truths = (candidates.beliefs > 0.5).float(), truths_of(views, coarse=True)[..., None]
    qualities = (1.3 * (marked * truths).sum(1) / (0.3 * truths.sum(1) + marked.sum(1) + 1e-6)).mean(0)
    beliefs = (candidates.beliefs.float() * 255).byte()
    return Listing(
        source, views, beliefs, candidates.prototypes.float(), ranking_cues(candidates, groups, jury), qualities
    )


def descend(module, loss_of_step, steps, rate, decay=0.05):
    """AdamW. The module ends as the running mean of its last few hundred steps."""
    optimiser = torch.optim.AdamW(module.train().parameters(), rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=steps + 20, pct_start=0.1, cycle_momentum=False
    )
    average = AveragedModel(module, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / (1 + steps / 30)))
    for _ in range(steps):
        optimiser.zero_grad()
        loss_of_step().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        average.update_parameters(module)
    module.eval().load_state_dict(average.module.state_dict())


def map_loss(logits, truths, weights):
    """One minus a soft IoU, plus cross-entropy to keep the maps calibrated."""
    kept, floor = logits.float().sigmoid() * weights, 2e-6 * truths.shape[1]
    shared = (kept * truths).sum(1)
    iou = (shared + floor) / (kept.sum(1) + truths.sum(1) - shared + floor)
    return (
        1 - iou + 2 * (F.binary_cross_entropy_with_logits(logits, truths, reduction="none") * weights).mean(1)
    ).mean()


def labelled_share(source, views, sight):
    """(T, P): 1, or 0 where a set that marks only one instance may have left another unmarked."""
    truths = truths_of(views, coarse=True)
    if source.set != "coco-single":
        return torch.ones_like(truths)
    cosines = (sight.patches.features @ prototypes(truths[:, None], sight.patches.features).mT)[..., 0]
    usual = (cosines * truths).sum(1, keepdim=True) / truths.sum(1, keepdim=True).clamp(min=1e-3)
    is_apart = F.max_pool2d(truths.unflatten(1, (sight.patches.side, -1)), 3, 1, 1).flatten(1) == 0
    return 1 - ((cosines > 0.75 * usual) & is_apart).float()


def guess_loss(guess, truths, weights):
    return map_loss(guess.logits, truths, weights) + 0.3 * map_loss(guess.first_logits, truths, weights)


def with_negative(marks, view, salience, generator):
    """Add a click on something salient that is not the object."""
    wrong = salience.sigmoid() * (truths_of([view], coarse=True)[0] == 0)
    y, x = divmod(generator.choices(range(len(wrong)), (wrong**2 + 1e-6).tolist())[0], len(view.truth) // FINENESS)
    marks[OUTSIDE, FINENESS * y + 1 : FINENESS * y + 3, FINENESS * x + 1 : FINENESS * x + 3] = 1


class Trainer:
    def __init__(self, sources, listings, held_out):
        torch.manual_seed(0)
        self.head, self.generator = Head().eval(), random.Random(0)
        self.sources = [source for source in sources if fold_of(source.name) != held_out]
        self.listings = [listing for listing in listings if fold_of(listing.source.name) != held_out]
        self.listed = {(one.source.set, one.source.name): [] for one in self.listings}
        for listing in self.listings:
            self.listed[listing.source.set, listing.source.name].append(listing)

    def draw_listing(self, set_weights):
        sources = [listings[0].source for listings in self.listed.values()]
        source = draw_source(sources, set_weights, self.generator)
        return self.generator.choice(self.listed[source.set, source.name])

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

    @network_precision(CPU)
    def salience_loss(self):
        views = [
            draw_views(draw_source(self.sources, SALIENT_SETS, self.generator), 1, 1, self.generator, 0)[0]
            for _ in range(6)
        ]
        sight, truths = join(views), truths_of(views, coarse=True)
        return guess_loss(self.head.salience(sight.cues, sight.patches), truths, torch.ones_like(truths))

    def ranking_loss(self):
        drawn = self.generator.choices(self.listings, k=24)
        cues, candidates = (torch.cat([getattr(one, name) for one in drawn]) for name in ("cues", "prototypes"))
        merits = self.head.ranker(cues, candidates, self.generator.random() > OTHER_BACKBONE_SHARE)
        qualities = torch.stack([one.qualities for one in drawn])
        return 0.2 * F.cross_entropy(merits, (qualities / 0.08).softmax(1)) + 3 * F.binary_cross_entropy_with_logits(
            merits, qualities
        )

    def growing_loss(self, source, views, images, knowledge, jury):
        growth, weights = grow(self.head, images, knowledge, jury), labelled_share(source, views, images.sight)
        fine_weights = F.interpolate(weights.unflatten(1, (1, images.sight.patches.side, -1)), scale_factor=FINENESS)
        fine = map_loss(
            sharpen(self.head, images, growth, knowledge, jury).flatten(1), truths_of(views), fine_weights.flatten(1)
        )
        return guess_loss(growth.guess, truths_of(views, coarse=True), weights) + 1.5 * fine

    def rounds(self):
        return self.generator.choice([0, 1, 1, ROUNDS])

    @network_precision(CPU)
    def free_loss(self):
        listing = self.draw_listing(FREE_SETS)
        images, (groups, jury) = self.describe(listing.views), one_group(len(listing.views))
        with torch.no_grad():
            merits = self.head.ranker(listing.cues, listing.prototypes, images.is_default).float()
            merits += 0.15 * torch.randn_like(merits)  # it will do worse on classes that it has not seen
            seeds = best_beliefs(listing.candidates(), merits, groups.group)
            knowledge = learn_object(self.head, images, groups, jury, seeds, merits.amax(1), self.rounds())
        return self.growing_loss(listing.source, listing.views, images, knowledge, jury)

    @torch.no_grad()
    def learn_from_first(self, views, seated, rounds, kind=None, prompted=0, may_withhold=True, seeds=None):
        """Learn from the first `seated` views -> the description of all, the knowledge, and the jury of all."""
        images = self.describe(views, kind, prompted, may_withhold)
        hints = images.hints and Hints(*(field[:seated] for field in images.hints))
        exemplars = images._replace(sight=join(views[:seated]), salience=images.salience[:seated], hints=hints)
        groups, jury = one_group(seated, prompted)
        knowledge = learn_object(self.head, exemplars, groups, jury, seeds, rounds=rounds)
        votes = torch.cat([jury.votes, torch.full((len(views) - seated, seated), 1 / seated)])
        return images, knowledge, jury._replace(group=torch.zeros(len(views), dtype=torch.int64), votes=votes)

    def draw_prompting(self, count):
        """-> how many of `count` views are exemplars, the kind of prompt, and how many have one."""
        kind, prompted = self.generator.choice(["mask", "mask", "box", "click"]), self.generator.choice([1, 1, 1, 2, 3])
        prompted = min(prompted, count - 1)
        return prompted if self.generator.random() < 0.2 else count, kind, prompted

    @network_precision(CPU)
    def guided_loss(self):
        chance = self.generator.random()
        if chance < 0.2:  # from a good candidate, as in `discover`
            source, views, *_ = listing = self.draw_listing(FREE_SETS)
            seeds = listing.candidates().beliefs[..., torch.multinomial((listing.qualities / 0.1).softmax(0), 1)[0]]
            return self.growing_loss(
                source, views, *self.learn_from_first(views, len(views), self.rounds(), seeds=seeds)
            )
        if chance < 0.2 + MEANS_ONLY_SHARE:
            source = draw_source(self.sources, SALIENT_SETS, self.generator)
            views = draw_views(source, 3, 7, self.generator)
            images, knowledge, jury = self.learn_from_first(views, len(views), 0, seeds=truths_of(views, coarse=True))
            return self.growing_loss(source, views, images, means_only(knowledge), jury)
        source = draw_source(self.sources, GUIDED_SETS, self.generator)
        views = draw_views(source, 3, 7, self.generator)
        seated, kind, prompted = self.draw_prompting(len(views))
        return self.growing_loss(source, views, *self.learn_from_first(views, seated, self.rounds(), kind, prompted))

    def draw_mixed_group(self):
        """-> views, and which hold the object: members with strangers, unrelated photos, or bare textures."""
        generator, chance = self.generator, self.generator.random()
        source = draw_source(self.sources, PRESENCE_SETS, generator)
        if chance < 0.12:
            others = {
                one.name: one
                for one in (
                    draw_source(self.sources, PRESENCE_SETS, generator)
                    for _ in range(generator.choice([2, 3, 4, 6, 8, 12]))
                )
            }
            distinct = {class_of(name): one for name, one in others.items()}.values()
            return [], [draw_views(one, 1, 1, generator, 0)[0] for one in distinct]
        if chance < 0.2:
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
    def presence_example(self):
        """-> the inputs of the presence network for a group, and their labels."""
        members, strangers = self.draw_mixed_group()
        views, chance = members + strangers, self.generator.random()
        seated, kind, prompted, seeds = len(views), None, 0, None
        if len(members) > 2 and chance < 0.2:
            seated, kind, prompted = self.draw_prompting(len(members))
            seated = len(views) if seated == len(members) else seated
        elif len(members) > 2 and chance < 0.5:  # a fitted object, with the rest found later
            seated = self.generator.randint(2, len(members) - 1)
            seeds = truths_of(views[:seated], coarse=True) if chance < 0.35 else None
        images, knowledge, jury = self.learn_from_first(views, seated, ROUNDS, kind, prompted, True, seeds)
        is_means_only = seeds is not None and chance < 0.27
        knowledge = means_only(knowledge) if is_means_only else knowledge
        cues = presence_cues(images, grow(self.head, images, knowledge, jury), knowledge, jury)
        typical = knowledge.typical if is_means_only else typical_cues(cues[None, :seated], knowledge, jury)
        inputs = presence_inputs(cues, knowledge._replace(typical=typical), jury)
        return inputs[prompted:].float(), (torch.arange(len(views)) < len(members)).float()[prompted:]

    def fit_presence(self, examples):
        inputs, labels = map(torch.cat, zip(*(self.presence_example() for _ in range(examples))))

        def loss():
            drawn = torch.randint(len(labels), (256,))
            logits = self.head.presence(inputs[drawn] + 0.1 * torch.randn(256, inputs.shape[1]))
            return F.binary_cross_entropy_with_logits(logits, labels[drawn], pos_weight=torch.tensor(MEMBER_WEIGHT))

        descend(self.head.presence, loss, 2 * examples, 5e-3, decay=0.2)


def means_only(knowledge):
    objects, backgrounds, _, _, palettes, areas = knowledge.testimony
    return from_means(F.normalize(objects, dim=2), F.normalize(backgrounds, dim=2), palettes, areas.float())


STAGES = ("salience", "ranker", "free", "guided", "presence")


def fit(sources, listings, arguments, held_out):
    trainer, steps, path = (
        Trainer(sources, listings, held_out),
        arguments.steps,
        arguments.fits / f"semantic-{held_out}.safetensors",
    )
    head = trainer.head
    if set(arguments.stages) != set(STAGES):
        kept = {
            name: one
            for name, one in safetensors.torch.load_file(path).items()
            if name.split(".")[0] not in arguments.stages
        }
        head.load_state_dict(kept, strict=False)
    stages = {
        "salience": partial(descend, head.salience, trainer.salience_loss, steps // 4, 4e-3),
        "ranker": partial(descend, head.ranker, trainer.ranking_loss, steps // 5, 6e-3, decay=0.1),
        "free": partial(descend, head.free, trainer.free_loss, steps, 4e-3),
        "guided": partial(descend, head.guided, trainer.guided_loss, steps, 4e-3),
        "presence": partial(trainer.fit_presence, steps // 5),
    }
    for name in STAGES:
        if name in arguments.stages:
            stages[name]()
    safetensors.torch.save_file({name: tensor.half().contiguous() for name, tensor in head.state_dict().items()}, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--mosaics", type=int, default=700)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="the others keep their last fits")
    parser.add_argument("--fits", type=Path, default=FITS)
    parser.add_argument("--output", type=Path, default=WEIGHTS_FILE)
    arguments, generator = parser.parse_args(), random.Random(1)
    arguments.fits.mkdir(parents=True, exist_ok=True)

    sources = gather_sources(Semantic(), arguments.data, arguments.mosaics)
    drawn = [draw_source(sources, FREE_SETS, generator) for _ in range(arguments.steps * 2 // 3)]
    listings = [list_group(source, draw_views(source, 2, 9, generator)) for source in drawn]
    in_processes(partial(fit, sources, listings, arguments), HELD_OUT)
    methods = CrossValidated("semantic", arguments.fits)
    scores = {name: round(max_f(methods, load_named_groups(arguments.data, name)), 3) for name in GROUP_SETS}
    weights = safetensors.torch.load_file(arguments.fits / "semantic-None.safetensors")
    safetensors.torch.save_file(weights, arguments.output, {"cross-validated max F": json.dumps(scores)})
    print(scores)


if __name__ == "__main__":
    main()
