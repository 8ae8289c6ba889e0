"""The groups that `semantic` is fitted on: crops of the labelled photos, mosaics of them, and bare textures."""

import random
from collections import Counter
from typing import NamedTuple

import torch
import torch.nn.functional as F
from tqdm import tqdm

from benchmarks.quality.folds import FOLDS, class_of, fold_of
from benchmarks.quality.groups import texture
from benchmarks.quality.labelled import GROUP_SETS, Example, load_named_groups
from cosal_torch.functional import resize
from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.functional.matching.patches import Patches
from cosal_torch.methods.semantic.description import Sight
from cosal_torch.methods.semantic.networks import FINENESS
from cosal_torch.runtime.precision import network_dtype
from fitting.common import viewed

SETS = (*GROUP_SETS, "clothes", "coco-single")
CROPS = {"clothes": 5, "davis": 3, "coco": 2, "pascal": 2, "imagepair": 3}  # of each photo; one in the other sets
MOSAIC_SETS = ("imagepair", "icoseg", "msrc", "pascal", "coco", "coco-single")
TEXTURE_SETS = ("imagepair", "icoseg", "msrc", "davis")
LEAST_CROP, LEAST_KEPT = 0.6, 0.6
_KEPT_AS = network_dtype(torch.device("cpu"))


class View(NamedTuple):
    """One image as the method sees it, in the precision that the fit computes in."""

    sight: Sight
    truth: torch.Tensor  # (s, s), at the size of the sharpened map
    marks: torch.Tensor  # (kinds of prompt, 2, s, s)
    is_mosaic: bool = False


class Source(NamedTuple):
    """One labelled group. `photos` has the views of each photo, the uncropped one first."""

    set: str
    name: str
    photos: list[list[View]]
    mosaics: list[View]
    textures: list[View]


def _map_sight(function, *sights):
    patches = Patches(*map(function, *(sight.patches for sight in sights)))
    return Sight(patches, *map(function, *(sight[1:] for sight in sights)))


def join(views):
    """The sights of several views as one."""
    sight = _map_sight(lambda *fields: torch.cat(fields), *(view.sight for view in views))
    return sight._replace(lab=sight.lab.float(), bins=sight.bins.long())


@torch.no_grad()
def see(method, image, masks):
    """A view of the image for each of its (M, H, W) masks."""
    side, views, sight = FINENESS * method.side, [], None
    for mask in masks:
        shown, truths, marks = viewed(image, mask[None], method.size)
        if sight is None:
            sight = _map_sight(
                lambda one: one.to(_KEPT_AS) if one.is_floating_point() else one.short(), method.see(shown[None])
            )
        planes = F.adaptive_avg_pool2d(torch.cat([truths, marks.flatten(0, 1)]), side).to(_KEPT_AS)
        views.append(View(sight, planes[0], planes[1:].unflatten(0, (-1, 2)), len(masks) > 1))
    return views


def _window(size, shares, generator):
    height, width = (max(1, round(length * share)) for length, share in zip(size, shares))
    top, left = generator.randint(0, size[0] - height), generator.randint(0, size[1] - width)
    return slice(top, top + height), slice(left, left + width)


def cropped(example, flip, generator):
    image, mask = example
    for _ in range(20):
        rows, columns = _window(mask.shape, [generator.uniform(LEAST_CROP, 1) for _ in range(2)], generator)
        if mask[rows, columns].sum() >= LEAST_KEPT * mask.sum():
            image, mask = image[:, rows, columns], mask[rows, columns]
            break
    return Example(image.flip(2), mask.flip(1)) if flip else Example(image, mask)


def mosaic(examples, side, generator):
    """Two or four photos in one, so that only the group can say which object is meant."""
    down, across = (round(side * generator.uniform(0.35, 0.65)) for _ in range(2))
    rows, columns, whole = (
        [slice(0, down), slice(down, side)],
        [slice(0, across), slice(across, side)],
        [slice(0, side)],
    )
    rows, columns = (rows, columns) if len(examples) == 4 else generator.choice([(rows, whole), (whole, columns)])
    image, masks = torch.zeros(3, side, side), torch.zeros(len(examples), side, side)
    for example, mask, (row, column) in zip(examples, masks, [(r, c) for r in rows for c in columns]):
        planes = torch.cat([example.image, example.mask[None]]).float()
        cell = resize(planes[None], (row.stop - row.start, column.stop - column.start))[0]
        image[:, row, column], mask[row, column] = cell[:3], cell[3]
    return round_to_uint8(image), masks > 0.5


def _add_mosaics(method, sources, examples, count, generator):
    """Each is of one fold's classes, so that it can be held out with them."""
    for fold in tqdm([fold % FOLDS for fold in range(count)], "mosaics", disable=None):
        pool = [place for place, one in enumerate(sources) if one.set in MOSAIC_SETS and fold_of(one.name) == fold]
        drawn = generator.choices(
            pool, [min(len(examples[place]), 20) for place in pool], k=generator.choice([2, 2, 4])
        )
        places = list({class_of(sources[place].name): place for place in drawn}.values())
        places = places if len(places) == 4 else places[:2]
        if len(places) > 1:
            image, masks = mosaic([generator.choice(examples[place]) for place in places], method.size, generator)
            for place, view in zip(places, see(method, image, masks)):
                sources[place].mosaics.append(view)


def gather_sources(method, data, mosaics):
    generator, sources, examples = random.Random(0), [], []
    groups = [(name, *group) for name in SETS for group in load_named_groups(data, name).items()]
    for set_name, name, group in tqdm(groups, "photos", disable=None):
        photos = []
        for example in group:
            crops = [cropped(example, index % 2 == 0, generator) for index in range(CROPS.get(set_name, 1))]
            photos.append([see(method, image, mask[None])[0] for image, mask in [example, *crops]])
        crops = [texture(generator.choice(group), generator) for _ in range(5 if set_name in TEXTURE_SETS else 0)]
        textures = [
            see(method, crop, torch.zeros_like(crop[:1], dtype=torch.bool))[0] for crop in crops if crop is not None
        ]
        sources.append(Source(set_name, name, photos, [], textures))
        examples.append(group)
    _add_mosaics(method, sources, examples, mosaics, generator)
    return [source for source in sources if len(source.photos) > 1]


def draw_source(sources, set_weights, generator):
    counts = Counter(source.set for source in sources)
    return generator.choices(sources, [set_weights.get(source.set, 0) / counts[source.set] for source in sources])[0]


def draw_views(source, least, most, generator, mosaic_share=0.15):
    count = min(len(source.photos), generator.randint(least, most))
    views = [generator.choice(photo) for photo in generator.sample(source.photos, count)]
    if generator.random() < mosaic_share:
        mosaics = generator.sample(source.mosaics, min(len(source.mosaics), generator.randint(1, count)))
        views[: len(mosaics)] = mosaics
    return views


def draw_strangers(sources, source, count, generator):
    """Photos of other classes, mostly of the same set, where the kindred ones are."""
    others = [one for one in sources if class_of(one.name) != class_of(source.name) and one.set in GROUP_SETS]
    weights = [5 if one.set == source.set else 1 for one in others]
    return [generator.choice(generator.choice(one.photos)) for one in generator.choices(others, weights, k=count)]
