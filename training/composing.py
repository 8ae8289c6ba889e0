"""Choosing pieces of the corpus at random, and laying them out as scenes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from training.corpus import UNSORTED, Annotation, Corpus, Thing, whole_of
from training.scenes import WHOLE, Box, Layer, Role, Scene, tint, warp

PERSON = "person"
_CLASS_AREAS = {"salient": (0.01, 0.9), "objects": (0.006, 0.8), "regions": (0.015, 0.5), "parts": (0.012, 0.4)}
_LEAST_PHOTOS, _MOST_WEIGHT = 4, 60
_CUTOUT_AREA, _SOLID = 0.04, 0.78
_MOST_TRIES = 1000
_KINDRED = 400_000  # WordNet numbers animals in the order of their taxonomy
_KINDRED_OBJECTS = (
    {"bear", "bird", "cow", "dog", "elephant", "giraffe", "horse", "zebra"},
    {"airplane", "bus", "car", "truck"},
    {"apple", "carrot", "hot-dog", "orange", "sandwich"},
)
_FAMILIES: dict[str, Container[int]] = {
    "bird": range(1_503_000, 1_623_000),
    "frog": range(1_639_000, 1_645_000),
    "turtle": range(1_662_000, 1_670_000),
    "lizard": range(1_674_000, 1_696_000),
    "snake": range(1_726_000, 1_757_000),
    "dog": range(2_084_000, 2_115_000),
    "cat": range(2_121_000, 2_125_000),
    "bear": range(2_131_000, 2_135_000),
    "butterfly": range(2_274_000, 2_283_000),
    "rabbit": range(2_324_000, 2_329_000),
    "monkey": range(2_484_000, 2_495_000),
    "elephant": range(2_503_000, 2_505_000),
    "car": {2958343, 3594945, 3670208, 3770679, 3777568, 4037443, 4285008},
    "bus": {2924116, 3769881, 4146614, 4487081},
}


class Cutout(NamedTuple):
    source: Annotation
    things: list[Thing]

    @property
    def box(self) -> Box:
        lefts, tops, rights, bottoms = zip(*(thing.box for thing in self.things))
        return min(lefts), min(tops), max(rights), max(bottoms)

    @property
    def fill(self) -> float:
        """The share of its box that it covers."""
        left, top, right, bottom = self.box
        return sum(thing.area for thing in self.things) / ((right - left) * (bottom - top))

    @property
    def label(self) -> str:
        return self.things[0].label


def _synset(label: str) -> int | None:
    return int(label[1:]) if label[1:].isdigit() else None


@cache
def _family(label: str) -> str:
    return next((name for name, synsets in _FAMILIES.items() if (_synset(label) or 0) in synsets), label)


def are_one_family(first: str, second: str) -> bool:
    """Whether users might call them the same thing, as with two breeds of dog."""
    return _family(first) == _family(second)


class Catalogue:
    """The corpus's things, by class."""

    def __init__(self, corpus: Corpus) -> None:
        self.by_kind = corpus.by_kind
        self.classes: dict[str, dict[str, list[Cutout]]] = {}
        for kind, (least, most) in _CLASS_AREAS.items():
            found = defaultdict(list)
            for source in corpus.by_kind[kind]:
                for label in sorted({thing.label for thing in source.things} - {UNSORTED}):
                    if least < sum(thing.area for thing in source.of_class(label)) < most:
                        found[label].append(Cutout(source, source.of_class(label)))
            self.classes[kind] = {label: some for label, some in sorted(found.items()) if len(some) >= _LEAST_PHOTOS}
        self.labels = {
            kind: [label for label, some in classes.items() for _ in range(min(len(some), _MOST_WEIGHT))]
            for kind, classes in self.classes.items()
        }
        self.parts_of_people = [label for label in self.classes["parts"] if whole_of(label) == PERSON]
        self.salient = [Cutout(source, source.things) for source in corpus.by_kind["salient"]]
        self.cutouts = {
            kind: [Cutout(one, [thing]) for one in corpus.by_kind[kind] for thing in one.things if thing.area > least]
            for kind, least in [("salient", _CUTOUT_AREA), ("objects", 0.02), ("regions", 0.02), ("shape", 0.0)]
        }
        self.stuff = [one for one in self.cutouts["regions"] if one.things[0].area > 0.12 and one.fill > _SOLID]
        self.kindred_objects = {
            label: [one for one in self.cutouts["objects"] if one.label in kindred and one.label != label]
            for kindred in _KINDRED_OBJECTS
            for label in kindred
        }
        synsets = {label: number for label in self.classes["salient"] if (number := _synset(label))}
        self.families = {label: [one for one in synsets if are_one_family(label, one)] for label in synsets}
        self.kindred = {
            label: [one for one, other in synsets.items() if abs(other - number) < _KINDRED]
            for label, number in synsets.items()
        }


class Composer:
    def __init__(self, catalogue: Catalogue, random: np.random.Generator) -> None:
        self.catalogue, self.random = catalogue, random

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def between(self, least: float, most: float) -> float:
        """Evenly on a log scale."""
        return least * (most / least) ** self.random.random()

    def pick[Item](self, items: Sequence[Item]) -> Item:
        return items[int(self.random.random() * len(items))]

    def members(self, kind: str, label: str, count: int) -> list[Cutout]:
        """Different photos of a class, as far as it has them."""
        every = self.catalogue.classes[kind][label]
        order = self.random.choice(len(every), min(count, len(every)), replace=False)
        return [every[order[place % len(order)]] for place in range(count)]

    def other_than(self, label: str, cutouts: Sequence[Cutout] | None = None) -> Cutout:
        """One of `cutouts` whose photo lacks that class, or else a salient object."""
        for tries in itertools.count():
            cutout = self.pick(cutouts if cutouts and tries < _MOST_TRIES else self.catalogue.salient)
            if label == UNSORTED or not any(are_one_family(label, thing.label) for thing in cutout.source.things):
                break
        return cutout

    def any_cutout(self) -> Cutout:
        kinds = ["salient"] * 6 + ["objects", "regions", "regions", "shape"]
        return self.pick(self.catalogue.cutouts[self.pick(kinds)])

    def window(self, box: Box, least: float) -> Box:
        """Of at least that share of each side, holding most of `box`."""
        size, spans = self.between(least, 1.15), []
        for start, end in (box[0], box[2]), (box[1], box[3]):
            slack = 0.08 * (end - start)
            span = min(1, max(size * self.between(0.85, 1.18), end - start))
            first = min(max(end - slack - span, 0), 1 - span)
            first += self.random.random() * max(0, min(start + slack, 1 - span) - first)
            spans.append((first, first + span))
        return spans[0][0], spans[1][0], spans[0][1], spans[1][1]

    def lit(self, layer: Layer) -> Layer:
        hue, saturation, contrast, gain, *cast = self.random.normal(0, [0.06, 0.2, 0.12, 0.12, 0.03, 0.03, 0.03])
        return layer.tinted(tint(hue, math.exp(saturation), math.exp(contrast), np.exp(gain + np.array(cast))))

    def photo(self, cutout: Cutout, role: Role = Role.TARGET, least: float = 0.7, place: Box = WHOLE) -> Layer:
        """A window on the cut-out's own photo, where the other things are distractors."""
        view = warp(self.window(cutout.box, least), place, mirrored=self.chance(0.5))
        layer = Layer.of(cutout.source, view, Role.BACKGROUND, distractor=cutout.source.things)
        layer.roles[[thing.number for thing in cutout.things]] = role
        return self.lit(layer)

    def place_for(self, box: Box, size: float, centre: np.ndarray | None = None) -> Box:
        """Of the box's proportions, with that mean side."""
        stretch = math.sqrt((box[2] - box[0]) / (box[3] - box[1])) * self.between(0.87, 1.15)
        halves = np.minimum(size * np.array([stretch, 1 / stretch]), 0.95) / 2
        middle = 0.5 + (0.52 - halves) * self.random.uniform(-1, 1, 2) if centre is None else np.array(centre)
        return (*(middle - halves), *(middle + halves))

    def pasted(self, cutout: Cutout, role: Role, place: Box, angle: float = 0.0) -> Layer:
        view = warp(cutout.box, place, angle + self.random.normal(0, 0.08), self.chance(0.5))
        return self.lit(Layer.of(cutout.source, view, Role.HIDDEN, **{role.name: cutout.things}))

    def scattered(self, cutout: Cutout, role: Role, size: float, angle: float = 0.0) -> Layer:
        return self.pasted(cutout, role, self.place_for(cutout.box, size * self.between(0.8, 1.25)), angle)

    def scenery(self, label: str) -> Layer:
        """Another class's photo, or a corner of one."""
        cutouts = self.catalogue.cutouts["objects"] if self.chance(0.3) and label != PERSON else None
        source, (x, y) = self.other_than(label, cutouts).source, self.random.random(2)
        view = warp(self.window((x, y, x, y), 0.35), mirrored=self.chance(0.5))
        return self.lit(Layer.of(source, view, Role.BACKGROUND))

    def texture(self) -> Layer:
        """From well within a large region, such as grass or a wall, or from a drawing's background."""
        if self.chance(0.25):
            source, box = self.pick(self.catalogue.by_kind["posts"]), (0.0, 0.2, 0.18, 0.5)
        else:
            cutout = self.pick(self.catalogue.stuff)
            (left, top, right, bottom), source = cutout.box, cutout.source
            across, down = 0.12 * (right - left), 0.12 * (bottom - top)
            box = left + across, top + down, right - across, bottom - down
        return Layer.of(source, warp(box, mirrored=self.chance(0.5)), Role.BACKGROUND)

    def backdrop(self) -> Layer:
        """Nearly plain, and most often white."""
        colour = self.random.uniform(0, 2, 3) if self.chance(0.4) else np.full(3, self.pick([2, 2, 1.9, 1.7, 1, 0.1]))
        return self.texture().tinted(tint(contrast=self.pick([0, 0.03, 0.1, 0.2]), gain=colour))

    def cluttered(self, cutout: Cutout, others: Sequence[Cutout]) -> Scene:
        """Beside, before or behind other classes' objects, so that the most salient thing is often wrong."""
        way = self.random.random()
        if way < 0.3:
            cut = self.random.uniform(0.38, 0.62)
            cells = [(0, 0, cut, 1), (cut, 0, 1, 1)] if self.chance(0.8) else [(0, 0, 1, cut), (0, cut, 1, 1)]
            own, other = cells[:: self.pick([1, -1])]
            return [self.photo(others[0], Role.DISTRACTOR, place=other), self.photo(cutout, place=own)]
        distractors = [self.scattered(one, Role.DISTRACTOR, self.between(0.2, 0.5)) for one in others[1:]]
        if way < 0.55:
            return [self.photo(cutout), self.scattered(others[0], Role.DISTRACTOR, self.between(0.25, 0.5))]
        target = self.scattered(cutout, Role.TARGET, self.between(0.18, 0.6))
        return [self.photo(others[0], Role.DISTRACTOR), *distractors[: self.pick([0, 1, 2])], target]

    def overshadowed(self, cutout: Cutout) -> Scene:
        """Small, and often partly hidden, in the photo of something else: what a user has to point out."""
        place = self.place_for(cutout.box, self.between(0.1, 0.3))
        scene = [self.photo(self.other_than(cutout.label), Role.DISTRACTOR), self.pasted(cutout, Role.TARGET, place)]
        if self.chance(0.5):
            shift = np.diff(np.reshape(place, (2, 2)), axis=0)[0] * self.random.choice([-0.4, 0.4], 2)
            scene.append(self.pasted(self.other_than(cutout.label), Role.DISTRACTOR, place + np.tile(shift, 2)))
        return scene

    def posts(self) -> Layer:
        source = self.pick(self.catalogue.by_kind["posts"])
        view = warp(WHOLE, angle=self.pick([0, 0, 0, math.pi / 2]))
        return Layer.of(source, view, Role.HIDDEN, background=source.things)
