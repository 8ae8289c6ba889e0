"""Fit `appearance` to all the labelled sets at once: once for each fold, and once on everything.

Every fit starts from the same round numbers, so a fold's fit knows nothing of its held-out classes. The last fit is
written to `cosal_torch/methods/appearance/fitted.py`, with the scores of the others on their held-out classes.
"""

import argparse
import itertools
import pickle
import random
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.quality.corruptions import greyed
from benchmarks.quality.folds import FITS, fold_of
from benchmarks.quality.labelled import GROUP_SETS, flips, load_named_groups, strangers
from benchmarks.quality.scoring import CrossValidated, max_f
from cosal_torch.functional import Regions, describe_regions, region_means
from cosal_torch.functional.matching.evidence import ColourEvidence
from cosal_torch.functional.regions.description import Features
from cosal_torch.functional.saliency.cues import PriorCues
from cosal_torch.methods.appearance import Appearance, fitted
from cosal_torch.methods.appearance.method import AppearanceDescription
from cosal_torch.methods.appearance.presence import Objects, judge_presence, match_objects
from cosal_torch.methods.appearance.prior import find_prior, with_marks
from cosal_torch.methods.appearance.weights import (
    ConsensusWeights,
    Leaks,
    MarkWeights,
    PresenceWeights,
    PriorWeights,
    RoundWeights,
    Weights,
)
from fitting.collages import collages
from fitting.common import HELD_OUT, in_processes, one_group, viewed

SIDE = 128
SET_WEIGHTS = {"imagepair": 1, "icoseg": 2, "msrc": 1, "pascal": 1, "coco": 0.15, "davis": 0.25, "collages": 0.7}
FLIP_WEIGHT, PRIOR_WEIGHT = 0.4, 0.15
SHARPNESS = 1.5  # maps are shown with more contrast than their log odds have
GREY_SHARE = 0.03
MOST_MEMBERS_LOST = 0.015  # of any set, when the bar for presence is placed

_SCALES = Features(1.0, 1.0, 1.0, 3.0, 3.0, 1.0, 1.0, 1.0, 1.0)
_ROUND = RoundWeights(
    ColourEvidence(0.5, -0.5, 2.0, 0.5, 0.0, 0.5, 0.0), object_size=0.5, prior=0.5, last_round=0.0, bias=1.0
)
_CUES = PriorCues(*[0.0] * len(PriorCues._fields))._replace(enclosed=4.0, on_every_side=-0.5, look_off_centre=-10.0)
START = Weights(
    prior=PriorWeights(_SCALES, 0.1, _SCALES, 1e-4, Leaks(1.0, 0.5, 1.0), 3.0, _CUES, -3.0),
    consensus=ConsensusWeights(_SCALES, (_ROUND, _ROUND)),
    marks=MarkWeights(inside=8.0, outside=-8.0, like_inside=1.0, like_outside=-1.0, bias=1.0),
    prompted_consensus=ConsensusWeights(_SCALES, (_ROUND, _ROUND)),
    presence=PresenceWeights(_SCALES, bar_power=2.0, bar_scale=1.0),
)
POSITIVE = ("scales", "edge_barrier", "distant_links", "leaks", "stiffness")
# How far a step moves a weight, where its cue is far from the order of one.
STEP_SIZES = {
    **dict.fromkeys(["prior", "last_round"], 0.3),
    **dict.fromkeys(["enclosed", "contrast", "keeps_up", "in_some_object_if_alike", "alike", "inside", "outside"], 3),
    **dict.fromkeys(["spread_vertically", "spread_horizontally", "look_off_centre"], 10),
    **dict.fromkeys(["high_or_low", "to_one_side"], 20),
}


def map_leaves(function, tree, path=()):
    """Rebuild nested tuples with `function(path, number)` in place of each number."""
    if not isinstance(tree, tuple):
        return function(path, tree)
    names = getattr(tree, "_fields", range(len(tree)))
    items = [map_leaves(function, item, (*path, str(name))) for name, item in zip(names, tree)]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def moved(start, offsets):
    """The weights that lie at `offsets` from `start`. Those that must stay positive move by factors."""
    remaining = iter(offsets)

    def move(path, number):
        if any(name.endswith(POSITIVE) for name in path):
            return number * (next(remaining) * 0.7).exp()
        return number + next(remaining) * STEP_SIZES.get(path[-1], 1)

    return map_leaves(move, start)


def descend(start, part_names, losses, steps, rate, seed):
    """Adam on the named parts of the weights. `losses(method, generator)` yields the terms of one step."""
    parts, count = tuple(getattr(start, name) for name in part_names), itertools.count()
    map_leaves(lambda *_: next(count), parts)
    offsets, method, generator = torch.zeros(next(count), requires_grad=True), Appearance(), random.Random(seed)
    optimiser = torch.optim.Adam([offsets], rate, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        method.weights = start._replace(**dict(zip(part_names, moved(parts, offsets))))
        sum(losses(method, generator)).backward()
        torch.nn.utils.clip_grad_norm_([offsets], 2.0)
        optimiser.step()
        schedule.step()
    rounded = map_leaves(lambda _, number: float(f"{number.item():.3g}"), moved(parts, offsets))
    return start._replace(**dict(zip(part_names, rounded)))


class Described(NamedTuple):
    regions: Regions
    truths: torch.Tensor  # (masks, R): each region's share of each object
    marks: torch.Tensor  # (kinds of prompt, R, 2)


@torch.no_grad()
def describe(image, masks):
    image, truths, marks = viewed(image, masks, SIDE)
    labels, regions = describe_regions(image[None])
    means = region_means(torch.cat([truths, marks.flatten(0, 1)])[None], labels, regions.area.shape[1])[0].T
    return Described(regions, means[: len(truths)], means[len(truths) :].unflatten(0, (-1, 2)).mT)


def judge(method, items, prompt_kind=None, prompted=0):
    """-> the images' description and their (T, R) log odds. The first `prompted` have a prompt of that kind."""
    regions = Regions(*map(torch.cat, zip(*(item.regions for item in items))))
    prior = find_prior(regions, method.weights.prior)
    if prompted:
        marks = torch.stack([item.marks[prompt_kind] for item in items])
        marks[prompted:] = 0
        prior = with_marks(prior, marks, regions, method.weights.marks)
    description = AppearanceDescription(None, regions, prior)
    groups, support = one_group(len(items), prompted)
    return description, method.consensus(description, groups.padded(regions.features), support).among_exemplars(groups)[
        0
    ]


def map_loss(logits, items, which=0):
    """One minus a soft F-measure, plus cross-entropy to keep the maps calibrated."""
    truth, area = torch.stack([item.truths[which] for item in items]), torch.cat([item.regions.area for item in items])
    kept = (SHARPNESS * logits).sigmoid() * area
    f = 1.3 * (kept * truth).sum(1) / (0.3 * (truth * area).sum(1) + kept.sum(1) + 1e-6)
    entropy = (F.binary_cross_entropy_with_logits(logits, truth, reduction="none") * area).sum(1)
    return (1 - f + 0.4 * entropy).mean()


def some_of(group, generator):
    return generator.sample(group, min(len(group), generator.randint(3, 8)))


def map_losses(sets, flipped, method, generator):
    for name, groups in sets.items():
        for _ in range(int(SET_WEIGHTS[name] + generator.random())):  # a set's weight is how often it is drawn
            items = some_of(generator.choice(groups), generator)
            (_, _, prior), logits = judge(method, items)
            alone = PRIOR_WEIGHT * map_loss(prior.smooth(prior.scores), items)  # the prior is also used alone
            yield map_loss(logits, items) + alone
    (joined, companions), side = generator.choice(flipped), generator.randrange(2)
    logits = judge(method, [joined, *companions[side][: generator.randint(1, 4)]])[1][:1]
    other = joined.truths[1 - side] * joined.regions.area
    yield FLIP_WEIGHT * (map_loss(logits, [joined], side) + (logits.sigmoid() * other).sum() / other.sum())


def prompted_losses(sets, method, generator):
    others = generator.choice(["davis", "clothes"]), generator.choice(["pascal", "msrc", "coco"])
    for name in "icoseg", "rivals", "rivals", *others:
        items = generator.sample(group := generator.choice(sets[name]), min(len(group), 4))
        prompted = min(generator.choice([1, 1, 3]), len(items) - 1)
        yield map_loss(judge(method, items, generator.randrange(3), prompted)[1], items)


def matches(method, items):
    with torch.no_grad():
        description, logits = judge(method, items)
    (groups, support), objects = one_group(len(items)), method.objects(description, logits)
    return match_objects(objects, Objects(*map(groups.padded, objects)), support, method.weights.presence)


def with_strangers(groups, index, most, generator):
    members = generator.sample(groups[index], min(len(groups[index]), most))
    return members + strangers(groups, index, 2, generator)


def presence_losses(sets, method, generator):
    """Planted strangers should match less than members do."""
    for groups in sets["icoseg"], sets["icoseg"], sets[generator.choice(["davis", "msrc", "imagepair"])]:
        logs = (matches(method, with_strangers(groups, generator.randrange(len(groups)), 5, generator)) + 1e-3).log()
        yield F.softplus(2 * (logs[-2:, None] - logs[:-2]) + 1).mean()


@torch.no_grad()
def place_bar(weights, sets, seed):
    """The bar that catches the most planted strangers while it loses almost no member of any set."""
    method, generator = Appearance(), random.Random(seed)
    method.weights = weights

    def trials(groups_of_items):
        found = [matches(method, items) for items in groups_of_items]
        return [torch.stack([match, match.mean().expand_as(match)]) for match in found]

    members = [
        torch.cat(trials(generator.sample(group, min(len(group), 16)) for group in sets[name] * 2), 1)
        for name in GROUP_SETS
    ]
    groups = sets["icoseg"]
    planted = trials(with_strangers(groups, index % len(groups), 14, generator) for index in range(3 * len(groups)))
    planted = torch.cat([trial[:, -2:] for trial in planted], 1)

    def merit(presence):
        lost, caught = (
            [(judge_presence(*trial, presence) <= 0.5).float().mean() for trial in side]
            for side in (members, [planted])
        )
        return caught[0] - 30 * (max(lost) - MOST_MEMBERS_LOST).relu() - sum(lost)

    # Each bar is tried by its height at a typical match of one quarter.
    bars = [
        weights.presence._replace(bar_power=power, bar_scale=float(f"{height / 0.25**power:.3g}"))
        for power in (1.5, 2.0, 2.5, 3.0)
        for height in torch.arange(0.02, 0.12, 0.005).tolist()
    ]
    return weights._replace(presence=max(bars, key=merit))


def fit(examples, described, arguments, held_out):
    def kept(sets):
        return {name: [one for group, one in sets[name].items() if fold_of(group) != held_out] for name in sets}

    def describe_all(groups):
        return [[describe(image, mask[None]) for image, mask in group] for group in groups]

    photos, sets = kept(examples), kept(described)
    sets["collages"] = describe_all(collages(photos["imagepair"], arguments.collages, seed=1))
    rivals = describe_all(collages(photos["imagepair"], arguments.collages // 3, seed=2, have_rivals=True))
    flipped = [
        (describe(image, masks), [[sets["icoseg"][g][place] for g, place in half] for half in companions])
        for image, masks, companions in flips(photos["icoseg"], arguments.collages // 2, seed=1)
    ]
    unprompted = {name: sets[name] for name in SET_WEIGHTS}
    stages = [
        (("prior", "consensus"), partial(map_losses, unprompted, flipped), arguments.steps),
        (("marks", "prompted_consensus"), partial(prompted_losses, sets | {"rivals": rivals}), arguments.steps // 2),
        (("presence",), partial(presence_losses, sets), arguments.steps // 6),
    ]
    weights = START
    for part_names, losses, steps in stages:
        weights = descend(weights, part_names, losses, steps, arguments.rate, seed=0)
    return place_bar(weights, sets, seed=0)


def write_module(weights, scores, path):
    names = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
    text = f'''"""The numbers of `appearance`, written by `fitting/appearance.py`. `weights.py` says what each means.

Max F of the same recipe on classes that it was not fitted on:
{names}.
"""

from cosal_torch.functional.matching.evidence import ColourEvidence
from cosal_torch.functional.regions.description import Features
from cosal_torch.functional.saliency.cues import PriorCues
from cosal_torch.methods.appearance.weights import (
    ConsensusWeights, Leaks, MarkWeights, PresenceWeights, PriorWeights, RoundWeights, Weights,
)

WEIGHTS = {weights!r}
'''
    path.write_text(text)
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", "--line-length=120", path], check=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--collages", type=int, default=240)
    parser.add_argument("--rate", type=float, default=0.04)
    parser.add_argument("--fits", type=Path, default=FITS)
    parser.add_argument("--output", type=Path, default=Path(fitted.__file__))
    arguments, generator = parser.parse_args(), random.Random(0)

    examples = {name: load_named_groups(arguments.data, name) for name in (*GROUP_SETS, "clothes")}

    def describe_group(group):
        photos = (greyed(one) if generator.random() < GREY_SHARE else one for one in group)
        return [describe(image, mask[None]) for image, mask in photos]

    described = {name: {group: describe_group(one) for group, one in sets.items()} for name, sets in examples.items()}
    fits = in_processes(partial(fit, examples, described, arguments), HELD_OUT)
    arguments.fits.mkdir(parents=True, exist_ok=True)
    for held_out, weights in zip(HELD_OUT, fits):
        (arguments.fits / f"appearance-{held_out}.pickle").write_bytes(pickle.dumps(weights))
    methods = CrossValidated("appearance", arguments.fits)
    write_module(fits[-1], {name: max_f(methods, examples[name]) for name in GROUP_SETS}, arguments.output)


if __name__ == "__main__":
    main()
