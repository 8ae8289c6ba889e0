"""Fit `semantic`'s small networks: once for each fold, and once on everything.

The last fit is written to `cosal_torch/methods/semantic/head.safetensors`, with the scores of the others on their
held-out classes. It needs about 12 GB of memory, or 18 GB on a CPU without bfloat16.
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

from benchmarks.quality.folds import FITS, FOLDS, fold_of
from benchmarks.quality.labelled import GROUP_SETS, load_named_groups
from benchmarks.quality.scoring import CPU, CrossValidated, max_f
from cosal_torch.functional.matching.candidates import Candidates, Whitening
from cosal_torch.functional.matching.patches import prototypes
from cosal_torch.methods.semantic import Semantic
from cosal_torch.methods.semantic.growing import grow, sharpen
from cosal_torch.methods.semantic.learning import ROUNDS, learn_object
from cosal_torch.methods.semantic.networks import FINENESS, WEIGHTS_FILE, Head
from cosal_torch.methods.semantic.ranking import best_beliefs, find_candidates, group_mix, ranking_cues
from cosal_torch.runtime.precision import network_precision
from fitting.common import HELD_OUT, in_processes, one_group
from fitting.descent import descend, map_loss
from fitting.semantic.episodes import Source, View, draw_source, draw_views, gather_sources, join
from fitting.semantic.presence import fit_presence, presence_examples
from fitting.semantic.rehearsal import OTHER_BACKBONE_SHARE, Rehearsal, means_only, truths_of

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
MEANS_ONLY_SHARE = 0.1  # of the guided steps know only what a saved object of format 1 holds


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


@torch.no_grad()
@network_precision(CPU)
def list_group(source, views):
    patches, (groups, support) = join(views).patches, one_group(len(views))
    candidates = find_candidates(
        patches, Whitening.of(patches.features, group_mix(groups, support), groups.group), groups, support
    )
    marked, truths = (candidates.beliefs > 0.5).float(), truths_of(views, coarse=True)[..., None]
    qualities = (1.3 * (marked * truths).sum(1) / (0.3 * truths.sum(1) + marked.sum(1) + 1e-6)).mean(0)
    beliefs = (candidates.beliefs.float() * 255).byte()
    return Listing(
        source, views, beliefs, candidates.prototypes.float(), ranking_cues(candidates, groups, support), qualities
    )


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


class Trainer(Rehearsal):
    def __init__(self, sources, listings, held_out):
        torch.manual_seed(0)
        super().__init__(Head(), [source for source in sources if fold_of(source.name) != held_out])
        self.listings = [listing for listing in listings if fold_of(listing.source.name) != held_out]
        self.listed = {(one.source.set, one.source.name): [] for one in self.listings}
        for listing in self.listings:
            self.listed[listing.source.set, listing.source.name].append(listing)

    def draw_listing(self, set_weights):
        sources = [listings[0].source for listings in self.listed.values()]
        source = draw_source(sources, set_weights, self.generator)
        return self.generator.choice(self.listed[source.set, source.name])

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

    def growing_loss(self, source, views, images, knowledge, support):
        growth, weights = grow(self.head, images, knowledge, support), labelled_share(source, views, images.sight)
        fine_weights = F.interpolate(weights.unflatten(1, (1, images.sight.patches.side, -1)), scale_factor=FINENESS)
        fine = map_loss(
            sharpen(self.head, images, growth, knowledge, support).flatten(1), truths_of(views), fine_weights.flatten(1)
        )
        return guess_loss(growth.guess, truths_of(views, coarse=True), weights) + 1.5 * fine

    def rounds(self):
        return self.generator.choice([0, 1, 1, ROUNDS])

    @network_precision(CPU)
    def free_loss(self):
        listing = self.draw_listing(FREE_SETS)
        images, (groups, support) = self.describe(listing.views), one_group(len(listing.views))
        with torch.no_grad():
            merits = self.head.ranker(listing.cues, listing.prototypes, images.is_default).float()
            merits += 0.15 * torch.randn_like(merits)  # it will do worse on classes that it has not seen
            seeds = best_beliefs(listing.candidates(), merits, groups.group)
            knowledge = learn_object(self.head, images, groups, support, seeds, merits.amax(1), self.rounds())
        return self.growing_loss(listing.source, listing.views, images, knowledge, support)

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
            images, knowledge, support = self.learn_from_first(
                views, len(views), 0, seeds=truths_of(views, coarse=True)
            )
            return self.growing_loss(source, views, images, means_only(knowledge), support)
        source = draw_source(self.sources, GUIDED_SETS, self.generator)
        views = draw_views(source, 3, 7, self.generator)
        padded, kind, prompted = self.draw_prompting(len(views))
        return self.growing_loss(source, views, *self.learn_from_first(views, padded, self.rounds(), kind, prompted))


def fit_path(fits, held_out):
    return fits / f"semantic-{held_out}.safetensors"


def load_head(fits, held_out):
    head = Head()
    head.load_state_dict(safetensors.torch.load_file(fit_path(fits, held_out)))
    return head


def save_head(head, fits, held_out):
    tensors = {name: tensor.half().contiguous() for name, tensor in head.state_dict().items()}
    safetensors.torch.save_file(tensors, fit_path(fits, held_out))


def fit_finding(sources, listings, arguments, held_out):
    """Every network but that of presence."""
    trainer, steps = Trainer(sources, listings, held_out), arguments.steps
    descend(trainer.head.salience, trainer.salience_loss, steps // 4, 4e-3)
    descend(trainer.head.ranker, trainer.ranking_loss, steps // 5, 6e-3, decay=0.1)
    descend(trainer.head.free, trainer.free_loss, steps, 4e-3)
    descend(trainer.head.guided, trainer.guided_loss, 2 * steps, 4e-3)  # it has more to learn, and overfits later
    save_head(trainer.head, arguments.fits, held_out)


def held_out_examples(sources, arguments, fold):
    unseen = [source for source in sources if fold_of(source.name) == fold]
    return presence_examples(load_head(arguments.fits, fold), unseen, arguments.steps // 6)


def add_presence(examples, arguments, held_out):
    torch.manual_seed(0)
    head = load_head(arguments.fits, held_out)
    head.presence = Head().presence
    fit_presence(head.presence, [one for fold, one in enumerate(examples) if fold != held_out], arguments.steps)
    save_head(head, arguments.fits, held_out)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=3500)
    parser.add_argument("--mosaics", type=int, default=700)
    parser.add_argument("--fits", type=Path, default=FITS)
    parser.add_argument("--output", type=Path, default=WEIGHTS_FILE)
    arguments, generator = parser.parse_args(), random.Random(1)
    arguments.fits.mkdir(parents=True, exist_ok=True)

    sources = gather_sources(Semantic(), arguments.data, arguments.mosaics)
    drawn = [draw_source(sources, FREE_SETS, generator) for _ in range(arguments.steps * 2 // 3)]
    listings = [list_group(source, draw_views(source, 2, 9, generator)) for source in drawn]
    in_processes(partial(fit_finding, sources, listings, arguments), HELD_OUT)
    examples = in_processes(partial(held_out_examples, sources, arguments), range(FOLDS))
    in_processes(partial(add_presence, examples, arguments), HELD_OUT)
    methods = CrossValidated("semantic", arguments.fits)
    scores = {name: round(max_f(methods, load_named_groups(arguments.data, name)), 3) for name in GROUP_SETS}
    weights = safetensors.torch.load_file(fit_path(arguments.fits, None))
    safetensors.torch.save_file(weights, arguments.output, {"cross-validated max F": json.dumps(scores)})
    print(scores)


if __name__ == "__main__":
    main()
