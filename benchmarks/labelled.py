"""The labelled image sets, and the harder tasks made from them.

A set is `NAME/images/GROUP/*` with `NAME/masks/GROUP/*.png`.
"""

import random
from pathlib import Path
from typing import NamedTuple

import torch

from cosal_torch.data import GroupFolder
from cosal_torch.functional import resize
from cosal_torch.io.images import read_image, read_mask

GROUP_SETS = ("imagepair", "icoseg", "msrc", "pascal")


class Example(NamedTuple):
    image: torch.Tensor
    mask: torch.Tensor


class Flip(NamedTuple):
    """Images of two groups side by side; for each half, its object's mask and five companions as (group, place)."""

    image: torch.Tensor
    masks: torch.Tensor
    companions: list[list[tuple[int, int]]]


def load_groups(data, name):
    folder = GroupFolder(Path(data, name, "images"), Path(data, name, "masks"))
    return [
        [Example(read_image(image), read_mask(mask)) for image, mask in zip(images, masks)]
        for images, masks in zip(folder.groups, folder.masks)
    ]


def flips(groups, count, seed):
    generator = random.Random(seed)
    large = [index for index, group in enumerate(groups) if len(group) > 5]
    for _ in range(count):
        drawn = [
            [(g, place) for place in generator.sample(range(len(groups[g])), 6)] for g in generator.sample(large, 2)
        ]
        halves = []
        for side, ((group, place), *_) in enumerate(drawn):
            image, mask = groups[group][place]
            planes = torch.cat([image, *(mask[None] * (side == half) for half in (0, 1))]).float()
            halves.append(resize(planes[None], (256, round(256 * mask.shape[1] / mask.shape[0])))[0])
        joined = torch.cat(halves, 2).round()
        yield Flip(joined[:3].to(torch.uint8), joined[3:].bool(), [members[1:] for members in drawn])


def strangers(groups, index, count, generator):
    """`count` members of as many groups other than the one at `index`."""
    others = generator.sample([other for other in range(len(groups)) if other != index], count)
    return [generator.choice(groups[other]) for other in others]
