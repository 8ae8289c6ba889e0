"""How prompts and `discover` score."""

import random
from pathlib import Path

import torch
from scipy.optimize import linear_sum_assignment

from cosal_torch.group import Group
from cosal_torch.io.folders import image_folders
from cosal_torch.io.originals import hold_images
from cosal_torch.methods.semantic.discovery import discover_objects
from cosal_torch.runtime.precision import in_float32
from labelled import PROMPT_KINDS, load_named_groups, prompt_from
from scoring import figures, flat, images_of, iou, mean

_MIXTURES = 30


def prompts(data, methods):
    """Mask IoU on the rest of each group, from a prompt on its first image. The last two columns leave out three."""
    for name in "coco", "clothes", "davis":
        groups = load_named_groups(data, name)

        def ious(kind, count, groups=groups):
            for group, examples in groups.items():
                given = {place: prompt_from(one.mask, kind) for place, one in enumerate(examples[:count])}
                yield list(map(iou, methods(group, images_of(examples), given).masks(), (one.mask for one in examples)))

        found = {kind: list(ious(kind, 1)) for kind in PROMPT_KINDS}
        row = {kind: mean(flat(group[1:] for group in found[kind])) for kind in PROMPT_KINDS}
        three = {"one_mask": found["mask"], "three_masks": ious("mask", 3)}
        yield {"set": name, **row, **{kind: mean(flat(group[3:] for group in one)) for kind, one in three.items()}}


@in_float32
def discovered(method, images):
    """The result of finding each of the first three things."""
    group = Group.read(hold_images(images), method)
    return [group.search(method, learnt) for learnt in discover_objects(method, group.images, 3)]


def discovery(data, methods):
    groups, firsts, bests = load_named_groups(data, "coco"), [], []
    for name, examples in groups.items():
        truths = [one.mask for one in examples]
        each = [list(result.maps) for result in discovered(methods.for_group(name), images_of(examples))]
        each = each or [[torch.zeros(truth.shape) for truth in truths]]
        firsts, bests = (
            firsts + each[0],
            bests + max(each, key=lambda maps, truths=truths: figures(maps, truths)["max_f"]),
        )
    truths = [one.mask for one in flat(groups.values())]
    yield {"task": "coco: max F of the first", "score": figures(firsts, truths)["max_f"]}
    yield {"task": "coco: max F of the best of three", "score": figures(bests, truths)["max_f"]}
    yield {
        "task": "three dreambooth subjects: images that go to the right one",
        "score": mean(sorted_rightly(data, methods)),
    }


def sorted_rightly(data, methods):
    """Each image goes to the thing of highest presence, and things are paired with subjects in the best way."""
    root, generator = Path(data, "dreambooth/images"), random.Random(6)
    subjects = [[root / folder / name for name in names] for folder, names in image_folders(root)]
    for _ in range(_MIXTURES):
        chosen = generator.sample(subjects, 3)
        subject = torch.tensor([place for place, paths in enumerate(chosen) for _ in paths])
        results = discovered(methods.for_group(None), flat(chosen))
        presence = torch.stack([torch.full((len(subject),), 0.5), *(result.presence for result in results)])
        counts = torch.zeros(4, 3).index_put_((presence.argmax(0), subject), torch.tensor(1.0), accumulate=True)[1:]
        yield counts[linear_sum_assignment(counts, maximize=True)].sum() / len(subject)
