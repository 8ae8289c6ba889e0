"""Fit the coefficients of `appearance` or `semantic` to all the labelled sets at once, starting from the current ones.

Prints a replacement for the entry in `cosal_torch/coefficients.py`.
"""

import argparse
import random
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from tqdm import tqdm, trange

from collages import collages
from cosal_torch.coefficients import Coefficients
from cosal_torch.functional import Regions, region_means, resize, resize_images
from cosal_torch.methods import create_method
from cosal_torch.methods.consensus import Consensus, Semantics, prior
from labelled import GROUP_SETS, flips, load_groups, strangers

SET_WEIGHTS = {"imagepair": 1.0, "icoseg": 1.6, "msrc": 1.0, "pascal": 1.0, "collages": 0.8}
# Where a class has many colours, appearance cannot tell a stranger, and should not lower its bar for that.
PRESENCE_WEIGHTS = {"imagepair": 2.0, "icoseg": 2.0, "msrc": 0.3, "pascal": 0.3, "collages": 0.5}
FLIP_SET = {"appearance": ("icoseg", 0.45), "semantic": ("msrc", 0.25)}


class Described(NamedTuple):
    regions: Regions
    semantics: Semantics | None
    truth: torch.Tensor  # (masks, R): each region's share of each object


@torch.no_grad()
def describe(method, image, masks):
    labels, regions, semantics = method.describe(resize_images(image[None], method.size))
    truth = region_means(resize(masks[None].float(), labels.shape[1:]), labels, regions.area.shape[1])
    return Described(regions, semantics, truth[0].T)


def join(items):
    regions = Regions(*map(torch.cat, zip(*(item.regions for item in items))))
    return regions, items[0].semantics and Semantics(*map(torch.cat, zip(*(item.semantics for item in items))))


def consensus(items):
    return Consensus(*join(items), torch.ones(1, len(items)), None)


def judge(items, coefficients):
    return consensus(items).object_logits(coefficients)


def map_loss(logits, items, which=0):
    """One minus a soft F-measure, plus cross-entropy to keep the maps calibrated."""
    truth, area = torch.stack([item.truth[which] for item in items]), torch.cat([item.regions.area for item in items])
    kept = logits.sigmoid() * area
    f = 1.3 * (kept * truth).sum(1) / (0.3 * (truth * area).sum(1) + kept.sum(1) + 1e-6)
    entropy = (F.binary_cross_entropy_with_logits(logits, truth, reduction="none") * area).sum(1)
    return (1 - f + 0.7 * entropy).mean()


def map_losses(sets, flipped, flip_weight, coefficients, generator):
    for name, groups in sets.items():
        group = generator.choice(groups)
        items = generator.sample(group, min(len(group), generator.randint(3, 6)))
        yield SET_WEIGHTS[name] * map_loss(judge(items, coefficients)[0], items)
        unary, smooth = prior(*join(items[:2]), coefficients)
        yield 0.15 * map_loss(smooth(unary), items[:2])  # the prior is also used alone
    (joined, companions), side = generator.choice(flipped), generator.randrange(2)
    logits = judge([joined, *companions[side][: generator.randint(1, 5)]], coefficients)[:, 0]
    other = joined.truth[1 - side] * joined.regions.area
    yield flip_weight * (map_loss(logits, [joined], side) + (logits.sigmoid() * other).sum() / other.sum())


def presence_losses(sets, coefficients, generator):
    """Cross-entropy on groups with two strangers planted, and on true and unrelated pairs."""
    for name, groups in sets.items():
        index = generator.randrange(len(groups))
        count = generator.choice([1, 2, 2] if name == "imagepair" else [4, 5, 7])
        members = generator.sample(groups[index], min(len(groups[index]), count))
        items = members + strangers(groups, index, 2 - count if count <= 2 else 2, generator)
        with torch.no_grad():
            logits = judge(items, coefficients)
        labels = (torch.arange(len(items)) < len(members) * (count > 1)).float()
        loss = F.binary_cross_entropy_with_logits(consensus(items).presence_logits(logits, coefficients)[0], labels)
        yield PRESENCE_WEIGHTS[name] * (0.25 if count == 1 else 1) * loss  # unrelated pairs are rare in use


def fit(losses, coefficients, steps, rate):
    generator = random.Random(0)
    optimiser = torch.optim.Adam(coefficients, rate, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in trange(steps, disable=None):
        optimiser.zero_grad()
        for loss in losses(coefficients, generator):
            loss.backward()
        torch.nn.utils.clip_grad_norm_(coefficients, 2.0)
        optimiser.step()
        schedule.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("method", choices=FLIP_SET)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--presence-steps", type=int, default=400)
    parser.add_argument("--rate", type=float, default=0.025)
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    method = create_method(arguments.method)
    flip_set, flip_weight = FLIP_SET[arguments.method]

    examples = {name: load_groups(arguments.data, name) for name in GROUP_SETS}
    is_semantic = arguments.method == "semantic"  # to which all flat shapes are one kind of object
    examples["collages"] = list(collages(examples["imagepair"], 80 if is_semantic else 300, 1, not is_semantic))
    sets = {
        name: [[describe(method, image, mask[None]) for image, mask in group] for group in groups]
        for name, groups in tqdm(examples.items(), desc="describing", disable=None)
    }
    flipped = [
        (describe(method, image, masks), [[sets[flip_set][g][place] for g, place in half] for half in companions])
        for image, masks, companions in flips(examples[flip_set], round(400 * flip_weight), seed=1)
    ]
    coefficients = Coefficients(*(torch.tensor(values, requires_grad=True) for values in method.coefficients))
    fit(partial(map_losses, sets, flipped, flip_weight), coefficients, arguments.steps, arguments.rate)
    fit(partial(presence_losses, sets), coefficients, arguments.presence_steps, arguments.rate)
    for name, values in coefficients._asdict().items():
        print(f"    {name}={tuple(round(value, 2) for value in values.tolist())},")


if __name__ == "__main__":
    main()
