"""Fit the network that weighs SAM's proposals against a map: once for each fold, and once on everything.

It learns from the maps of `semantic`, which was not trained on these photos.
"""

import argparse
import json
import random
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F

from benchmarks.quality.folds import FITS, fold_of
from benchmarks.quality.labelled import REFINED_SETS, load_named_groups
from benchmarks.quality.scoring import CPU, CrossValidated, images_of, iou, mean
from cosal_torch.finishing.refining.fusion import WEIGHTS_FILE, Evidence, Fusion
from cosal_torch.finishing.refining.refiner import Refiner
from cosal_torch.finishing.refining.sam import OUTLINE_SIDE, SIDE
from cosal_torch.functional import resize, resize_images
from cosal_torch.registry import REFINERS
from cosal_torch.runtime.precision import in_float32
from fitting.common import HELD_OUT, in_processes
from fitting.descent import descend

IMAGES_PER_STEP = 8
PIXEL_STRIDE = 7


class Case(NamedTuple):
    set: str
    fold: int
    evidence: Evidence
    truth: torch.Tensor

    def pixels(self, chosen):
        holds, pixel_cues = self.evidence.holds[..., chosen].float(), self.evidence.pixel_cues[..., chosen]
        return self.evidence._replace(holds=holds, pixel_cues=pixel_cues), self.truth[:, chosen]


@in_float32
def gather_cases(data, methods):
    refiner, cases = Refiner(REFINERS["sam"], CPU), []
    for set_name in REFINED_SETS:
        for name, group in load_named_groups(data, set_name).items():
            result = methods(name, images_of(group))
            for (image, truth), mask, saliency in zip(group, result.shapes.masks, result.working.maps):
                if mask.any():
                    _, evidence = refiner.gather(resize_images(image[None], SIDE), mask[None], saliency[None])
                    shares = resize(truth[None, None].float(), (OUTLINE_SIDE,) * 2).flatten(1)
                    cases.append(Case(set_name, fold_of(name), evidence._replace(holds=evidence.holds.half()), shares))
    return cases


def fit(cases, steps, held_out):
    torch.manual_seed(0)
    fusion, generator, cases = Fusion(), random.Random(0), [case for case in cases if case.fold != held_out]
    counts = Counter(case.set for case in cases)
    weights = [counts[case.set] ** -0.5 for case in cases]

    def loss_of(case):
        evidence, truth = case.pixels(slice(generator.randrange(PIXEL_STRIDE), None, PIXEL_STRIDE))
        logits = fusion(evidence)
        shared = (logits.sigmoid() * truth).sum()
        soft_iou = (shared + 0.1) / (logits.sigmoid().sum() + truth.sum() - shared + 0.1)
        return (1 - soft_iou + F.binary_cross_entropy_with_logits(logits, truth) / 2) / IMAGES_PER_STEP

    descend(fusion, lambda: sum(map(loss_of, generator.choices(cases, weights, k=IMAGES_PER_STEP))), steps, 1e-2)
    return safetensors.torch.save(fusion.state_dict())


def held_out_iou(case, fits):
    fusion, (evidence, truth) = Fusion(), case.pixels(slice(None))
    fusion.load_state_dict(safetensors.torch.load(fits[case.fold]))
    return iou(fusion(evidence) > 0, truth > 0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--fits", type=Path, default=FITS)
    parser.add_argument("--output", type=Path, default=WEIGHTS_FILE)
    arguments = parser.parse_args()
    cases = gather_cases(arguments.data, CrossValidated("semantic", arguments.fits))
    fits = dict(zip(HELD_OUT, in_processes(partial(fit, cases, arguments.steps), HELD_OUT)))
    for held_out, saved in fits.items():
        (arguments.fits / f"fusion-{held_out}.safetensors").write_bytes(saved)
    scores = {
        name: round(mean(held_out_iou(case, fits) for case in cases if case.set == name), 3) for name in REFINED_SETS
    }
    metadata = {f"cross-validated IoU at {OUTLINE_SIDE} pixels": json.dumps(scores)}
    arguments.output.write_bytes(safetensors.torch.save(safetensors.torch.load(fits[None]), metadata))
    print(scores)


if __name__ == "__main__":
    main()
