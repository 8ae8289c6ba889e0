"""An image's objects in the forms that trainers read: run lengths and polygons."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cosal_torch.finishing.instances import Instances
from cosal_torch.outputs.names import Entry

_TOLERANCE = 0.4  # pixels by which a polygon may stray from the outline
_PIXELS_PER_TOLERANCE = 1500  # it grows with a photo beyond this, since trainers shrink those anyway


class Labels(NamedTuple):
    """All that the exports need of one image."""

    objects: list[dict[str, Any]]
    """Each one's `bbox`, `area`, `score`, run-length `counts` and `polygon`, and among several classes its `label`."""
    signature: str = ""
    """By which its near-copies are known."""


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
    from pycocotools.mask import encode

    _, height, width = instances.runs.shape
    tolerance = _TOLERANCE * max(1, max(height, width) / _PIXELS_PER_TOLERANCE)
    objects, numbers = (
        [],
        instances.runs.paint(instances.numbers.astype(np.min_scalar_type(-len(instances.scores) - 1))),
    )
    for number, ((left, top, right, bottom), score) in enumerate(zip(instances.boxes().tolist(), instances.scores), 1):
        window, by_columns = np.s_[top : bottom + 1, left : right + 1], np.zeros((height, width), np.uint8, order="F")
        by_columns[window] = crop = numbers[0].numpy()[window] == number
        objects.append(
            {
                "bbox": [left, top, right - left + 1, bottom - top + 1],
                "area": int(np.count_nonzero(crop)),
                "score": round(float(score), 4),
                "counts": encode(by_columns)["counts"].decode(),
                "polygon": (polygon(crop, tolerance) + np.array([left, top])).ravel().tolist(),
            }
        )
    return objects


def class_of(one: dict[str, Any], entry: Entry) -> str:
    """Of an object in that image."""
    return one.get("label", entry.class_name)


def yolo_lines(class_numbers: Sequence[int], objects: list[dict[str, Any]], width: int, height: int) -> bytes:
    polygons = ((np.reshape(one["polygon"], (-1, 2)) / [width, height]).clip(0, 1).ravel() for one in objects)
    lines = (f"{number} {' '.join(f'{share:.6f}' for share in one)}\n" for number, one in zip(class_numbers, polygons))
    return "".join(lines).encode()
