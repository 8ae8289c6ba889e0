"""Groups on plain backgrounds, like product photos. The labelled sets have none, nor many distractors."""

import random

import torch

from benchmarks.quality.labelled import Example
from cosal_torch.functional import mask_boxes, resize
from cosal_torch.functional.image.colour import round_to_uint8

SIDE = 224


def _cut_out(example):
    """-> (4, h, w): colours and mask, cropped to the object."""
    left, top, right, bottom = mask_boxes(example.mask).long().tolist()
    return torch.cat([example.image, example.mask[None]])[:, top : bottom + 1, left : right + 1].float()


def _shape(colour, power):
    axis = torch.linspace(-1, 1, 64).abs() ** power
    return torch.cat([colour.expand(3, 64, 64), (axis[:, None] + axis <= 1)[None]])


def _colours(count, generator):
    """Colours that differ clearly from each other; the first is often white, grey or black."""
    colours = [torch.full((3, 1, 1), generator.choice([255.0, 255.0, 128.0, 0.0]))] * (generator.random() < 0.6)
    while len(colours) < count:
        colour = torch.tensor([generator.uniform(0, 255) for _ in range(3)])[:, None, None]
        colours += [colour] * all((colour - other).norm() > 75 for other in colours)
    return colours


def _paste(canvas, piece, share, generator):
    """-> where it went. It may touch the border."""
    height, width = (max(3, round(length * share * SIDE / max(piece.shape[1:]))) for length in piece.shape[1:])
    top, left = (min(max(generator.randint(-15, SIDE - length + 15), 0), SIDE - length) for length in (height, width))
    layer = torch.zeros(4, SIDE, SIDE)
    layer[:, top : top + height, left : left + width] = resize(piece[None], (height, width))[0]
    canvas.lerp_(layer[:3], layer[3])
    return layer[3] > 0.5


def collages(groups, count, seed, shapes_distract=True, have_rivals=False):
    """Each group shares an object from one of `groups`, or a flat shape, and may have a distractor per image.

    With `have_rivals`, all the images of a group have the same distractor, so only a prompt can tell them apart.
    """
    generator, noise = random.Random(seed), torch.Generator().manual_seed(seed)
    for _ in range(count):
        length, is_shape = generator.choice([2, 2, 3, 5]), generator.random() < 0.35
        backdrop, tint, *others = _colours(2 + 2 * length, generator)
        source, *other_sources = generator.sample(groups, 1 + length)
        is_distracted = have_rivals or (generator.random() < 0.5 and (shapes_distract or not is_shape))
        backdrop_varies, grain = generator.random() < 0.3, generator.choice([0, 0, 2, 6])
        share, power = 0.06 * 10 ** generator.random(), generator.choice([1, 2, 8])
        group = []
        for index, other in enumerate(other_sources):
            canvas = (others[length + index] if backdrop_varies else backdrop).repeat(1, SIDE, SIDE)
            if is_distracted:
                colour, photos = (others[0], other_sources[0]) if have_rivals else (others[index], other)
                piece = _shape(colour, generator.choice([2, 8])) if is_shape else _cut_out(generator.choice(photos))
                _paste(canvas, piece, generator.uniform(0.15, 0.5), generator)
            piece = _shape(tint, power) if is_shape else _cut_out(source[index % len(source)])
            mask = _paste(canvas, piece, max(share, 0.2 * is_distracted) * generator.uniform(0.8, 1.25), generator)
            group.append(Example(round_to_uint8(canvas + grain * torch.randn(canvas.shape, generator=noise)), mask))
        yield group
