"""How prompts and `discover` score."""

import random
import string
from pathlib import Path

import torch
from scipy.optimize import linear_sum_assignment

import cosal_torch as ct
from benchmarks.quality.labelled import PROMPT_KINDS, load_named_groups, prompt_from
from benchmarks.quality.scoring import figures, flat, images_of, iou, mean
from cosal_torch.group import Group
from cosal_torch.io.folders import image_folders
from cosal_torch.io.originals import hold_images
from cosal_torch.methods.discovery import discover_objects
from cosal_torch.runtime.precision import in_float32

_MIXTURES, _SMALL_FOLDERS = 30, 20
_HARM = 0.2  # in IoU
_EXAMPLES_OF_A_CLASS = 5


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
def discovered(method, images, count=3):
    """The result of finding each of the first things."""
    group = Group.read(hold_images(images), method)
    return [group.search(method, learnt) for learnt in discover_objects(method, group.images, count)]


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
    subjects, generator = _subjects(data), random.Random(6)
    for _ in range(_MIXTURES):
        chosen = generator.sample(subjects, 3)
        subject = torch.tensor([place for place, paths in enumerate(chosen) for _ in paths])
        results = discovered(methods.for_group(None), flat(chosen))
        presence = torch.stack([torch.full((len(subject),), 0.5), *(result.presence for result in results)])
        counts = torch.zeros(4, 3).index_put_((presence.argmax(0), subject), torch.tensor(1.0), accumulate=True)[1:]
        yield counts[linear_sum_assignment(counts, maximize=True)].sum() / len(subject)


def corrections(data, methods):
    """Each group's worst image gets its true mask as a prompt: what that does to the others."""
    for name in "icoseg", "pascal", "coco", "davis":
        before, after = [], []
        for group, examples in load_named_groups(data, name).items():
            truths = [one.mask for one in examples]
            plain = list(map(iou, methods(group, images_of(examples)).masks(), truths))
            worst = plain.index(min(plain))
            corrected = methods(group, images_of(examples), {worst: prompt_from(truths[worst], "mask")})
            before += plain[:worst] + plain[worst + 1 :]
            after += [iou(*pair) for place, pair in enumerate(zip(corrected.masks(), truths)) if place != worst]
        harmed = mean(old - new > _HARM for old, new in zip(before, after))
        yield {"set": name, "others_iou": mean(before), "corrected": mean(after), "harmed": harmed}


def classes(data, methods):
    """Five images of each `pascal` class are learnt from. An object has the class of most of its labelled pixels."""
    groups = load_named_groups(data, "pascal")
    for is_prompted in False, True:
        things = {}
        for name, examples in groups.items():
            taught = examples[:_EXAMPLES_OF_A_CLASS]
            given = {place: prompt_from(one.mask, "mask") for place, one in enumerate(taught) if is_prompted}
            things[name] = ct.fit(images_of(taught), methods.name, "cpu", prompts=given)
        sorter, is_right = ct.Classes(things), []
        for number, examples in enumerate(groups.values(), 1):
            others = examples[_EXAMPLES_OF_A_CLASS:]
            for labels, one in zip(sorter.find(images_of(others)).label_maps(), others):
                counts = labels[one.mask].long().bincount(minlength=2)[1:]
                is_right.append(counts.any() and counts.argmax() + 1 == number)
        yield {"five images": "with masks" if is_prompted else "alone", "right_class": mean(is_right)}


def _subjects(data):
    root = Path(data, "dreambooth/images")
    return [[root / folder / name for name in names] for folder, names in image_folders(root)]


def small_folders(data, methods):
    """Two to four products of two or three photos each. A folder is right if each thing is one product's photos."""
    subjects, generator, is_right = _subjects(data), random.Random(7), []
    for _ in range(_SMALL_FOLDERS):
        chosen = generator.sample(subjects, generator.randint(2, 4))
        chosen = [generator.sample(paths, generator.randint(2, 3)) for paths in chosen]
        results = discovered(methods.for_group(None), paths := flat(chosen), len(chosen) + 1)
        found = ([path for path, one in zip(paths, result.presence) if one > 0.5] for result in results)
        is_right.append(sorted(found) == sorted(chosen))
    yield {"task": "small folders that are sorted exactly", "score": mean(is_right)}


def unrelated_products(data, methods):
    """One of the dogs stands for them all, since two dogs do share something."""
    subjects = list({paths[0].parent.name.rstrip(string.digits): paths for paths in _subjects(data)}.values())
    generator, present = random.Random(8), []
    for _ in range(_MIXTURES):
        photos = [generator.choice(paths) for paths in generator.sample(subjects, generator.randint(2, 6))]
        present += (methods(None, photos).presence > 0.5).tolist()
    yield {"groups": "different products", "called_present": mean(present)}
