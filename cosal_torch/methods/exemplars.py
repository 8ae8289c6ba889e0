"""Choosing the images of a group to learn from, by their content alone, so that their order makes no difference."""

import torch
from torch import Tensor

from cosal_torch.functional.matching.copies import vote_shares
from cosal_torch.functional.matching.groups import Groups
from cosal_torch.methods.marks import Marks

_SHORTLIST = 256  # images of a group that are compared for near-copies
_WHOLE_VOTE = 1 << 10  # shares are summed as whole numbers, which repeats on CUDA
_FIRST_POSITIVE, _NEGATIVE, _POSITIVE, _CHOSEN, _SHORTLISTED, _OTHER, _SPARE_COUNTER_EXAMPLE = range(7)
_POSITIVE_QUOTA, _NEGATIVE_QUOTA = 0.75, 0.5  # of the exemplars, so that neither kind of mark crowds the other out


def content_keys(images: Tensor) -> Tensor:
    """(T, 3, S, S) uint8 -> (T,) int64, rising with brightness, and all but never equal for different images."""
    rows = images.flatten(1, 2).sum(2, dtype=torch.int32).long()
    tie_break = (rows * torch.arange(rows.shape[1], device=images.device)).sum(1)
    tie_break = tie_break + images[..., : images.shape[3] // 2].sum((1, 2, 3), dtype=torch.int32)
    return rows.sum(1) * 2**30 + tie_break % 2**30


def _priorities(signatures: Tensor, can_vote: Tensor, groups: Groups, order: Tensor, count: int) -> Tensor:
    """(T,), for the images in `order`: `count` are chosen at even steps through their group's votes."""
    place = torch.arange(min(max(groups.lengths), _SHORTLIST), device=order.device)
    listed = groups.counts.clamp(max=_SHORTLIST)[:, None]
    slots = groups.starts[:, None] + place % listed * groups.counts[:, None] // listed
    shares = vote_shares(signatures[order[slots]], can_vote[order[slots]] & (place < listed))
    shares = (shares * _WHOLE_VOTE).round().long()
    before, total = shares.cumsum(1) - shares, shares.sum(1, keepdim=True).clamp(min=1)
    is_chosen = (before * count + total // 2) % total < shares * count
    listed_priorities = torch.where(is_chosen, _CHOSEN, _SHORTLISTED).flatten()
    return torch.full_like(order, _OTHER).scatter_reduce_(0, slots.flatten(), listed_priorities, "amin")


def _with_marks(priorities: Tensor, marks: Marks, groups: Groups, count: int) -> Tensor:
    def first_of(flags: Tensor, quota: float) -> Tensor:
        before = flags.cumsum(0) - flags.long()
        return flags & (before - before[groups.starts][groups.group] < quota * count)

    is_positive = marks.is_positive
    return (
        priorities.masked_fill(marks.is_absent, _SPARE_COUNTER_EXAMPLE)
        .masked_fill_(first_of(marks.is_marked & ~is_positive, _NEGATIVE_QUOTA), _NEGATIVE)
        .masked_fill_(is_positive, _POSITIVE)
        .masked_fill_(first_of(is_positive, _POSITIVE_QUOTA), _FIRST_POSITIVE)
    )


def exemplars_first(
    keys: Tensor, signatures: Tensor, can_vote: Tensor, marks: Marks | None, groups: Groups, count: int
) -> Tensor:
    """(T,) image indices: up to `count` exemplars of each group in turn, then the other images of each in turn.

    Marked images are exemplars. The rest are spread from dark to bright, with a burst counting as one photo.
    """
    order = keys.argsort(stable=True)
    order = order[groups.group[order].argsort(stable=True)]
    if max(groups.lengths) <= count:
        return order
    priorities = _priorities(signatures, can_vote, groups, order, count)
    if marks is not None:
        priorities = _with_marks(priorities, marks._replace(rows=marks.rows[order]), groups, count)
    priorities = priorities * (groups.counts > count)[groups.group]  # a small group keeps the order it has alone
    order = order[(groups.group * (_SPARE_COUNTER_EXAMPLE + 1) + priorities).argsort(stable=True)]
    return order[(groups.places() >= count).int().argsort(stable=True)]
