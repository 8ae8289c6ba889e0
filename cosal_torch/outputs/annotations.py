"""An image's objects in the forms that trainers read: run lengths and polygons."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cosal_torch.finishing.instances import Instances
from cosal_torch.outputs.folder import OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import Record

_TOLERANCE = 0.4  # pixels by which a polygon may stray from the outline
_PIXELS_PER_TOLERANCE = 1500  # it grows with a photo beyond this, since trainers shrink those anyway


class Labels(NamedTuple):
    """What an export is made of."""

    outputs: OutputFolder
    classes: list[str]
    images: Callable[[], Iterable[tuple[int, Entry, Record]]]
    """Goes through every finished image, with the place of its class and the record that holds its objects."""


def run_lengths(crop: np.ndarray, left: int, top: int, height: int, width: int) -> list[int]:
    """COCO's counts for a mask that is `crop` at (left, top): runs down the columns, the first being background."""
    column, row = np.nonzero(np.diff(crop, axis=0, prepend=False, append=False).T)
    edges, repeats = np.unique((column + left) * height + row + top, return_counts=True)
    edges = edges[repeats == 1]  # a run that goes on into the next column does not end
    return np.diff(edges[edges < height * width], prepend=0, append=height * width).tolist()


def packed(counts: list[int]) -> str:
    """COCO's text form: each count, less the one two before it, in groups of five bits."""
    characters = []
    for place, count in enumerate(counts):
        value, goes_on = count - counts[place - 2] if place > 2 else count, True
        while goes_on:
            group, value = value & 0x1F, value >> 5
            goes_on = value != (-1 if group & 0x10 else 0)
            characters.append(chr(48 + group + (0x20 if goes_on else 0)))
    return "".join(characters)


def _simplified(ring: np.ndarray, tolerance: float) -> np.ndarray:
    """Douglas and Peucker's rule on a closed (N, 2) ring, whose last point repeats its first."""
    kept = np.zeros(len(ring), bool)
    corners = np.linspace(0, len(ring) - 1, 5).astype(int)  # so that even a speck stays a polygon
    kept[corners] = True
    spans = list(pairwise(corners))
    while spans:
        first, last = spans.pop()
        chord, offsets = ring[last] - ring[first], ring[first + 1 : last] - ring[first]
        distances = np.abs(offsets @ [chord[1], -chord[0]]) / max(np.hypot(*chord), 1e-9)
        if len(distances) and distances.max() > tolerance:
            kept[farthest := first + 1 + distances.argmax()] = True
            spans += [(first, farthest), (farthest, last)]
    return ring[kept][:-1]


def _joined(rings: Iterator[np.ndarray]) -> np.ndarray:
    """One polygon, in which each ring hangs from the nearest point so far by a bridge of no width."""
    from scipy.spatial import KDTree

    polygon = next(rings)
    for ring in rings:
        distances, nearest = KDTree(polygon).query(ring)
        start = distances.argmin()
        detour = np.concatenate([ring[start:], ring[: start + 1]])
        polygon = np.concatenate([polygon[: nearest[start] + 1], detour, polygon[nearest[start] :]])
    return polygon


def polygon(crop: np.ndarray, tolerance: float) -> np.ndarray:
    """(N, 2) xy along the pixels' outer edges. YOLO has one polygon to an object, for all its pieces and holes."""
    from contourpy import contour_generator

    rings = contour_generator(z=np.pad(crop, 1), line_type="Separate").lines(0.5)
    return _joined(_simplified(np.asarray(ring) - 0.5, tolerance) for ring in rings)


def describe_objects(instances: Instances) -> list[dict[str, Any]]:
    _, height, width = instances.runs.shape
    tolerance = _TOLERANCE * max(1, max(height, width) / _PIXELS_PER_TOLERANCE)
    objects = []
    for number, ((left, top, right, bottom), score) in enumerate(zip(instances.boxes().tolist(), instances.scores), 1):
        crop = instances.mask(number).numpy()[top : bottom + 1, left : right + 1]
        objects.append(
            {
                "bbox": [left, top, right - left + 1, bottom - top + 1],
                "area": int(np.count_nonzero(crop)),
                "score": round(float(score), 4),
                "counts": packed(run_lengths(crop, left, top, height, width)),
                "polygon": (polygon(crop, tolerance) + np.array([left, top])).ravel().tolist(),
            }
        )
    return objects
