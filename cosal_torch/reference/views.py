"""The view of a working image that methods are shown: unframed, with room round a trimmed object, and well exposed.

The four sides are in the order top, bottom, left, right.
"""

import numpy as np
from numpy import ndarray

from cosal_torch.reference.image import round_to_uint8

_OPPOSITE, _MET = [1, 0, 3, 2], [[2, 3], [2, 3], [0, 1], [0, 1]]


def _peel(lines: ndarray, depths: ndarray, side: int) -> ndarray:
    """(4, depth, along, 3) lines and (4,) depths -> the depths past one more band of a single colour."""
    places, deepest = (np.arange(lines.shape[2]) + 0.5) * side / lines.shape[2], lines.shape[1] - 1

    def share(flags: ndarray, ends: ndarray) -> ndarray:
        between = (places >= ends[0]) & (places < side - ends[1])
        return flags @ between.astype(float) / max(between.sum(), 1)

    starts, runs, differs = depths + (depths > 0), np.zeros(4, int), []
    for index, (own, start) in enumerate(zip(lines, starts)):
        colour = np.sort(own[min(start, deepest)], 0)[own.shape[1] // 2]
        differs.append(np.abs(own - colour).max(2) > 10)
        is_plain = (share(differs[-1], depths[_MET[index]]) <= 0.15) | (np.arange(len(own)) < start)
        runs[index] = np.append(is_plain, False).argmin()
    found = np.where(runs > starts, runs + 1, depths)
    beyond = np.array([share(differs[i][min(runs[i] + 2, deepest)], found[_MET[i]]) for i in range(4)])
    is_straight = (beyond >= 0.6) & (runs <= side * 3 / 8)
    peeled = np.where(is_straight & (found - found[_OPPOSITE] <= side * 0.13), found, depths)

    is_deep, is_seam = found > depths + side * 0.065, peeled > depths
    ragged = np.sum(is_deep & ~is_straight)
    is_backdrop = ragged > 1 or (ragged == 1 and is_seam.sum() < 3 and (is_deep & is_seam).any())
    is_matted = (is_deep & is_straight).reshape(2, 2).any(1).all()
    is_small = np.prod(1 - found.reshape(2, 2).sum(1) / side) < 0.42
    return depths if is_backdrop or (is_matted and is_small) else peeled


def frame_depths(image: ndarray) -> ndarray:
    side, step = len(image), max(1, len(image) // 32)
    turned = image, image[::-1], image.swapaxes(0, 1), image.swapaxes(0, 1)[::-1]
    lines = np.array([one[: side * 3 // 8 + 5, step // 2 :: step] for one in turned], float)
    tint, inner = np.abs((lines[:, :2] - lines[:, 2:3]).mean(2)).max(2), lines[:, 2] - lines[:, 4]
    natural = np.abs(inner).mean(1).max(1) / 2 + np.abs(inner.mean(1)).max(1)
    hairlines = (tint[:, 0] > 8 + natural) * (1 + (tint[:, 1] > tint[:, 0] / 2))
    outer = _peel(lines, np.zeros(4, int), side)
    outer = np.where(outer > 0, outer, hairlines)
    depths = _peel(lines, outer, side)
    rows, columns = (first + np.arange(1, 13) * (side - first - last) // 13 for first, last in depths.reshape(2, 2))
    return depths * (outer.any() and np.ptp(image[np.ix_(rows, columns)], axis=(0, 1)).max() > 24)


def find_backdrop(image: ndarray) -> tuple[ndarray, bool, bool]:
    """-> the commonest colour on the border, whether it is a plain backdrop, and whether the object reaches it."""
    sides = np.array([image[0], image[-1], image[:, 0], image[:, -1]], float)
    candidates = sides[:, :: (len(image) - 1) // 3].reshape(-1, 3)
    colour = max(candidates, key=lambda one: np.sum(np.abs(sides - one).max(2) <= 2))
    distances = np.abs(sides - colour).max(2)
    shares, is_touched = (distances <= 2).mean(1), distances.max(1) > 24
    is_surrounded = (shares >= 0.4).all() or (is_touched.all() and np.sum(shares >= 0.15) >= 3)
    is_plain = bool(is_surrounded and shares.mean() >= 0.75 * np.mean(distances <= 14))
    return colour, is_plain, is_plain and is_touched.any()


def _pooled(image: ndarray, factor: int) -> ndarray:
    return image.reshape(len(image) // factor, factor, -1, factor, 3).mean((1, 3))


class View:
    def __init__(self, image: ndarray) -> None:
        self._side, self._frames = len(image), frame_depths(image)
        self._insets = self._frames + (self._frames > 0)
        inside = image[np.ix_(*self._sources(64))].astype(float)
        self.thumbnail = _pooled(inside, 4)
        self.shows_something = np.ptp(self.thumbnail, axis=(0, 1)).max() > 8

        backdrop, is_plain, is_trimmed = find_backdrop(inside)
        brightening = np.clip((215 + 14) / (_pooled(inside, 2).max() + 14), 1, 4)
        distances = np.abs(inside - backdrop).max(2)
        contrast = distances[distances > 4].clip(max=120).mean() if distances.max() > 4 else 1
        stretch = np.clip(60 / (contrast * brightening), 1, 6) if is_plain else 1
        if is_trimmed:
            self._insets = np.where(self._frames <= 2, -round(self._side / 8), self._insets)

        margin = self._side
        padded = np.pad(image - backdrop, ((margin, margin), (margin, margin), (0, 0)))
        offsets = padded[np.ix_(*(places + margin for places in self._sources(self._side)))]
        self.shown = round_to_uint8((backdrop + 14 + stretch * offsets) * brightening - 14)

    def _sources(self, count: int) -> list[ndarray]:
        steps = 2 * np.arange(count) + 1
        return [
            first + steps * (self._side - first - last) // (2 * count) for first, last in self._insets.reshape(2, 2)
        ]

    def undo(self, saliency: ndarray) -> ndarray:
        """A map of the view -> one of the image."""
        side, place = self._side, np.arange(self._side)
        sources = [(2 * (place - a) + 1) * side // (2 * (side - a - b)) for a, b in self._insets.reshape(2, 2)]
        is_inside = [(place >= first) & (place < side - last) for first, last in self._frames.reshape(2, 2)]
        return saliency[np.ix_(*np.clip(sources, 0, side - 1))] * np.outer(*is_inside) * self.shows_something
