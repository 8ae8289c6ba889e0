"""Train the network of `lite` or `semantic`: python -m training.cosegmenter lite DATA"""

import argparse
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from cosal_torch.models.backbones import DINO_PATCH, MOBILE_PATCH, BackboneFeatures, MobileNet
from cosal_torch.models.cosegmenter import ARCHITECTURES, CoSegmenter, weights_file
from cosal_torch.models.layers import CueReader
from cosal_torch.registry import BACKBONES
from training.composing import Catalogue
from training.corpus import load_corpus
from training.episodes import draw_batch
from training.features import load_dino
from training.loop import Recipe, train
from training.objective import Losses
from training.teacher import Teacher

SIZES = {"lite": 256, "semantic": 336}
RECIPES = {name: Recipe(steps=5000, batch=144, rate=3e-3, out=weights_file(name)) for name in ARCHITECTURES}


def _network(name: str, without: Collection[str]) -> CoSegmenter:
    network = CoSegmenter(name)
    for reader in (module for module in network.modules() if isinstance(module, CueReader)):
        for family in set(without) & set(reader.weights):
            reader.weights[family].detach().zero_()
            reader.weights[family].requires_grad_(False)
    return network


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=ARCHITECTURES)
    parser.add_argument("data", type=Path)
    for name, default in BACKBONES.items():
        parser.add_argument(f"--{name}-backbone", default=default, help="its name, or a folder")
    parser.add_argument("--boxed-photos", type=int, help="how many to outline, which takes a CPU seconds for each")
    parser.add_argument("--keep-features", action="store_true", help="run DINOv2 once a photo, as a CPU must")
    parser.add_argument("--hold-out", nargs="+", default=(), metavar="CLASS", help="for a trial: classes to leave out")
    parser.add_argument("--without", nargs="+", default=(), metavar="CUES", help="for a trial: cues, or distillation")
    RECIPES["lite"].add_options(parser)
    return parser.parse_args(arguments)


def _backbone(options: argparse.Namespace, device: torch.device) -> Callable[[Tensor], BackboneFeatures]:
    size = SIZES[options.method]
    if options.method == "lite":
        return MobileNet(options.lite_backbone, size).to(device)
    dino = load_dino(options.semantic_backbone, size // DINO_PATCH, device)

    def features(images: Tensor) -> BackboneFeatures:
        planes, attention = dino(images)
        return BackboneFeatures([planes], attention, dino.is_default)

    return features


def main(arguments: list[str] | None = None) -> None:
    options = _options(arguments)
    recipe, size, dino = RECIPES[options.method].with_options(options), SIZES[options.method], options.semantic_backbone
    corpus, teacher = load_corpus(options.data, recipe.device, options.hold_out, options.boxed_photos, dino), None
    if options.method == "lite" and "distillation" not in options.without:
        teacher = Teacher(corpus, size // MOBILE_PATCH, None if options.keep_features else dino)
    losses = Losses(corpus, size, _backbone(options, recipe.device), teacher)
    draw = partial(draw_batch, Catalogue(corpus), recipe.batch)
    train(partial(_network, options.method, options.without), draw, losses, recipe)


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)  # which a CPU is slow on
    main()
