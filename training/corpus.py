"""The training photos as memory-mapped arrays, with an index of their objects. They are built once, in DATA."""

import json
import pickle
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFilter
from scipy import ndimage
from torch import Tensor

from cosal_torch.registry import BACKBONES
from training import drawings
from training.features import KEPT_SIDE, kept_planes
from training.outlines import name_classes, outline_photos
from training.parts import number_parts

PHOTO_SIDE, LABEL_SIDE = 384, drawings.SIDE
UNSORTED = "unsorted"
_MOST_OF_A_CLASS, _MOST_UNSORTED = 60, 1500
_LEAST_PIECE = 0.03  # of a salient mask
_LEAST_DIVIDED, _LEAST_TO_CLUSTER = 0.06, 12  # an object's share of its photo, and photos of its class


class Thing(NamedTuple):
    number: int
    label: str
    area: float
    box: tuple[float, float, float, float]
    """xyxy, in shares of the photo's sides."""


class Annotation(NamedTuple):
    """One map of numbered things on a photo."""

    photo: int
    labels: int
    kind: str
    """`salient`, `objects`, `regions`, `parts` or a kind of drawing."""
    things: list[Thing]

    def of_class(self, label: str) -> list[Thing]:
        return [thing for thing in self.things if thing.label == label]


def whole_of(label: str) -> str:
    """The class that a part belongs to. Any other label is its own."""
    return label.partition("/")[0]


class _Source(NamedTuple):
    photo: Path
    labels: Path
    planes: list[tuple[str, str | list[str]]]
    """For each plane of the labels, its kind, and the class of each number or else of all that is white."""


def masked_photos(folder: Path) -> Iterator[Path]:
    """A few classes have most of the photos, and would only add to the size."""
    for of_class in sorted(folder.glob("images/*")):
        yield from sorted(of_class.iterdir())[-(_MOST_UNSORTED if of_class.name == UNSORTED else _MOST_OF_A_CLASS) :]


def mask_of(photo: Path) -> Path:
    return photo.parents[2] / "masks" / photo.parent.name / f"{photo.stem}.png"


def _sources(data: Path) -> Iterator[_Source]:
    for name, kind in ("duts", "salient"), ("coco-single", "objects"):
        for photo in masked_photos(data / name):
            yield _Source(photo, mask_of(photo), [(kind, photo.parent.name)])
    classes = json.loads((data / "coco-boxes/classes.json").read_text())
    for photo in sorted((data / "coco-boxes/images").iterdir()):
        if photo.stem in classes:
            planes = list(zip(("objects", "regions"), classes[photo.stem]))
            yield _Source(photo, data / f"coco-boxes/outlines/{photo.stem}.png", planes)


def _things(numbers: np.ndarray, classes: str | list[str]) -> list[Thing]:
    areas, things = np.bincount(numbers.ravel()) / numbers.size, []
    for index, spans in enumerate(ndimage.find_objects(numbers)):
        if spans:
            rows, columns = spans
            left, top, right, bottom = (
                edge / len(numbers) for edge in (columns.start, rows.start, columns.stop, rows.stop)
            )
            label = classes if isinstance(classes, str) else classes[index]
            things.append(Thing(index + 1, label, float(areas[index + 1]), (left, top, right, bottom)))
    return things


def _numbers(plane: Image.Image, kind: str, classes: str | list[str]) -> np.ndarray:
    if not isinstance(classes, str):
        smoothed = plane.filter(ImageFilter.ModeFilter(3))  # SAM's outlines are speckled where it is unsure
        return np.array(smoothed.resize((LABEL_SIDE, LABEL_SIDE), Image.Resampling.NEAREST))
    mask = np.array(plane.convert("L").resize((LABEL_SIDE, LABEL_SIDE), Image.Resampling.BILINEAR)) > 127
    if kind != "salient":
        return mask.astype(np.uint8)
    pieces, _ = ndimage.label(mask)
    is_whole = np.bincount(pieces.ravel())[1:] > _LEAST_PIECE * mask.sum()
    return np.append(0, np.where(is_whole, is_whole.cumsum(), 1))[pieces].astype(np.uint8)


def _build(data: Path, folder: Path) -> None:
    sources = list(_sources(data))
    drawn = [kind for kind, (_, count) in drawings.KINDS.items() for _ in range(count)]
    first_labels = np.cumsum([0, *(len(source.planes) for source in sources)]).tolist()
    folder.mkdir(exist_ok=True)
    photos = np.lib.format.open_memmap(
        folder / "photos.npy", "w+", np.uint8, (len(sources) + len(drawn), PHOTO_SIDE, PHOTO_SIDE, 3)
    )
    labels = np.lib.format.open_memmap(
        folder / "labels.npy", "w+", np.uint8, (first_labels[-1] + len(drawn), LABEL_SIDE, LABEL_SIDE)
    )

    def keep(index: int, photo: Image.Image) -> None:
        photos[index] = photo.convert("RGB").resize((PHOTO_SIDE, PHOTO_SIDE), Image.Resampling.BICUBIC)

    def read(index: int) -> list[Annotation]:
        source, annotations = sources[index], []
        keep(index, Image.open(source.photo))
        for row, (plane, (kind, classes)) in enumerate(zip(Image.open(source.labels).split(), source.planes)):
            labels[row := row + first_labels[index]] = _numbers(plane, kind, classes)
            annotations.append(Annotation(index, row, kind, _things(labels[row], classes)))
        return annotations

    def draw(index: int) -> list[Annotation]:
        photo, row = len(sources) + index, first_labels[-1] + index
        picture, labels[row] = drawings.draw(drawn[index], photos[: len(sources)], np.random.default_rng(index))
        keep(photo, picture)
        return [Annotation(photo, row, drawn[index], _things(labels[row], f"drawing-{index}"))]

    with ThreadPoolExecutor() as pool:
        each = list(pool.map(read, range(len(sources))))
        each += pool.map(draw, range(len(drawn)))  # only now, since drawings borrow from the photos
    (folder / "index.pickle").write_bytes(pickle.dumps([one for some in each for one in some if one.things]))


def _divide(folder: Path, device: torch.device) -> None:
    """Add a map of parts for each large object of a common class."""
    photos, labels, features = (np.load(folder / f"{name}.npy", "r") for name in ("photos", "labels", "features"))
    by_class = defaultdict(list)
    for source in pickle.loads((folder / "index.pickle").read_bytes()):
        for label in sorted({thing.label for thing in source.things if source.kind in ("salient", "objects")}):
            if sum(thing.area for thing in source.of_class(label)) > _LEAST_DIVIDED:
                by_class[label].append(source)
    maps: list[np.ndarray] = []
    annotations = []
    for label, sources in by_class.items():
        if len(sources) < _LEAST_TO_CLUSTER:
            continue
        rows = [source.photo for source in sources]
        masks = np.stack(
            [np.isin(labels[one.labels], [thing.number for thing in one.of_class(label)]) for one in sources]
        )
        arrays = photos[rows], features[rows], masks
        numbered = number_parts(*(torch.from_numpy(array).to(device) for array in arrays)).cpu().numpy()
        for grain, of_grain in enumerate(numbered.swapaxes(0, 1)):
            names = [f"{label}/{grain}.{number}" for number in range(of_grain.max())]
            for photo, numbers in zip(rows, of_grain):
                annotations.append(Annotation(photo, len(labels) + len(maps), "parts", _things(numbers, names)))
                maps.append(numbers)
    np.save(folder / "parts.npy", np.stack(maps))
    (folder / "parts.pickle").write_bytes(pickle.dumps(annotations))


class Corpus(NamedTuple):
    photos: Tensor
    """(N, S, S, 3) uint8."""
    features: Tensor
    """(N, g, g, D): DINOv2's."""
    labels: Tensor
    """(M, s, s) uint8: maps of numbered things."""
    by_kind: dict[str, list[Annotation]]


def load_corpus(
    data: Path,
    device: torch.device,
    held_out: Collection[str] = (),
    boxed_photos: int | None = None,
    backbone: str = BACKBONES["semantic"],
) -> Corpus:
    """`held_out` names classes to leave out: a photo that shows one is used only for its other classes."""
    folder = data / "corpus"

    def mapped(name: str) -> Tensor:
        return torch.from_numpy(np.load(folder / f"{name}.npy", "c")).to(device)

    if not (data / "coco-boxes/classes.json").exists():
        outline_photos(data / "coco-boxes", device, most=boxed_photos)
        name_classes(data / "coco-boxes", device, backbone)
    if not (folder / "index.pickle").exists():
        _build(data, folder)
    if not (folder / "parts.pickle").exists():
        np.save(folder / "features.npy", kept_planes(mapped("photos"), backbone, KEPT_SIDE).numpy())
        _divide(folder, device)
    by_kind = defaultdict(list)
    for name in "index", "parts":
        for annotation in pickle.loads((folder / f"{name}.pickle").read_bytes()):
            if things := [thing for thing in annotation.things if whole_of(thing.label) not in held_out]:
                by_kind[annotation.kind].append(annotation._replace(things=things))
    return Corpus(mapped("photos"), mapped("features"), torch.cat([mapped("labels"), mapped("parts")]), by_kind)
