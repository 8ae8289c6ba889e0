"""How much of its mask IoU a method keeps when photos are corrupted."""

import random

from benchmarks.quality.corruptions import FRAMES, burst, darkened, greyed, on_backdrop
from benchmarks.quality.labelled import load_named_groups
from benchmarks.quality.scoring import flat, images_of, iou, mean

_CORRUPTED_PER_GROUP = 3


def _ious(methods, name, examples):
    return list(map(iou, methods(name, images_of(examples)).masks(), (one.mask for one in examples)))


def corrupted_icoseg(data, methods):
    groups, generator = load_named_groups(data, "icoseg"), random.Random(5)

    def row(name, clean, corrupted):
        return {
            "icoseg with": name,
            "clean_iou": mean(clean),
            "iou": mean(corrupted),
            "share": mean(corrupted) / mean(clean),
        }

    def all_changed(change):
        return flat(_ious(methods, name, list(map(change, group))) for name, group in groups.items())

    clean = {name: _ious(methods, name, group) for name, group in groups.items()}
    for kind, frame in FRAMES.items():
        yield row(kind, flat(clean.values()), all_changed(frame))
    for count in 4, 20:
        corrupted = (
            _ious(methods, name, [*group, *burst(group[0], count)])[: len(group)] for name, group in groups.items()
        )
        yield row(f"a burst of {count} more of one photo", flat(clean.values()), flat(corrupted))
    drawn = [
        (name, place)
        for name, group in groups.items()
        for place in generator.sample(range(len(group)), _CORRUPTED_PER_GROUP)
    ]
    for kind, corrupt in ("one photo two stops dark", darkened), ("one photo grey", greyed):
        changed = (
            [corrupt(one) if at == place else one for at, one in enumerate(groups[name])] for name, place in drawn
        )
        corrupted = [_ious(methods, name, group)[place] for (name, place), group in zip(drawn, changed)]
        yield row(kind, [clean[name][place] for name, place in drawn], corrupted)
    with_margin = all_changed(lambda one: on_backdrop(one, (0.25, 0.25)))
    for kind, margins in ("objects on white, trimmed", (0, 0)), ("objects on white, in a strip", (0, 2)):
        yield row(kind, with_margin, all_changed(lambda one, margins=margins: on_backdrop(one, margins)))


def awkward(data, methods):
    """Some of these were made from `icoseg`, so they are not held out."""
    for name, group in load_named_groups(data, "awkward").items():
        ious = _ious(methods, None, group)
        yield {"group": name, "iou": mean(ious), "worst": min(ious)}
