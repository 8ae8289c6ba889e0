"""Train the network of `lite`: python -m training.cosegmenter lite DATA"""

import argparse
from collections.abc import Collection
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from cosal_torch.models.backbones import MOBILE_PATCH, MobileNet
from cosal_torch.models.cosegmenter import ARCHITECTURES, CoSegmenter, weights_file
from cosal_torch.models.layers import CueReader
from cosal_torch.registry import BACKBONES
from training.composing import Catalogue
from training.corpus import load_corpus
from training.episodes import HARDER_KINDS, draw_batch
from training.loop import Recipe, train
from training.objective import Losses
from training.teacher import Teacher

SIZES = {"lite": 256}
RECIPES = {name: Recipe(steps=5000, batch=240, rate=3e-3, out=weights_file(name)) for name in ARCHITECTURES}

_SECOND_RATE = 0.6  # of the first stage's
_SECOND_SHARE = 0.6  # of the weights that are written. Alone, the second stage's drop parts that stand still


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
    RECIPES["lite"].add_options(parser)
    return parser.parse_args(arguments)


def _second_stage(first: Recipe, minutes: float | None) -> Recipe:
    """As long as the first by default, with other batches and a checkpoint of its own."""
    checkpoint = first.checkpoint and first.checkpoint.with_stem(f"{first.checkpoint.stem}-second")
    rate, minutes = _SECOND_RATE * first.rate, minutes or first.minutes
    return first._replace(rate=rate, seed=first.seed + 1, minutes=minutes, checkpoint=checkpoint)


def _blend_into(file: Path, first: dict[str, Tensor]) -> None:
    """Average the first stage's weights with the second's, which the file holds."""
    with safetensors.safe_open(file, "pt") as stored:
        metadata, blended = stored.metadata(), {name: stored.get_tensor(name).clone() for name in first}
    for name, second in blended.items():
        if second.is_floating_point():
            second.copy_(first[name].float().lerp(second.float(), _SECOND_SHARE))
    safetensors.torch.save_file(blended, file, metadata)


def main(arguments: list[str] | None = None) -> None:
    options = _options(arguments)
    recipe, size, dino = RECIPES[options.method].with_options(options), SIZES[options.method], options.semantic_backbone
    corpus, teacher = load_corpus(options.data, recipe.device, options.hold_out, options.boxed_photos, dino), None
    if "distillation" not in options.without:
        teacher = Teacher(corpus, size // MOBILE_PATCH, None if options.keep_features else dino)
    losses = Losses(corpus, size, MobileNet(options.lite_backbone, size).to(recipe.device), teacher)
    build = partial(_network, options.method, options.without)
    draw = partial(draw_batch, Catalogue(corpus), recipe.batch)
    train(build, draw, losses, recipe)
    first_weights, second = recipe.out.read_bytes(), _second_stage(recipe, options.second_minutes)
    train(partial(build, recipe.out), partial(draw, kinds=HARDER_KINDS), losses, second)
    _blend_into(recipe.out, safetensors.torch.load(first_weights))


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)  # which a CPU is slow on
    main()
