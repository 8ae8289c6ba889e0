"""Train the network of `lite` or `semantic`: python -m training.cosegmenter lite DATA"""

import argparse
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.groups import Groups
from cosal_torch.methods.stack import Stack
from cosal_torch.methods.support import SupportSet
from cosal_torch.models.backbones import DINO_PATCH, MOBILE_PATCH, MobileNet
from cosal_torch.models.candidates import Ranking
from cosal_torch.models.cosegmenter import ARCHITECTURES, CoSegmenter, weights_file
from cosal_torch.models.layers import CueReader
from cosal_torch.registry import BACKBONES
from training.composing import Catalogue
from training.corpus import Corpus, load_corpus, load_groups
from training.episodes import HARDER_KINDS, Batch, Mark, draw_batch, prompted_group
from training.features import KEPT_SIDE
from training.loop import Recipe, mixed_precision, train
from training.losses import mask_loss, soft_iou, weighted_mean
from training.prompting import prompt
from training.scenes import Role, render
from training.teacher import Teacher

SIZES = {"lite": 256, "semantic": 336}
RECIPES = {name: Recipe(steps=5000, batch=240, rate=3e-3, out=weights_file(name)) for name in ARCHITECTURES}

_SECOND_RATE, _LAST_RATE = 0.6, 0.25  # of the first stage's
_LAST_STEPS, _LAST_LENGTH = 60, 8
_LAST_SHARE = 0.5  # of the last stage's steps are on its own groups. The rest keep what was learnt before
_LEAST_PRESENT = 5e-4  # of the image
_STRANGER_WEIGHT = 1.5
_RANKING_SHARPNESS = 20.0
_TEACHING_WEIGHT = 6.0
_ROUNDS = 1  # of revision. More would train the same decoder on much the same input


def _ranking_loss(ranking: Ranking, truth: Tensor, known: Tensor, groups: Groups) -> Tensor:
    """Each candidate's IoU in each image is predicted, and the best on the whole is to be preferred."""
    fits = soft_iou(ranking.beliefs, truth[:, None], known[:, None])
    merits = groups.padded(fits).mean(1)
    preference = F.cross_entropy(ranking.preferences, (_RANKING_SHARPNESS * merits).softmax(1), reduction="none")
    return 3 * F.binary_cross_entropy_with_logits(ranking.fits, fits) + 0.3 * weighted_mean(preference, merits.amax(1))


class Losses:
    """`lite` runs its own backbone, and has the teacher only to imitate. `semantic` is given the teacher's features."""

    def __init__(self, corpus: Corpus, size: int, backbone: MobileNet | None, teacher: Teacher, distils: bool) -> None:
        self.corpus, self.size, self.backbone, self.teacher, self.distils = corpus, size, backbone, teacher, distils

    def __call__(self, network: CoSegmenter, batch: Batch) -> dict[str, Tensor]:
        device = self.corpus.photos.device
        kinds, has_negative, is_salient = (torch.from_numpy(field).to(device, non_blocking=True) for field in batch[2:])
        with torch.no_grad():
            images, roles, instances = render(batch.layers, self.corpus, self.size)
            marks, marked = prompt(roles[:, ::2, ::2], instances[:, ::2, ::2], kinds, has_negative)
            groups, stack = Groups.of([batch.length] * (len(images) // batch.length), images), Stack.of(images, device)
            support = SupportSet.of(stack, groups).weights_for(stack, groups.group)
            features = self.backbone(images / 255) if self.backbone else self.teacher.features(images, batch.layers)
        with mixed_precision(device):
            encoding = network.encode(images, features, marks)
            _, ranking, guesses = network.learn(encoding, groups, support, rounds=_ROUNDS)
            fine = network.draw(encoding, guesses[-1])

        def shares(side: int, *masks: Tensor) -> list[Tensor]:
            return [F.adaptive_avg_pool2d(mask[:, None].float(), side).flatten(1) for mask in masks]

        labels = roles == Role.TARGET, roles != Role.IGNORED
        truth, known, marked = shares(encoding.patches.side, *labels, marked)
        is_present, is_shown = truth.mean(1) > _LEAST_PRESENT, (kinds > Mark.NONE) & (kinds < Mark.ABSENT)
        is_sought, is_judged = is_present & (kinds != Mark.MASK), kinds == Mark.NONE
        first_truth = torch.where(is_shown[:, None], marked, truth)
        first_weights = is_present * (is_salient | is_shown) * torch.where(kinds == Mark.MASK, 0.2, 1)
        fine_truth, fine_known = shares(fine.shape[1], *labels)
        losses = {
            "salience": 0.6 * mask_loss(encoding.salience, first_truth, known, first_weights)
            + 0.2 * mask_loss(encoding.halfway_salience, first_truth, known, first_weights),
            "ranking": _ranking_loss(ranking, truth, known, groups),
            "fine": 1.5 * mask_loss(fine.flatten(1), fine_truth, fine_known, is_sought),
        }
        presence_weights = is_judged * torch.where(is_present, 1, _STRANGER_WEIGHT)
        rounds, presence = [], []
        for guess in guesses:
            for logits, weight in (guess.decoded.halfway_logits, 0.3), (guess.decoded.logits, 1.0):
                rounds.append(weight * mask_loss(logits, truth, known, is_present.float()))
            judged = F.binary_cross_entropy_with_logits(guess.presence, is_present.float(), reduction="none")
            presence.append(weighted_mean(judged, presence_weights))
        losses |= {"rounds": torch.stack(rounds).sum() / len(guesses), "presence": 1.5 * torch.stack(presence).mean()}
        if self.distils:
            embedding = encoding.patches.embedding
            taught = self.teacher.embedding(images, batch.layers, embedding.shape[2])
            losses["distillation"] = _TEACHING_WEIGHT * (1 - (embedding * taught).sum(2).mean())
        return losses


def _network(name: str, without: Collection[str], weights: Path | None = None) -> CoSegmenter:
    network = CoSegmenter(name)
    if weights:
        network.load_state_dict(safetensors.torch.load_file(weights))
    for reader in (module for module in network.modules() if isinstance(module, CueReader)):
        for family in set(without) & set(reader.weights):
            reader.weights[family].detach().zero_()
            reader.weights[family].requires_grad_(False)
    return network


def _second_stage(first: Recipe, minutes: float | None) -> Recipe:
    """As long as the first by default, with other batches and a checkpoint of its own."""
    checkpoint = first.checkpoint and first.checkpoint.with_stem(f"{first.checkpoint.stem}-second")
    rate, minutes = _SECOND_RATE * first.rate, minutes or first.minutes
    return first._replace(rate=rate, seed=first.seed + 1, minutes=minutes, checkpoint=checkpoint)


def _last_stage(
    build: Callable[[], CoSegmenter],
    draws: list[Callable[[np.random.Generator], Batch]],
    losses: list[Losses],
    first: Recipe,
) -> None:
    """`draws` and `losses` are those of the corpus, and of the stage's own groups."""

    def draw(random: np.random.Generator) -> tuple[int, Batch]:
        source = int(random.random() < _LAST_SHARE)
        return source, draws[source](random)

    recipe = first._replace(
        steps=_LAST_STEPS, minutes=None, rate=_LAST_RATE * first.rate, seed=first.seed + 2, checkpoint=None
    )
    train(build, draw, lambda network, drawn: losses[drawn[0]](network, drawn[1]), recipe)


def main(arguments: list[str] | None = None) -> None:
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
    options = parser.parse_args(arguments)
    recipe = RECIPES[options.method].with_options(options)
    corpus = load_corpus(options.data, recipe.device, options.hold_out, options.boxed_photos, options.semantic_backbone)
    if options.method == "lite":
        size, backbone = SIZES["lite"], MobileNet(options.lite_backbone, SIZES["lite"]).to(recipe.device)
        side = size // MOBILE_PATCH
    else:
        side = KEPT_SIDE if options.keep_features else SIZES["semantic"] // DINO_PATCH
        size, backbone = side * DINO_PATCH, None
    teacher = Teacher(corpus, side, None if options.keep_features else options.semantic_backbone)
    losses = Losses(corpus, size, backbone, teacher, backbone is not None and "distillation" not in options.without)
    draw = partial(draw_batch, Catalogue(corpus), recipe.batch)
    build = partial(_network, options.method, options.without)
    train(build, draw, losses, recipe)
    second = _second_stage(recipe, options.second_minutes)
    build, draw = partial(build, recipe.out), partial(draw, kinds=HARDER_KINDS)
    train(build, draw, losses, second)
    if options.groups:
        size = SIZES[options.method]
        groups = load_groups(
            options.groups, recipe.device, options.hold_out, options.semantic_backbone, size // DINO_PATCH
        )
        own_losses = Losses(groups, size, backbone, Teacher(groups, size // DINO_PATCH, None), distils=False)
        own_draw = partial(draw_batch, Catalogue(groups), recipe.batch, kinds={prompted_group: 1}, length=_LAST_LENGTH)
        _last_stage(build, [draw, own_draw], [losses, own_losses], recipe)


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)  # which a CPU is slow on
    main()
