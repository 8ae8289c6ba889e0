"""Running any method on groups of any lengths. Time is linear in a group's size, and memory is bounded.

The images may stay on the host: only chunks go to the device, and findings come back to where the images are.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.matching.groups import Groups
from cosal_torch.methods.exemplars import exemplars_first
from cosal_torch.methods.interface import Findings, Method
from cosal_torch.methods.marks import Marks
from cosal_torch.methods.stack import Seen, Stack
from cosal_torch.methods.support import SupportSet
from cosal_torch.registry import METHODS
from cosal_torch.runtime.chunks import chunk_budget, each_chunk, spans
from cosal_torch.runtime.side_by_side import cores_to_share, side_by_side


class Learnt(NamedTuple):
    support_set: SupportSet
    knowledge: Any
    """Of the method's own type."""


def learn(method: Method, exemplars: Seen, lengths: Sequence[int], **options: Any) -> tuple[Learnt, Findings]:
    groups = Groups.of(lengths, exemplars.stack.images)
    support_set = SupportSet.of(exemplars.stack, groups)
    knowledge, findings = method.learn(
        exemplars.description, groups, support_set.weights_for(exemplars.stack, groups.group), **options
    )
    is_shared = support_set.is_shared(METHODS[method.name].least_images)
    return Learnt(support_set, knowledge), exemplars.stack.settle(findings, is_shared[groups.group])


def find(method: Method, images: Seen, learnt: Learnt, group: Tensor | None = None) -> Findings:
    """`group` is each image's, where several groups were learnt."""
    group = torch.zeros_like(images.stack.keys) if group is None else group
    support_set = learnt.support_set
    findings = method.find(images.description, learnt.knowledge, support_set.weights_for(images.stack, group))
    is_shared = support_set.is_shared(METHODS[method.name].least_images)[group]
    return images.stack.settle(findings, is_shared & ~support_set.is_counter_example(images.stack, group))


def _blank_findings(images: Tensor) -> Findings:
    maps = images.new_empty(images[:, 0].shape, dtype=torch.float32)
    return Findings(maps, maps.new_empty(len(images)))


def _record(findings: Findings, indices: Tensor, found: Findings) -> None:
    for whole, part in zip(findings, found):
        whole.index_copy_(0, indices, part.to(whole.device))


def _run_in_chunks(method: Method, work: Callable[[slice], None], lengths: Sequence[int], device: torch.device) -> None:
    """Call `work` on runs of items that hold `lengths` images."""
    costs = [length * method.cost for length in lengths]
    if method.has_small_operators and (cores := cores_to_share(device)) > 1:
        # A thread's heap is given back to the system when it outgrows 64 MB, so their chunks are smaller.
        budget = min(chunk_budget(device) // 2, -(-sum(costs) // cores))
        side_by_side([partial(work, span) for span in spans(costs, budget)], device)
    else:
        for _ in each_chunk(work, costs, device):
            pass


def _stream(
    method: Method,
    stack: Stack,
    indices: Tensor,
    objects: Sequence[Learnt],
    device: torch.device,
    into: Sequence[Findings],
) -> None:
    def find_each(span: slice) -> None:
        seen = Seen.by(method, stack.take(indices[span], device))
        for learnt, findings in zip(objects, into):
            _record(findings, indices[span], find(method, seen, learnt))

    _run_in_chunks(method, find_each, [1] * len(indices), device)


def _order(stack: Stack, lengths: Sequence[int], count: int) -> Tensor:
    groups = Groups.of(lengths, stack.images)
    return exemplars_first(stack.keys, stack.signatures, stack.shows_something, stack.marks, groups, count)


def choose_exemplars(images: Tensor, count: int, device: torch.device, marks: Marks | None = None) -> Stack:
    """At most `count` of one group's (T, 3, S, S) uint8 images, on `device`."""
    stack = Stack.of(images, device, marks)
    return stack.take(_order(stack, [len(images)], count)[:count], device)


def learn_group(method: Method, images: Tensor, device: torch.device, marks: Marks | None = None) -> Learnt:
    exemplars = choose_exemplars(images, method.exemplars, device, marks)
    return learn(method, Seen.by(method, exemplars), [len(exemplars.images)])[0]


def find_in_stream(
    method: Method, images: Tensor, objects: Sequence[Learnt], device: torch.device, marks: Marks | None = None
) -> list[Findings]:
    """Find each object, learnt from one group, in (T, 3, S, S) uint8 images, which are described only once."""
    findings = [_blank_findings(images) for _ in objects]
    if len(images):
        indices = torch.arange(len(images), device=images.device)
        _stream(method, Stack.of(images, device, marks), indices, objects, device, findings)
    return findings


def find_in_groups(
    method: Method, images: Tensor, lengths: Sequence[int], device: torch.device, marks: Marks | None = None
) -> Findings:
    """Run on (T, 3, S, S) uint8 images in groups of `lengths`. With `marks`, all or none must have a prompt."""
    findings = _blank_findings(images)
    if not lengths:
        return findings
    stack = Stack.of(images, device, marks)
    order = _order(stack, lengths, method.exemplars)
    support_counts = [min(length, method.exemplars) for length in lengths]
    query_counts = [length - count for length, count in zip(lengths, support_counts)]
    exemplar_bounds = [0, *accumulate(support_counts)]
    other_bounds = [exemplar_bounds[-1] + bound for bound in [0, *accumulate(query_counts)]]

    def run_together(span: slice, exemplars: Tensor, others: Tensor) -> None:
        seen = Seen.by(method, stack.take(torch.cat([exemplars, others]), device))
        learnt, found = learn(method, seen.rows(slice(len(exemplars))), support_counts[span])
        _record(findings, exemplars, found)
        if len(others):
            group = Groups.of(query_counts[span], seen.stack.images).group
            _record(findings, others, find(method, seen.rows(slice(len(exemplars), None)), learnt, group))

    def run_streamed(exemplars: Tensor, others: Tensor) -> None:
        learnt, found = learn(method, Seen.by(method, stack.take(exemplars, device)), [len(exemplars)])
        _record(findings, exemplars, found)
        _stream(method, stack, others, [learnt], device, [findings])

    def run(span: slice) -> None:
        exemplars = order[exemplar_bounds[span.start] : exemplar_bounds[span.stop]]
        others = order[other_bounds[span.start] : other_bounds[span.stop]]
        if len(lengths[span]) > 1 or not len(others):
            return run_together(span, exemplars, others)
        if lengths[span.start] * method.cost <= chunk_budget(device):
            with suppress(torch.OutOfMemoryError):
                return run_together(span, exemplars, others)
        return run_streamed(exemplars, others)

    _run_in_chunks(method, run, lengths, device)
    return findings
