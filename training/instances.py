"""Train the network that splits a mask into objects: python -m training.instances DATA"""

import argparse
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.models.instance_splitter import SIDE, STRIDE, WEIGHTS_FILE, InstanceSplitter, box_overlaps
from training import episodes
from training.composing import PERSON, Catalogue, Composer
from training.corpus import Corpus, load_corpus
from training.episodes import Batch, Episode, draw_batch
from training.loop import Recipe, mixed_precision, train
from training.losses import weighted_mean
from training.scenes import Role, render

RECIPE = Recipe(steps=5000, batch=8, rate=3e-3, out=WEIGHTS_FILE)
_MOST_NUMBERS = 4096


def crowd(make: Composer, count: int) -> Episode:
    """People, or a few things of one class that overlap."""
    if make.chance(0.4):
        return Episode([[make.photo(one, least=0.5)] for one in make.members("objects", PERSON, count)], PERSON, 0)
    label, scenes = make.pick(make.catalogue.labels["salient"]), []
    for _ in range(count):
        size, middle = make.between(0.15, 0.5), make.random.uniform(0.35, 0.65, 2)
        layers = [
            make.pasted(one, Role.TARGET, make.place_for(one.box, size, middle + make.random.normal(0, 0.5 * size, 2)))
            for one in make.members("salient", label, make.pick([1, 2, 2, 3, 4]))
        ]
        scenes.append([make.scenery(label), *layers] + [make.posts()] * make.chance(0.2))
    return Episode(scenes, label, 0)


_KINDS: episodes.Kinds = {
    episodes.class_in_clutter: 42,
    crowd: 25,
    episodes.one_object: 12,
    episodes.drawn_things: 12,
    episodes.one_scene: 9,
}


def _rough_maps(roles: Tensor) -> Tensor:
    """As a mask decoder draws them: blurred, wandering, and now and then on something else too."""
    count, device = len(roles), roles.device

    def noise(cells: int) -> Tensor:
        return F.interpolate(torch.randn(count, 1, cells, cells, device=device), SIDE, mode="bicubic")

    coarseness, wandering, mistakes = torch.rand(3, count, 1, 1, 1, device=device)
    is_mistaken = (roles[:, None] == Role.DISTRACTOR) & (noise(4) > 0.3 + 3 * mistakes)
    exact = ((roles[:, None] == Role.TARGET) | is_mistaken).float()
    fine, coarse = (F.interpolate(F.avg_pool2d(exact, step), SIDE, mode="bilinear") for step in (2, 8))
    blurred = fine.lerp(coarse, coarseness)
    doubt = 0.3 * wandering**2 * noise(10) * (blurred + 0.3)
    return (10 * (blurred - 0.5 + doubt - 0.15 * is_mistaken * (1 + noise(6)))).sigmoid()[:, 0]


def _true_boxes(numbers: Tensor) -> tuple[Tensor, Tensor]:
    """(T, S, S) -> the (T, s, s, 4) box of each cell's object, in cells, and its (T, s, s) area in pixels."""
    steps = torch.arange(SIDE, device=numbers.device) / STRIDE
    corners = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).flatten(0, 1)
    edges = torch.cat([corners, -corners - 1 / STRIDE], 1).expand(len(numbers), -1, -1)
    flat, cells = numbers.flatten(1), numbers[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    # The background's pixels would all contend for one bin, so they are spread over spare ones.
    flat = flat.where(flat > 0, _MOST_NUMBERS + torch.arange(SIDE**2, device=flat.device) % _MOST_NUMBERS)
    boxes = edges.new_zeros(len(numbers), 2 * _MOST_NUMBERS, 4)
    boxes = boxes.scatter_reduce_(1, flat[..., None].expand_as(edges), edges, "amin", include_self=False).abs()
    areas = edges.new_zeros(boxes.shape[:2]).scatter_add_(1, flat, torch.ones_like(edges[..., 0]))
    rows = torch.arange(len(numbers), device=numbers.device)[:, None, None]
    return boxes[rows, cells], areas[rows, cells]


def _losses(corpus: Corpus, network: InstanceSplitter, batch: Batch) -> dict[str, Tensor]:
    images, roles, instances = render(batch.layers, corpus, SIDE)
    maps = _rough_maps(roles)
    with mixed_precision(images.device):
        boxes, quality = network(images, maps)
    truth, areas = _true_boxes(instances.long() * (roles == Role.TARGET))
    overlaps, coverage = box_overlaps(boxes, truth), F.avg_pool2d(maps, STRIDE)
    weights = (areas > 0) * (coverage + 0.2) * (areas + 64).rsqrt()
    judged = F.binary_cross_entropy_with_logits(quality, overlaps.detach(), reduction="none")
    return {
        "boxes": weighted_mean(-(overlaps + 0.05).log(), weights),
        "quality": weighted_mean(judged, (coverage > 0.3) * (areas.where(areas > 0, 2000) + 64).rsqrt()),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--boxed-photos", type=int, help="how many to outline, which takes a CPU seconds for each")
    RECIPE.add_options(parser)
    options = parser.parse_args(arguments)
    recipe = RECIPE.with_options(options)
    corpus = load_corpus(options.data, recipe.device, boxed_photos=options.boxed_photos)
    draw = partial(draw_batch, Catalogue(corpus), recipe.batch, kinds=_KINDS, length=2)
    train(InstanceSplitter, draw, partial(_losses, corpus), recipe)


if __name__ == "__main__":
    main()
