"""Corrupting labelled examples as real photos are corrupted: frames, bad exposure, bursts and tight trimming."""

import io

import numpy as np
import torch
from PIL import Image

from benchmarks.quality.labelled import Example
from cosal_torch.functional import mask_boxes, resize
from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.io.images import read_image


def as_jpeg(image, quality=80):
    file = io.BytesIO()
    Image.fromarray(image.permute(1, 2, 0).contiguous().numpy()).save(file, "JPEG", quality=quality)
    return read_image(Image.open(file))


def padded(example, depths, colour):
    """`depths` are pixels at the top, bottom, left and right."""
    top, bottom, left, right = depths
    height, width = example.mask.shape
    image = torch.tensor(colour, dtype=torch.uint8)[:, None, None].repeat(
        1, top + height + bottom, left + width + right
    )
    image[:, top : top + height, left : left + width] = example.image
    return Example(image, torch.nn.functional.pad(example.mask, (left, right, top, bottom)))


def letterboxed(example, colour):
    height, width = example.mask.shape
    down, across = max(0, width - height) // 2, max(0, height - width) // 2
    return padded(example, (down, down, across, across), colour)


def _after_jpeg(example):
    return Example(as_jpeg(example.image), example.mask)


WHITE, BLACK = (255, 255, 255), (0, 0, 0)
FRAMES = {
    "2-pixel black frame": lambda one: padded(one, (2,) * 4, BLACK),
    "5-pixel white frame": lambda one: padded(one, (5,) * 4, WHITE),
    "10-pixel red frame, JPEG": lambda one: _after_jpeg(padded(one, (10,) * 4, (190, 30, 40))),
    "32-pixel white mat": lambda one: padded(one, (32,) * 4, WHITE),
    "60-pixel grey mat, JPEG": lambda one: _after_jpeg(padded(one, (60,) * 4, (128, 128, 128))),
    "cream mat in a brown frame": lambda one: padded(padded(one, (24,) * 4, (240, 230, 200)), (12,) * 4, (70, 40, 20)),
    "letterbox": lambda one: letterboxed(one, BLACK),
    "scanner's edge, JPEG": lambda one: _after_jpeg(padded(one, (0, 9, 14, 0), (20, 20, 20))),
}


def darkened(example, stops=2):
    """Less light, rather than lower levels."""
    levels = example.image / 255
    light = torch.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92) / 2**stops
    levels = torch.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return Example(round_to_uint8(levels, 255), example.mask)


def greyed(example):
    grey = round_to_uint8(torch.tensordot(torch.tensor([0.299, 0.587, 0.114]), example.image.float(), 1))
    return Example(grey.expand(3, -1, -1), example.mask)


def burst(example, count, seed=0):
    """Near-copies, as from a hand-held camera: each a little moved, brighter or darker, and compressed anew."""
    generator, size = np.random.default_rng(seed), tuple(example.mask.shape)
    for _ in range(count):
        top, bottom, left, right = (generator.random(4) * 0.03 * np.repeat(size, 2)).astype(int)
        planes = torch.cat([example.image * generator.uniform(0.95, 1.05), example.mask[None]]).float()
        moved = resize(planes[None, :, top : size[0] - bottom, left : size[1] - right], size)[0]
        yield Example(as_jpeg(round_to_uint8(moved[:3])), moved[3] > 0.5)


def on_backdrop(example, margins, colour=WHITE):
    """The object alone, with margins above and beside it that are shares of its height and width."""
    left, top, right, bottom = mask_boxes(example.mask).long().tolist()
    image = example.image.where(example.mask, torch.tensor(colour, dtype=torch.uint8)[:, None, None])
    trimmed = Example(image[:, top : bottom + 1, left : right + 1], example.mask[top : bottom + 1, left : right + 1])
    down, across = (round(share * length) for share, length in zip(margins, trimmed.mask.shape))
    return padded(trimmed, (down, down, across, across), colour)
