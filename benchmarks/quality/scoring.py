"""Scoring with fits that have not seen the class."""

import pickle

import numpy as np
import safetensors.torch
import torch
import torchvision
from scipy import ndimage

from benchmarks.quality.folds import fold_of
from cosal_torch import metrics
from cosal_torch.finishing.refiners import choose_refiner, load_refiner
from cosal_torch.functional import mask_boxes
from cosal_torch.group import Group
from cosal_torch.io.originals import hold_images
from cosal_torch.methods import create_method
from cosal_torch.runtime.precision import in_float32

CPU = torch.device("cpu")
HEADLINE = ("max_f", "adaptive_f", "s_measure", "mae")
BOUNDARY_REACH = 2
SPECK_SHARE = 1 / 20_000


class CrossValidated:
    """Runs a method with the fit that held a group's class out. With no folder of `fits`, it runs what ships."""

    def __init__(self, name, fits):
        self.name, self._fits, self.method = name, fits, create_method(name)

    def for_group(self, group):
        """The method, set up for the named group. A group of no known class, or None, gets the fit on everything."""
        if self._fits and self.name == "appearance":  # no other was fitted to these sets
            self.method.weights = pickle.loads((self._fits / f"appearance-{fold_of(group)}.pickle").read_bytes())
        return self.method

    @in_float32
    def __call__(self, group, images, prompts=None, refine=None):
        method, refiner = self.for_group(group), choose_refiner(refine, None, CPU)
        if refiner and self._fits:
            fusion = safetensors.torch.load_file(self._fits / f"fusion-{fold_of(group)}.safetensors")
            load_refiner(refiner, CPU).fusion.load_state_dict(fusion)
        result = Group.read(hold_images(images), method, prompts, refiner).find(method)
        if refiner:
            result.shapes  # noqa: B018 - made now, before another fold's fit is loaded
        return result


def flat(groups):
    return [item for group in groups for item in group]


def mean(values):
    return float(np.mean([float(value) for value in values]))


def images_of(examples):
    return [example.image for example in examples]


def figures(maps, truths):
    return metrics.summarise(
        metrics.mean_scores(metrics.score(one[None], truth[None]) for one, truth in zip(maps, truths))
    )


def max_f(methods, groups):
    maps = (one for name, group in groups.items() for one in methods(name, images_of(group)).maps)
    return figures(maps, (example.mask for group in groups.values() for example in group))["max_f"]


def iou(mask, truth):
    return float((mask & truth).sum() / (mask | truth).sum().clamp(min=1))


def box_iou(mask, truth):
    return float(torchvision.ops.box_iou(mask_boxes(mask)[None], mask_boxes(truth)[None]).nan_to_num())


def boundary_f(mask, truth):
    outlines = [one.numpy() & ~ndimage.binary_erosion(one.numpy(), border_value=1) for one in (mask, truth)]
    if not all(outline.any() for outline in outlines):
        return 0.0
    near = [ndimage.distance_transform_edt(~outline) <= BOUNDARY_REACH for outline in outlines]
    precision, recall = near[1][outlines[0]].mean(), near[0][outlines[1]].mean()
    return float(2 * precision * recall / max(precision + recall, 1e-9))


def is_speckled(mask):
    """More than two tiny pieces or holes."""
    areas = [np.bincount(ndimage.label(side)[0].ravel())[1:] for side in (mask.numpy(), ~mask.numpy())]
    return bool((np.concatenate(areas) < SPECK_SHARE * mask.numel()).sum() > 2)
