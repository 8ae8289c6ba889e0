"""What the fitting scripts share: images as a method sees them, juries, and one fit for each fold."""

import multiprocessing
import os

import torch

from benchmarks.quality.folds import FOLDS
from benchmarks.quality.labelled import PROMPT_KINDS, prompt_from
from cosal_torch.functional import resize, resize_images
from cosal_torch.functional.image.views import into_view
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.marking import draw_marks
from cosal_torch.methods.marks import confine_to_boxes
from cosal_torch.methods.stack import Stack

HELD_OUT = (*range(FOLDS), None)
"""The fit that holds no fold out is the one that ships."""


def viewed(image, masks, side):
    """An image and its (M, H, W) masks as a method sees them, and the first mask's marks for each kind of prompt."""
    stack = Stack.of(resize_images(image[None], side), torch.device("cpu"))
    planes = resize(masks[None].float(), (side, side))
    truths = into_view(planes, stack.views, torch.zeros(1, len(masks)))[0]
    visible = masks[0] if masks[0].any() else torch.ones_like(masks[0])
    marks = torch.stack([draw_marks([prompt_from(visible, kind)], visible.shape, side) for kind in PROMPT_KINDS])
    marks = confine_to_boxes(marks)[:, :2] / 255
    marks = into_view(marks.flatten(0, 1)[None], stack.views, marks.flatten(0, 1)[None, :, 0, 0])
    return stack.viewed()[0][0], truths, marks[0].unflatten(0, (-1, 2))


def one_group(count, prompted=0):
    """A group of distinct photos, of which the first `prompted` have prompts."""
    groups = Groups.of([count], torch.empty(0))
    votes = 1 - torch.eye(count) + 1e-6
    flags = (torch.arange(count) < prompted)[None] if prompted else None
    return groups, SupportWeights(groups.group, votes / votes.sum(1, keepdim=True), torch.ones(1, count), flags)


def in_processes(function, jobs):
    """`map`, with a core to each job. They are forked, so that they share what was prepared for them."""
    global _work

    def _work(job):
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        return function(job)

    if len(jobs) == 1:
        return [function(jobs[0])]
    with multiprocessing.get_context("fork").Pool(min(len(jobs), os.cpu_count())) as pool:
        return pool.map(_call, jobs, 1)


def _call(job):
    return _work(job)
