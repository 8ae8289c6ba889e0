"""The labelled image sets, and the harder tasks made from them.

A set is `NAME/images/GROUP/*` with `NAME/masks/GROUP/*.png`.
"""

import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from cosal_torch.functional import mask_boxes, resize
from cosal_torch.io.folders import counterparts, image_folders
from cosal_torch.io.images import read_image
from cosal_torch.io.labels import read_mask
from cosal_torch.prompt import Prompt

GROUP_SETS = ("imagepair", "icoseg", "msrc", "pascal", "coco", "davis")
REFINED_SETS = ("icoseg", "pascal", "coco", "davis")


class Example(NamedTuple):
    image: torch.Tensor
    mask: torch.Tensor


class Flip(NamedTuple):
    """Images of two groups side by side; for each half, its object's mask and five companions as (group, place)."""

    image: torch.Tensor
    masks: torch.Tensor
    companions: list[list[tuple[int, int]]]


def load_named_groups(data, name, only=None):
    images, masks = Path(data, name, "images"), Path(data, name, "masks")
    return {
        folder.as_posix(): [
            Example(read_image(images / folder / file), read_mask(mask))
            for file, mask in zip(files, counterparts(files, masks / folder))
        ]
        for folder, files in image_folders(images)
        if only is None or folder.as_posix() in only
    }


def load_groups(data, name):
    return list(load_named_groups(data, name).values())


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


PROMPT_KINDS = ("mask", "box", "click")


def prompt_from(mask, kind):
    """The true mask, the box of its largest piece, or a click at that piece's innermost point."""
    if kind == "mask":
        return Prompt(mask=mask)
    pieces, _ = ndimage.label(mask.numpy())
    largest = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    if kind == "box":
        left, top, right, bottom = mask_boxes(torch.from_numpy(largest)).tolist()
        return Prompt(box=(left, top, right + 1, bottom + 1))
    depths = ndimage.distance_transform_edt(np.pad(largest, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depths.argmax(), depths.shape)
    return Prompt(points=[(x, y)])
