"""How the co-saliency methods score on the labelled groups."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.quality.folds import FOLDS, class_of, fold_of
from benchmarks.quality.labelled import GROUP_SETS, REFINED_SETS, flips, load_named_groups
from benchmarks.quality.scoring import (
    CPU,
    HEADLINE,
    boundary_f,
    box_iou,
    figures,
    flat,
    images_of,
    iou,
    is_speckled,
    mean,
)
from cosal_torch.finishing.instances import find_instances
from cosal_torch.io.folders import image_folders
from cosal_torch.result import Result


def group_sets(data, methods):
    for name in GROUP_SETS:
        groups = load_named_groups(data, name)
        results = [methods(group, images_of(examples)) for group, examples in groups.items()]
        truths, masks = [one.mask for one in flat(groups.values())], flat(result.masks() for result in results)
        scores = figures((one for result in results for one in result.maps), truths)
        yield {
            "set": name,
            **{figure: scores[figure] for figure in HEADLINE},
            "mask_iou": mean(map(iou, masks, truths)),
            "box_iou": mean(map(box_iou, masks, truths)),
            "boundary_f": mean(map(boundary_f, masks, truths)),
            "speckled": mean(map(is_speckled, masks)),
            "empty": mean(not mask.any() for mask in masks),
        }


def _others(groups, name):
    return [examples for other, examples in groups.items() if class_of(other) != class_of(name)]


def strangers(data, methods):
    """Photos of the set's other classes are planted in each group: two, or a share of the whole."""
    generator = random.Random(3)
    for name, share in ("icoseg", None), *((name, share) for name in ("msrc", "pascal") for share in (0.1, 0.25, 0.4)):
        groups, members, planted, ranked = load_named_groups(data, name), [], [], []
        for group, examples in list(groups.items()) * (1 if share else 3):
            count = round(len(examples) * share / (1 - share)) if share else 2
            others = [generator.choice(generator.choice(_others(groups, group))) for _ in range(count)]
            own, foreign = methods(group, images_of(examples + others)).presence.split([len(examples), count])
            members, planted = members + own.tolist(), planted + foreign.tolist()
            ranked.append((own[:, None] > foreign).float().mean())
        yield {
            "set": name,
            "planted": f"{share:.0%}" if share else "2",
            "strangers_caught": mean(one <= 0.5 for one in planted),
            "members_lost": mean(one <= 0.5 for one in members),
            "auroc": mean(ranked),
        }


def texture(example, generator):
    """The plainest of a few small windows that miss the object, if any does."""

    def window(share):
        starts = [generator.randint(0, length - round(share * length)) for length in example.mask.shape]
        return [slice(start, start + round(share * length)) for start, length in zip(starts, example.mask.shape)]

    windows = [window(generator.uniform(0.2, 0.35)) for _ in range(12)]
    crops = [example.image[:, rows, columns] for rows, columns in windows if not example.mask[rows, columns].any()]
    return min(crops, key=lambda crop: F.adaptive_avg_pool2d(crop.float(), 4).std((1, 2)).sum(), default=None)


def nothing_shared(data, methods):
    """The share of images called present, where there is nothing to find."""
    generator, sets = random.Random(4), {name: load_named_groups(data, name) for name in GROUP_SETS}
    present = {"unrelated pairs": [], "unrelated groups of 4 to 8": [], "bare textures": []}
    for fold in list(range(FOLDS)) * 8:
        named = [(name, one) for groups in sets.values() for name, one in groups.items() if fold_of(name) == fold]
        by_class = list({class_of(name): one for name, one in generator.sample(named, len(named))}.values())
        crops = (texture(generator.choice(one), generator) for name, one in generator.sample(named, 8))
        groups = {
            "unrelated pairs": [generator.choice(one).image for one in generator.sample(by_class, 2)],
            "unrelated groups of 4 to 8": [
                generator.choice(one).image for one in generator.sample(by_class, generator.randint(4, 8))
            ],
            "bare textures": [crop for crop in crops if crop is not None][:4],
        }
        for kind, images in groups.items():
            present[kind] += (methods(named[0][0], images).presence > 0.5).tolist()
    for kind, flags in present.items():
        yield {"groups": kind, "called_present": mean(flags)}


def following(data, methods):
    """Two photos are joined side by side: the map's mean on the object that the companions share, over the other."""
    for name in "icoseg", "msrc":
        named, shared, other = load_named_groups(data, name), 0, 0
        names, groups = list(named), list(named.values())
        for image, masks, companions in flips(groups, 30, seed=2):
            for side, members in enumerate(companions):
                saliency = methods(names[members[0][0]], [image, *(groups[g][i].image for g, i in members)]).maps[0]
                shared, other = shared + saliency[masks[side]].mean(), other + saliency[masks[1 - side]].mean()
        yield {"set": name, "flip_ratio": float(shared / other)}


def average_precision(detections, truths):
    """Mask AP at an IoU of one half, over images' `instances()` and their (K, H, W) true masks, as COCO computes it."""
    ranked = []
    for found, objects in zip(detections, truths):
        is_free = [True] * len(objects)
        for mask, score in zip(found["masks"][:, 0], found["scores"].tolist()):
            overlaps = [iou(mask, one) * free for one, free in zip(objects, is_free)]
            is_hit = max(overlaps, default=0) >= 0.5
            if is_hit:
                is_free[int(np.argmax(overlaps))] = False
            ranked.append((score, is_hit))
    hits = np.cumsum([is_hit for _, is_hit in sorted(ranked, reverse=True)])
    precision, recall = hits / np.arange(1, len(hits) + 1), hits / sum(map(len, truths))
    return mean(precision[recall >= level].max(initial=0) for level in np.linspace(0, 1, 101))


def true_instances(data):
    root = Path(data, "coco/instances")
    numbers = (np.array(Image.open(root / folder / name)) for folder, names in image_folders(root) for name in names)
    return [torch.from_numpy(one == np.unique(one[one > 0])[:, None, None]) for one in numbers]


def _instance_scores(results, data):
    parts = flat(zip(one.masks(), one.working.maps, one.presence.tolist()) for one in results)
    pieces = (find_instances(*part, None).as_detections(CPU) for part in parts)
    return {
        "ap50_of_pieces": average_precision(pieces, true_instances(data)),
        "ap50": average_precision(flat(result.instances() for result in results), true_instances(data)),
    }


def instances(data, methods):
    results = [methods(group, images_of(examples)) for group, examples in load_named_groups(data, "coco").items()]
    yield {"set": "coco", **_instance_scores(results, data)}


def refinement(data, methods):
    for name in REFINED_SETS:
        groups = load_named_groups(data, name)
        truths = [one.mask for one in flat(groups.values())]
        refined = [methods(group, images_of(examples), refine="sam") for group, examples in groups.items()]
        after = flat(result.masks() for result in refined)
        before = flat(
            Result(replace(one.working, refiner=None), one.presence, one.originals).masks() for one in refined
        )
        gains = torch.tensor([[iou(mask, truth) for mask in both] for *both, truth in zip(before, after, truths)])
        row = {"set": name, "iou": mean(gains[:, 0]), "refined_iou": mean(gains[:, 1])}
        row |= {"boundary_f": mean(map(boundary_f, before, truths)), "refined_f": mean(map(boundary_f, after, truths))}
        row["good_made_bad"] = mean((gains[:, 0] > 0.8) & (gains[:, 1] < 0.6))
        if name == "coco":
            row |= _instance_scores(refined, data)
        yield row
