"""Episodes: groups of scenes that share an object, or nothing, with the prompts that a user might give."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from training.composing import PERSON, Catalogue, Composer, Cutout, are_one_family
from training.corpus import UNSORTED, whole_of
from training.scenes import WHOLE, Layer, Layers, Role, Scene, by_depth, tint, warp

_SMALLEST = 0.07  # of the side
_COMPANIONS = (None, None, None, "twin", "twin", "other")
_GROUP_LENGTHS = (1, 2, 2, 2, 3, 3, 4, 4, 4, 6, 6, 6, 6, 8, 8, 8, 12, 12, 16)


class Mark(IntEnum):
    NONE = 0
    MASK = 1
    BOX = 2
    TWO_BOXES = 3
    CLICK = 4
    ABSENT = 5


class Episode(NamedTuple):
    scenes: list[Scene]
    label: str
    prompt_chance: float
    """1 where only a prompt can say which thing is meant."""
    is_salient: bool = False
    """Whether the object is also each photo's main one."""
    stranger: Callable[[], Scene] | None = None
    """Makes a scene like the others, without the object. By default, any other class's photo will do."""
    is_whole: bool = True
    """Whether a click on it would mean all of it, and no more."""
    has_twin: bool = False
    """Whether only a mask or a negative click can tell it from something else."""


def salient_class(make: Composer, count: int) -> Episode:
    """Photos of one class, or of one family of animals."""
    label = make.pick(make.catalogue.labels["salient"])
    members = make.members("salient", label, count)
    if make.chance(0.4):
        members = [make.members("salient", make.pick(make.catalogue.families[label]), 1)[0] for _ in members]

    def kindred() -> Scene:
        other = make.pick(make.catalogue.kindred[label])
        is_too_close = are_one_family(label, other) or make.chance(0.5)
        cutout = make.other_than(label) if is_too_close else make.members("salient", other, 1)[0]
        return [make.photo(cutout, Role.DISTRACTOR)]

    if count == 1 or make.chance(0.35):
        return Episode([[make.photo(one)] for one in members], label, 0.25, True, kindred)
    clutter = make.random.uniform(0.3, 1)
    scenes = [
        make.cluttered(one, [make.other_than(label) for _ in range(3)]) if make.chance(clutter) else [make.photo(one)]
        for one in members
    ]
    return Episode(scenes, label, 0.25, stranger=kindred)


def class_in_clutter(make: Composer, count: int) -> Episode:
    """Everyday scenes. Where all show people, those are shared too, and so no mistake unless there is a prompt."""
    label = PERSON if make.chance(0.05) else make.pick(make.catalogue.labels["objects"])
    members = make.members("objects", label, count)
    scenes = []
    for one in members:
        area = sum(thing.area for thing in one.things)
        framed = Cutout(one.source, [max(one.things, key=lambda thing: thing.area)]) if make.chance(0.5) else one
        layer = make.photo(framed, least=min(0.7, max(0.3, 3 * math.sqrt(area))))
        layer.roles[[thing.number for thing in one.things]] = Role.TARGET
        scenes.append([layer])
    is_prompted = count > 1 and make.chance(0.35)
    if label != PERSON and not is_prompted and all(one.source.of_class(PERSON) for one in members):
        for (layer,), one in zip(scenes, members):
            layer.roles[[thing.number for thing in one.source.of_class(PERSON)]] = Role.IGNORED

    def stranger() -> Scene:
        kindred = make.catalogue.kindred_objects.get(label) if make.chance(0.6) else None
        return [make.photo(make.other_than(label, kindred or make.catalogue.cutouts["objects"]), Role.DISTRACTOR, 0.5)]

    return Episode(scenes, label, is_prompted, stranger=stranger)


def class_of_regions(make: Composer, count: int) -> Episode:
    """Garments, parts and stuff."""
    label = make.pick(make.catalogue.labels["regions"])
    scenes = [[make.photo(one, least=0.5)] for one in make.members("regions", label, count)]
    return Episode(scenes, label, 1, is_whole=False)


def class_of_parts(make: Composer, count: int) -> Episode:
    """The same part of each of a class's objects. The rest of them recurs too."""
    catalogue = make.catalogue
    label = make.pick(catalogue.parts_of_people if make.chance(0.35) else catalogue.labels["parts"])
    scenes = [[make.photo(one)] for one in make.members("parts", label, count)]
    return Episode(scenes, whole_of(label), 1, is_whole=False)


def corrected_class(make: Composer, count: int) -> Episode:
    """The prompt is on an image where the object is hard to find, and so is a poor example of it."""
    if make.chance(0.5):
        episode = salient_class(make, count)
        hardest = make.overshadowed(make.members("salient", episode.label, 1)[0])
    else:
        episode = class_in_clutter(make, count)
        some = make.members("objects", episode.label, 5)
        hardest = [make.photo(min(some, key=lambda one: max(thing.area for thing in one.things)), least=1)]
    return episode._replace(scenes=[hardest, *episode.scenes[1:]], prompt_chance=1, is_salient=False)


def one_scene(make: Composer, count: int) -> Episode:
    """Views of one photo, as in a video or a burst."""
    kind = make.pick(["salient"] * 3 + ["objects", "regions"] * (count > 1))
    cutout = make.pick(make.catalogue.salient if kind == "salient" else make.catalogue.cutouts[kind])
    if kind != "salient":
        cutout = Cutout(cutout.source, cutout.source.of_class(cutout.label))
    first, is_burst = make.photo(cutout), make.chance(0.2)
    scenes = []
    for _ in range(count):
        shake = warp(
            WHOLE + make.random.normal(0, 0.006 if is_burst else 0.04, 4),
            angle=make.random.normal(0, 0.1) * (not is_burst),
        )
        scenes.append([(first if is_burst else make.photo(cutout, least=0.5)).seen_through(shake)])
    is_salient = kind == "salient"
    return Episode(scenes, cutout.label, 0.15 if is_salient else 1, is_salient, is_whole=kind != "regions")


def shared_scenery(make: Composer, count: int) -> Episode:
    """The background recurs too. If the camera stands still, so does everything but the object."""
    cutout, is_still = make.any_cutout(), make.chance(0.6)
    is_class = not is_still and cutout.label in make.catalogue.classes["salient"]
    members = make.members("salient", cutout.label, count) if is_class else [cutout] * count
    size, back = (
        make.between(0.2, 0.55),
        [make.texture() if make.chance(0.6) or not is_still else make.scenery(cutout.label)],
    )
    if is_still:
        back += [
            make.scattered(make.any_cutout(), Role.DISTRACTOR, make.between(0.15, 0.45))
            for _ in range(make.pick([0, 1, 2]))
        ]
    centre = make.random.uniform(0.3, 0.7, 2) if is_still and make.chance(0.7) else None
    if centre is not None and make.chance(0.6):  # what it stands on, or against
        stand = make.pick(make.catalogue.cutouts[make.pick(["shape", "shape", "salient"])])
        middle = centre + size * make.random.normal([0, 0.3], 0.15)
        halves = size * np.array([make.between(0.5, 0.9), make.between(0.2, 0.6)])
        back.append(make.pasted(stand, Role.DISTRACTOR, (*(middle - halves), *(middle + halves))))
    scenes = []
    for one in members:
        view = warp(WHOLE if is_still else make.window((0.5,) * 4, 0.5), mirrored=not is_still and make.chance(0.5))
        place = make.place_for(one.box, size * make.between(0.85, 1.18), centre)
        scenes.append([*(layer.seen_through(view) for layer in back), make.pasted(one, Role.TARGET, place)])
    return Episode(scenes, cutout.label, 0.15, stranger=lambda: list(back))


def one_object(make: Composer, count: int, companions: Sequence[str | None] = _COMPANIONS) -> Episode:
    """The very same thing in other places: turned, repeated, behind posts, or beside a twin or a constant companion."""
    cutout, size = make.any_cutout(), make.between(0.12, 0.7)
    is_plain, turn, has_posts = make.chance(0.3), math.pi * make.chance(0.25), make.chance(0.15)
    most_copies, least_zoom, backdrop = make.pick([1, 1, 1, 2, 4]), make.pick([1, 1, 0.5, 0.25]), make.backdrop()
    companion = make.pick(companions) if count > 1 else None
    twin_colours = tint(make.random.uniform(1.2, 5), make.between(1, 2), gain=np.exp(make.random.normal(0, 0.35, 3)))
    other, size = make.any_cutout(), min(size, 0.38) if companion or most_copies > 1 else size

    def scene(has_target: bool = True) -> Scene:
        layers = [backdrop if is_plain else make.scenery(cutout.label)]
        if companion == "twin":
            layers.append(make.scattered(cutout, Role.DISTRACTOR, size).tinted(twin_colours))
        elif companion or (not has_target and is_plain) or (count > 1 and make.chance(0.45)):
            layers.append(make.scattered(other if companion else make.any_cutout(), Role.DISTRACTOR, size))
        for _ in range(make.random.integers(1, most_copies + 1) * has_target):
            own_size = max(_SMALLEST, size * make.between(least_zoom, 1))
            layers.append(make.scattered(cutout, Role.TARGET, own_size, turn * make.random.uniform(-1, 1)))
        return layers + [make.posts()] * (has_posts and make.chance(0.7))

    if count == 1:
        is_plain, size = True, max(size, 0.3)
    scenes = [scene() for _ in range(count)]
    return Episode(
        scenes, cutout.label, 1 if companion else 0.45, stranger=lambda: scene(False), has_twin=companion == "twin"
    )


def twins(make: Composer, count: int) -> Episode:
    return one_object(make, count, ["twin"])


def part_of_object(make: Composer, count: int) -> Episode:
    """A small thing on a larger one that recurs too, as a plate is on a car."""
    label, part = make.pick(make.catalogue.labels["salient"]), make.pick(make.catalogue.cutouts["shape"])
    parts = [part if make.chance(0.6) else make.any_cutout()] * count
    if make.chance(0.3):
        kind = make.pick(make.catalogue.labels["salient"])
        parts = parts if are_one_family(kind, label) else make.members("salient", kind, count)
    halves = make.between(0.04, 0.13) * np.array([stretch := make.between(0.8, 2.2), 1 / stretch])
    spot, scenes = make.random.uniform(0.35, 0.65, 2), []
    for host, one in zip(make.members("salient", label, count), parts):
        corners = np.reshape(host.box, (2, 2))
        centre = corners[0] + (corners[1] - corners[0]) * (spot + make.random.normal(0, 0.08, 2))
        reach, photo = halves * make.between(0.8, 1.25), make.photo(host, Role.DISTRACTOR)
        scenes.append(
            [photo, make.pasted(one, Role.TARGET, (*(centre - reach), *(centre + reach))).seen_through(photo.warp)]
        )
    return Episode(
        scenes,
        label,
        1,
        stranger=lambda: [make.photo(make.members("salient", label, 1)[0], Role.DISTRACTOR)],
        is_whole=False,
    )


def drawn_things(make: Composer, count: int) -> Episode:
    """Many alike things, or thin ones."""
    source = make.pick(make.catalogue.by_kind[make.pick(["swarm", "swarm", "strokes"])])
    zoom, is_on_photos = make.between(0.55, 1), make.chance(0.25)
    backdrop = make.texture()

    def scene() -> Scene:
        corner = make.random.uniform(0, 1 - zoom, 2)
        view = warp((*corner, *(corner + zoom)), angle=make.random.integers(4) * math.pi / 2, mirrored=make.chance(0.5))
        if is_on_photos:
            return [make.lit(backdrop), make.lit(Layer.of(source, view, Role.HIDDEN, target=source.things))]
        return [make.lit(Layer.of(source, view, Role.BACKGROUND, target=source.things))]

    def stranger() -> Scene:
        return [make.lit(backdrop) if is_on_photos else make.backdrop()]

    return Episode([scene() for _ in range(count)], source.things[0].label, 0.75, stranger=stranger)


def nothing_shared(make: Composer, count: int) -> Episode:
    """Bare textures, unrelated photos, or different products on one backdrop."""
    way, backdrop = 0 if count == 1 else make.random.random(), make.backdrop()
    if way < 0.15:
        return Episode([[make.lit(make.texture())] for _ in range(count)], UNSORTED, 0)
    cutouts: list[Cutout] = []
    while len(cutouts) < count:
        cutout = make.pick(make.catalogue.salient)
        if not any(are_one_family(cutout.label, other.label) for other in cutouts):
            cutouts.append(cutout)
    if way < 0.35:
        scenes = [[backdrop, make.scattered(one, Role.DISTRACTOR, 0.6)] for one in cutouts]
    elif way < 0.45:
        scenes = [[make.scenery(one.label), make.scattered(one, Role.DISTRACTOR, 0.5)] for one in cutouts]
    else:
        scenes = [[make.photo(one, Role.DISTRACTOR)] for one in cutouts]
    return Episode(scenes, UNSORTED, 0)


Kinds = dict[Callable[[Composer, int], Episode], float]
KINDS: Kinds = {
    salient_class: 21,
    class_in_clutter: 22,
    class_of_regions: 6,
    class_of_parts: 11,
    corrected_class: 9,
    one_scene: 10,
    shared_scenery: 7,
    one_object: 9,
    twins: 4,
    part_of_object: 3,
    drawn_things: 3,
    nothing_shared: 10,
}
_OF_ONE_PHOTO: Kinds = {one_scene: 70, one_object: 22, nothing_shared: 8}


class Batch(NamedTuple):
    """Groups of one length. The other fields have a row for each image."""

    length: int
    layers: list[Layers]
    marks: np.ndarray
    has_negative: np.ndarray
    is_salient: np.ndarray


def _prompts(make: Composer, episode: Episode, strangers: int) -> list[tuple[Mark, bool]]:
    """Each image's mark, and whether it has a negative click too. Strangers come last."""
    count = len(episode.scenes)
    prompts = [(Mark.NONE, False)] * count
    if make.chance(episode.prompt_chance):
        kinds = [Mark.MASK] * 9 + [Mark.BOX] * 6 + [Mark.TWO_BOXES] + [Mark.CLICK] * (5 if episode.is_whole else 1)
        for place in range(min(make.pick([1, 1, 1, 1, 1, 1, 2, 3]), max(1, count - strangers - 1))):
            mark = make.pick(kinds)
            negative_chance = 1 if episode.has_twin else 0.45 if mark == Mark.CLICK else 0.15
            prompts[place] = mark, mark != Mark.MASK and make.chance(negative_chance)
    if count > 2 and make.chance(0.06) and prompts[count - strangers - 1][0] == Mark.NONE:
        prompts[count - strangers - 1] = Mark.NONE, True
    if strangers > 1 and make.chance(0.3):
        prompts[-1] = Mark.ABSENT, False
    return prompts


def _restyled(make: Composer, scenes: list[Scene]) -> list[Scene]:
    """All in other hues, so that no colour stands for a class; and the odd photo dark or grey."""
    shared = tint(make.random.uniform(0, 7)) if make.chance(0.15) else None
    restyled = []
    for scene in scenes:
        odd = make.pick([tint(saturation=0), tint(gain=0.45)]) if make.chance(0.04) else shared
        restyled.append(scene if odd is None else [layer.tinted(odd) for layer in scene])
    return restyled


def draw_batch(
    catalogue: Catalogue, images: int, random: np.random.Generator, kinds: Kinds = KINDS, length: int | None = None
) -> Batch:
    make = Composer(catalogue, random)
    length = length or make.pick(_GROUP_LENGTHS)
    kinds = kinds if length > 1 else _OF_ONE_PHOTO
    shares = np.array(list(kinds.values()))
    scenes, prompts, is_salient = [], [], []
    for index in random.choice(len(kinds), max(1, images // length), p=shares / shares.sum()):
        episode, strangers = list(kinds)[index](make, length), 0
        is_prompted = make.chance(episode.prompt_chance)
        if length > 2 - is_prompted and make.chance(0.5 if is_prompted else 0.35):
            strangers = math.ceil(random.random() * math.floor(length * (0.75 if is_prompted else 0.42)))
        others = [
            episode.stranger()
            if episode.stranger and make.chance(0.7)
            else [make.photo(make.other_than(episode.label), Role.DISTRACTOR)]
            for _ in range(strangers)
        ]
        if strangers > 1 and make.chance(0.3):  # strangers of one kind, so that a counter-example has its like
            kind = make.pick(catalogue.labels["salient"])
            if is_prompted and not are_one_family(kind, episode.label):
                others = [[make.photo(one, Role.DISTRACTOR)] for one in make.members("salient", kind, strangers)]
        scenes += _restyled(make, episode.scenes[: length - strangers] + others)
        prompts += _prompts(make, episode._replace(prompt_chance=is_prompted), strangers)
        is_salient += [episode.is_salient] * (length - strangers) + [False] * strangers
    marks, has_negative = zip(*prompts)
    return Batch(length, by_depth(scenes), *map(np.array, (marks, has_negative, is_salient)))
