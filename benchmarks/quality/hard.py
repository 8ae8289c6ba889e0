"""The hard cases: each a folder of `images`, `masks`, and where needed `instances` and `prompts.json`."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import cosal_torch as ct
from benchmarks.quality.scoring import box_iou, iou, mean
from cosal_torch.io.labels import read_mask

TILES = {"small": 4, "many": 3}
"""The cases that are about tiles."""


def _prompts(folder, names):
    listed = json.loads(file.read_text()) if (file := folder / "prompts.json").exists() else {}
    return {
        names.index(name): ct.Prompt(**given | ({"mask": folder / given["mask"]} if "mask" in given else {}))
        for name, given in listed.items()
    }


def _matches(found, numbers):
    """How many true objects have a found one at an IoU of a half."""
    ids = (found["masks"][:, 0] * torch.arange(1, len(found["masks"]) + 1)[:, None, None]).sum(0).numpy()
    shared = np.zeros((numbers.max() + 1, ids.max() + 1))
    np.add.at(shared, (numbers, ids), 1)
    overlaps = shared / (shared.sum(0) + shared.sum(1, keepdims=True) - shared).clip(1)
    return int((overlaps[1:, 1:] >= 0.5).any(1).sum())


def run_case(folder, method, extra_prompts=None):
    paths = sorted((folder / "images").iterdir())
    prompts = _prompts(folder, [path.name for path in paths]) | (extra_prompts or {})
    result = ct.cosaliency(paths, method, "cpu", prompts=prompts, tiles=TILES.get(folder.name, 1))
    return result, [read_mask(folder / f"masks/{path.stem}.png") for path in paths], prompts


def score_case(folder, method):
    """IoU is on the images without a prompt that hold the object. Instances are counted in every image."""
    result, truths, prompts = run_case(folder, method)
    pairs = [pair for place, pair in enumerate(zip(result.masks(), truths)) if place not in prompts]
    members = [(mask, truth) for mask, truth in pairs if truth.any()]
    row = {
        "case": folder.name,
        "iou": mean(iou(*pair) for pair in members),
        "worst": min(iou(*pair) for pair in members),
    }
    row["boxes_found"] = f"{sum(box_iou(*pair) >= 0.5 for pair in members)} of {len(members)}"
    if strangers := [mask for mask, truth in pairs if not truth.any()]:
        row["strangers_masked"] = f"{sum(bool(mask.any()) for mask in strangers)} of {len(strangers)}"
    if (folder / "instances").exists():
        numbers = [np.array(Image.open(path)).astype(int) for path in sorted((folder / "instances").iterdir())]
        counts = (
            f"{_matches(found, true)}/{len(found['scores'])}/{len(np.unique(true[true > 0]))}"
            for found, true in zip(result.instances(), numbers)
        )
        row["matched/found/true"] = " ".join(counts)
    return row


def hard(data, methods):
    for folder in sorted(Path(data, "hard").iterdir()):
        yield score_case(folder, methods.name)
