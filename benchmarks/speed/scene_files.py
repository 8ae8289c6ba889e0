"""Inputs for timing."""

import shutil
from itertools import cycle
from pathlib import Path

import torch
from PIL import Image

from cosal_torch.bench.scenes import scenes
from cosal_torch.io.originals import read_shrunk

EXAMPLES = Path(__file__).parents[2] / "examples/images"


def example_pair(side):
    return torch.stack([read_shrunk(path, side)[0] for path in sorted(EXAMPLES.glob("cup/*.jpg"))[:2]])


def write_tree(root, groups, count, side):
    for index, group in enumerate(scenes(min(groups, 50), count, side)):
        (root / f"0-{index}").mkdir(parents=True)
        for place, image in enumerate(group.movedim(1, -1).numpy()):
            Image.fromarray(image).save(root / f"0-{index}/{place}.jpg", quality=90)
    for index in range(50, groups):
        shutil.copytree(root / f"0-{index % 50}", root / f"{index // 50}-{index % 50}")
    return root


def write_mixed_tree(root, count, size):
    """Groups of 2 to 16 JPEGs of `size`, until there are at least `count` -> how many there are."""
    lengths, written = range(2, 17), 0
    for index, length in enumerate(cycle(lengths)):
        if written >= count:
            break
        if index >= len(lengths):
            shutil.copytree(root / str(index % len(lengths)), root / str(index))
        else:
            (root / str(index)).mkdir()
            for place, image in enumerate(scenes(1, length, min(*size, 480), index)[0].movedim(1, -1).numpy()):
                Image.fromarray(image).resize(size).save(root / f"{index}/{place}.jpg", quality=90)
        written += length
    return written
