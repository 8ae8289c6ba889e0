"""Model-labelled masks for photos that come with boxes alone. SAM 2 outlines each box, and some regions besides."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from fast_pytorch_kmeans import KMeans
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou, masks_to_boxes
from tqdm import tqdm

from cosal_torch.finishing.refining.sam import BOTTOM_RIGHT, OUTLINE_SIDE, POSITIVE, SIDE, TOP_LEFT, Sam
from cosal_torch.io.originals import read_shrunk
from cosal_torch.models.backbones import Dino
from cosal_torch.registry import BACKBONES, REFINERS

_MOST_OBJECTS = 24
_CLICKS = 14
_LEAST_QUALITY = 0.7
_REGION_AREAS = (0.012, 0.5)  # shares of the photo
_REGION_KINDS, _CLUSTERING_SIZE, _CLUSTERING_BATCH = 300, 224, 64
_CLASS_AREAS = (0.02, 0.9)  # of the boxes of a class, for a photo to be a good example of it
_LEAST_NEW = 0.5  # of a region that no smaller one holds


def _numbered(masks: Tensor) -> Tensor:
    """(N, s, s) bool -> (s, s) numbers from one. Where masks overlap, the smaller is on top."""
    numbers = torch.zeros(OUTLINE_SIDE, OUTLINE_SIDE, dtype=torch.uint8)
    for index in masks.sum((1, 2)).argsort(descending=True).tolist():
        numbers[masks[index]] = index + 1
    return numbers


def _objects(sam: Sam, embeddings: list[Tensor], boxes: Tensor) -> Tensor:
    """For each of (N, 4) boxes, the answer that is good and fills it."""
    meanings = torch.tensor([TOP_LEFT, BOTTOM_RIGHT], device=boxes.device).expand(1, len(boxes), 2)
    logits, qualities = (field[0] for field in sam.outline(embeddings, boxes.view(1, -1, 2, 2), meanings))
    chosen = []
    for answers, quality, box in zip(logits, qualities, boxes):
        masks = (answers > 0) | (answers == answers.amax((1, 2), keepdim=True))
        chosen.append(masks[(quality + box_iou(masks_to_boxes(masks) / OUTLINE_SIDE, box[None])[:, 0]).argmax()])
    return torch.stack(chosen).cpu()


def _regions(sam: Sam, embeddings: list[Tensor], boxes: Tensor, random: np.random.Generator) -> Tensor:
    """Parts of objects, and stuff: half of the clicks fall within the larger boxes, and the rest anywhere."""
    corners = boxes.cpu().numpy().reshape(-1, 2, 2)
    areas = np.diff(corners, axis=1).prod((1, 2))
    within = corners[random.choice(len(corners), _CLICKS // 2, p=areas / areas.sum())]
    clicks = [within[:, 0] + random.beta(3, 3, (len(within), 2)) * (within[:, 1] - within[:, 0])]
    points = boxes.new_tensor(np.concatenate([*clicks, random.random((_CLICKS // 2, 2))]))
    meanings = torch.full((1, _CLICKS, 1), POSITIVE, device=boxes.device)
    logits, qualities = sam.outline(embeddings, points[None, :, None], meanings)
    masks, is_good = (logits.flatten(0, 2) > 0).cpu(), qualities.flatten().cpu() > _LEAST_QUALITY
    shares = masks.float().mean((1, 2))
    kept, covered = [torch.zeros_like(masks[0])], torch.zeros_like(masks[0])
    for index in shares.argsort().tolist():
        mask = masks[index]
        is_new = (mask & ~covered).sum() > _LEAST_NEW * mask.sum()
        if is_new and is_good[index] and _REGION_AREAS[0] < shares[index] < _REGION_AREAS[1]:
            kept.append(mask)
            covered |= mask
    return torch.stack(kept)[1:]


def _largest_boxes(boxes_by_class: dict[str, list[list[float]]]) -> list[tuple[str, list[float]]]:
    named = [(name, box) for name, boxes in boxes_by_class.items() for box in boxes]
    return sorted(named, key=lambda pair: (pair[1][0] - pair[1][2]) * (pair[1][3] - pair[1][1]))[:_MOST_OBJECTS]


@torch.inference_mode()
def _outline_photo(sam: Sam, photo: Path, boxes: list[list[float]], device: torch.device) -> Image.Image:
    """Two planes of numbers: the boxes' objects, in their order, and regions."""
    embeddings = sam.embed(read_shrunk(photo, SIDE)[0][None].to(device))
    corners = torch.tensor(boxes, device=device).clamp(0, 1)
    regions = _regions(sam, embeddings, corners, np.random.default_rng(int(photo.stem)))
    return Image.fromarray(torch.stack([_numbered(_objects(sam, embeddings, corners)), _numbered(regions)], 2).numpy())


def outline_photos(
    folder: Path,
    device: torch.device,
    refiner: str = REFINERS["sam"],
    share: slice = slice(None),
    most: int | None = None,
) -> None:
    """From `images/` and `boxes.json`, write the `outlines/` that are missing."""
    boxes = json.loads((folder / "boxes.json").read_text())
    (folder / "outlines").mkdir(exist_ok=True)
    if missing := [photo for photo in boxed_photos(folder, most)[share] if not outlines_of(photo).exists()]:
        sam = Sam(refiner, device)
        for photo in tqdm(missing, "Outlining", mininterval=10):
            corners = [box for _, box in _largest_boxes(boxes[photo.stem])]
            _outline_photo(sam, photo, corners, device).save(outlines_of(photo))


def boxed_photos(folder: Path, most: int | None = None) -> list[Path]:
    """With `most`, one after another is chosen for showing the classes that those before it have least of."""
    boxes = json.loads((folder / "boxes.json").read_text())
    photos = [photo for photo in sorted((folder / "images").iterdir()) if photo.stem in boxes]
    if most is None:
        return photos
    shown = {photo: _classes_in_view(boxes[photo.stem]) for photo in photos}
    chosen, counts = [], Counter[str]()
    for _ in range(min(most, len(photos))):
        chosen.append(max(shown, key=lambda photo: sum(1 / (1 + counts[name]) for name in shown[photo])))
        counts.update(shown.pop(chosen[-1]))
    return sorted(chosen)


def _classes_in_view(boxes_by_class: dict[str, list[list[float]]]) -> list[str]:
    """But for people, who are in every photo."""
    areas = {name: sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in some) for name, some in boxes_by_class.items()}
    return [name for name, area in areas.items() if name != "person" and _CLASS_AREAS[0] < area < _CLASS_AREAS[1]]


def outlines_of(photo: Path) -> Path:
    return photo.parents[1] / "outlines" / f"{photo.stem}.png"


def _region_means(features: Tensor, photo: Path) -> Tensor:
    """(D, g, g) -> (regions, D) unit vectors."""
    numbers = torch.from_numpy(np.array(Image.open(outlines_of(photo)))[..., 1])
    masks = numbers == torch.arange(1, int(numbers.max()) + 1)[:, None, None]
    weights = F.adaptive_avg_pool2d(masks[:, None].float(), features.shape[1]).flatten(1).square()
    return F.normalize(weights @ features.flatten(1).T, dim=1)


@torch.inference_mode()
def name_classes(folder: Path, device: torch.device, backbone: str = BACKBONES["semantic"]) -> None:
    """Write `classes.json`, which names the numbers of the outlines. Regions that look alike get one class."""
    boxes = json.loads((folder / "boxes.json").read_text())
    photos = [photo for photo in boxed_photos(folder) if outlines_of(photo).exists()]
    dino, means = Dino(backbone, _CLUSTERING_SIZE).to(device), list[Tensor]()
    with ThreadPoolExecutor() as pool:
        for some in batched(photos, _CLUSTERING_BATCH):
            images = torch.stack(list(pool.map(lambda photo: read_shrunk(photo, _CLUSTERING_SIZE)[0], some)))
            means += map(_region_means, dino(images.to(device) / 255)[0].float().cpu(), some)
    every = torch.cat(means)
    starts = every[torch.linspace(0, len(every) - 1, _REGION_KINDS).long()]
    kinds = KMeans(_REGION_KINDS, mode="cosine").fit_predict(every, starts).split([len(one) for one in means])
    classes = {
        photo.stem: [
            [name for name, _ in _largest_boxes(boxes[photo.stem])],
            [f"region-{kind}" for kind in some.tolist()],
        ]
        for photo, some in zip(photos, kinds)
    }
    (folder / "classes.json").write_text(json.dumps(classes))
