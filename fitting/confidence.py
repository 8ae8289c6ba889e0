"""Fit each method's estimate of mask IoU, on masks that were made by fits which had not seen their class."""

import argparse
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from scipy.stats import spearmanr

from benchmarks.quality.folds import FITS, FOLDS, fold_of
from benchmarks.quality.labelled import GROUP_SETS, load_named_groups
from benchmarks.quality.scoring import CrossValidated, images_of, iou
from cosal_torch.finishing.confidence import WEIGHTS_FILE
from cosal_torch.functional.masks.quality_cues import QualityCues, quality_cues
from cosal_torch.registry import METHODS

_RIDGE = 1e-3


def measure(methods, data):
    """-> each labelled image's signs, IoU, fold, and whether it has a mask."""
    for set_name in GROUP_SETS:
        for name, group in load_named_groups(data, set_name).items():
            result = methods(name, images_of(group))
            signs = quality_cues(result.shapes.masks, result.shapes.guides, result.working.maps, result.presence)
            ious = torch.tensor([iou(mask, example.mask) for mask, example in zip(result.masks(), group)])
            yield signs, ious, torch.full((len(group),), fold_of(name)), result.shapes.masks.any((1, 2))


def regress(signs, ious):
    """Logistic regression on the IoU itself -> weights and a bias."""
    mean, spread = signs.mean(0), signs.std(0) + 1e-6
    weights, bias = torch.zeros(signs.shape[1], requires_grad=True), torch.zeros((), requires_grad=True)
    optimiser = torch.optim.LBFGS([weights, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        total = F.binary_cross_entropy_with_logits((signs - mean) / spread @ weights + bias, ious)
        (total := total + _RIDGE * weights.square().sum()).backward()
        return total

    optimiser.step(loss)
    return (weights / spread).detach(), (bias - weights @ (mean / spread)).item()


def fit(methods, data):
    signs, ious, folds, has_mask = map(torch.cat, zip(*measure(methods, data)))
    held_out = torch.zeros_like(ious)
    for fold in range(FOLDS):
        weights, bias = regress(signs[has_mask & (folds != fold)], ious[has_mask & (folds != fold)])
        held_out[folds == fold] = (signs[folds == fold] @ weights + bias).sigmoid()
    held_out *= has_mask
    weights, bias = regress(signs[has_mask], ious[has_mask])
    return {
        "cross-validated": {
            "spearman": round(float(spearmanr(held_out, ious).statistic), 3),
            "mean_error": round((held_out - ious).abs().mean().item(), 3),
        },
        "weights": QualityCues(*(round(weight, 3) for weight in weights.tolist()))._asdict(),
        "bias": round(bias, 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--fits", type=Path, default=FITS)
    arguments, fitted = parser.parse_args(), json.loads(WEIGHTS_FILE.read_bytes())
    fitted |= {name: fit(CrossValidated(name, arguments.fits), arguments.data) for name in arguments.methods}
    WEIGHTS_FILE.write_text(json.dumps(fitted, indent=2) + "\n")
    print({name: one["cross-validated"] for name, one in fitted.items()})


if __name__ == "__main__":
    main()
