"""Train the network of `lite`: python -m training.cosegmenter lite DATA"""

import argparse
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cosal_torch.models.backbones import MOBILE_PATCH, MobileNet
from cosal_torch.models.cosegmenter import ARCHITECTURES, CoSegmenter, weights_file
from cosal_torch.models.layers import CueReader
from cosal_torch.registry import BACKBONES
from training.composing import Catalogue
from training.corpus import load_corpus, load_groups
from training.episodes import HARDER_KINDS, Batch, draw_batch, prompted_group
from training.loop import Recipe, train
from training.objective import Losses
from training.teacher import Teacher

SIZES = {"lite": 256}
RECIPES = {name: Recipe(steps=5000, batch=240, rate=3e-3, out=weights_file(name)) for name in ARCHITECTURES}

_SECOND_RATE, _LAST_RATE = 0.6, 0.25  # of the first stage's
_LAST_STEPS, _LAST_LENGTH, _LAST_AVERAGE_DECAY = 60, 8, 0.85
_LAST_SHARE = 0.5  # of the last stage's steps are on its own groups. The rest keep what was learnt before


def _network(name: str, without: Collection[str], weights: Path | None = None) -> CoSegmenter:
    network = CoSegmenter(name)
    if weights:
        network.load_state_dict(safetensors.torch.load_file(weights))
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
    parser.add_argument("--second-minutes", type=float, help="of the second stage, if not as long as the first")
    parser.add_argument("--groups", type=Path, help="for a short last stage: a few groups that need a prompt")
    RECIPES["lite"].add_options(parser)
    return parser.parse_args(arguments)


class _Training:
    """Each stage starts from the weights that the one before it wrote."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.dino = options, options.semantic_backbone
        self.recipe, size = RECIPES[options.method].with_options(options), SIZES[options.method]
        corpus = load_corpus(options.data, self.recipe.device, options.hold_out, options.boxed_photos, self.dino)
        self.draw = partial(draw_batch, Catalogue(corpus), self.recipe.batch)
        self.build = partial(_network, options.method, options.without)
        teacher = None
        if "distillation" not in options.without:
            teacher = Teacher(corpus, size // MOBILE_PATCH, None if options.keep_features else self.dino)
        self.losses = Losses(corpus, size, MobileNet(options.lite_backbone, size).to(self.recipe.device), teacher)

    def first_stage(self) -> None:
        train(self.build, self.draw, self.losses, self.recipe)

    def second_stage(self) -> None:
        first = self.recipe
        recipe = first._replace(
            rate=_SECOND_RATE * first.rate,
            seed=first.seed + 1,
            minutes=self.options.second_minutes or first.minutes,
            checkpoint=first.checkpoint and first.checkpoint.with_stem(f"{first.checkpoint.stem}-second"),
        )
        train(partial(self.build, first.out), partial(self.draw, kinds=HARDER_KINDS), self.losses, recipe)

    def last_stage(self, folder: Path) -> None:
        first, size = self.recipe, SIZES[self.options.method]
        groups = load_groups(folder, first.device, self.options.hold_out)
        catalogue, own_losses = Catalogue(groups), Losses(groups, size, self.losses.backbone, teacher=None)

        def draw(random: np.random.Generator) -> tuple[bool, Batch]:
            if random.random() < _LAST_SHARE:
                return True, draw_batch(catalogue, first.batch, random, {prompted_group: 1}, _LAST_LENGTH)
            return False, self.draw(random, kinds=HARDER_KINDS)

        def losses_of(network: CoSegmenter, drawn: tuple[bool, Batch]) -> dict[str, Tensor]:
            is_own, batch = drawn
            return (own_losses if is_own else self.losses)(network, batch)

        recipe = first._replace(
            steps=_LAST_STEPS,
            minutes=None,
            rate=_LAST_RATE * first.rate,
            average_decay=_LAST_AVERAGE_DECAY,
            seed=first.seed + 2,
            checkpoint=None,
        )
        train(partial(self.build, first.out), draw, losses_of, recipe)


def main(arguments: list[str] | None = None) -> None:
    training = _Training(options := _options(arguments))
    training.first_stage()
    training.second_stage()
    if options.groups:
        training.last_stage(options.groups)


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)  # which a CPU is slow on
    main()
