"""Choosing a group's exemplars, and weighing their votes."""

import numpy as np
from numpy import ndarray

from cosal_torch.reference.image import gaussian_blur
from cosal_torch.reference.views import View


def sameness(rows: list[View], columns: list[View]) -> ndarray:
    """1 for near-copies, and 0 for different photos."""

    def signatures(views: list[View]) -> ndarray:
        details = np.array([(view.thumbnail - gaussian_blur(view.thumbnail, 2.0)).ravel() for view in views])
        return details / np.maximum(np.linalg.norm(details, axis=1, keepdims=True), 1)

    return np.clip((signatures(rows) @ signatures(columns).T - 0.62) / 0.16, 0, 1)


def vote_shares(views: list[View]) -> ndarray:
    can_vote = np.array([view.shows_something for view in views])
    return can_vote / np.maximum(sameness(views, views) @ can_vote, 1)


def support_weights(views: list[View], exemplars: int) -> tuple[ndarray, ndarray]:
    """-> the (N, K) votes of the first K on each image, and their (K,) shares."""
    shares = vote_shares(views[:exemplars])
    votes = shares * (1 - sameness(views, views[:exemplars]) + 1e-6)
    return votes / np.maximum(votes.sum(1, keepdims=True), 1e-12), shares


def exemplars_first(images: list[ndarray], views: list[View], count: int) -> ndarray:
    """Indices: `count` exemplars at even steps through the votes, from dark to bright, then the rest."""
    stack, total = np.stack(images).astype(np.int64), len(images)
    rows = stack.sum(2).transpose(0, 2, 1).reshape(total, -1)
    tie_break = rows @ np.arange(rows.shape[1]) + stack[:, :, : stack.shape[2] // 2].sum((1, 2, 3))
    order = np.lexsort([tie_break % 2**30, rows.sum(1)])
    if total <= count:
        return order
    listed = np.arange(min(total, 256)) * total // min(total, 256)
    shares = np.round(1024 * vote_shares([views[index] for index in order[listed]])).astype(int)
    whole = max(shares.sum(), 1)
    priorities = np.full(total, 2)
    priorities[listed] = ((shares.cumsum() - shares) * count + whole // 2) % whole >= shares * count
    return order[priorities.argsort(kind="stable")]
