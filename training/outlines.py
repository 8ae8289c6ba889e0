"""Model-labelled masks for photos that come with boxes alone. SAM 2 outlines each box, and some regions besides."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou, masks_to_boxes

from cosal_torch.finishing.refining.sam import BOTTOM_RIGHT, OUTLINE_SIDE, POSITIVE, SIDE, TOP_LEFT, Sam
from cosal_torch.io.originals import read_shrunk

MOST_OBJECTS = 24
_CLICKS = 14
_LEAST_QUALITY = 0.7
_REGION_AREAS = (0.012, 0.5)  # shares of the photo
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


def largest_boxes(boxes_by_class: dict[str, list[list[float]]]) -> list[tuple[str, list[float]]]:
    named = [(name, box) for name, boxes in boxes_by_class.items() for box in boxes]
    return sorted(named, key=lambda pair: (pair[1][0] - pair[1][2]) * (pair[1][3] - pair[1][1]))[:MOST_OBJECTS]


@torch.inference_mode()
def outline_photo(sam: Sam, photo: Path, boxes: list[list[float]], device: torch.device) -> Image.Image:
    """Two planes of numbers: the boxes' objects, in their order, and regions."""
    embeddings = sam.embed(read_shrunk(photo, SIDE)[0][None].to(device))
    corners = torch.tensor(boxes, device=device).clamp(0, 1)
    regions = _regions(sam, embeddings, corners, np.random.default_rng(int(photo.stem)))
    return Image.fromarray(torch.stack([_numbered(_objects(sam, embeddings, corners)), _numbered(regions)], 2).numpy())
