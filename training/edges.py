"""Train the edge networks: python -m training.edges DATA"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.filters import resample
from cosal_torch.models.edge_refiner import STRIDE, WEIGHTS_FILE, EdgeRefiner, Matte, OutlineNetwork
from training.edge_examples.errors import like_an_enlargement
from training.edge_examples.photos import load_photos
from training.edge_examples.sampling import blurred, chance
from training.edge_examples.scenes import Scenes, make_scenes
from training.loop import Recipe, mixed_precision, train

RECIPE = Recipe(steps=9000, batch=16, rate=5e-3, out=WEIGHTS_FILE)

_TILE = 64
_BAND_SIGMA, _BAND_WEIGHT = 2.0, 3.0  # pixels near the true outline count for more
_REAL_WEIGHT = 0.6  # in matting, since drawn labels are a pixel or so off
_COLOUR_WEIGHT = 10.0
_SCRAP_WEIGHT = 0.5  # extra: background that is kept shows in a cut-out, where a sliver that is lost does not
_BLUNDER_SIGMA, _BLUNDER_SHARE = 4.0, 0.6  # a real map that is wrong over so wide a patch is past mending


def _choose(photos: int, count: int, random: np.random.Generator) -> np.ndarray:
    return random.integers(photos, size=count)


def _middle(planes: Tensor, side: int) -> Tensor:
    start = (planes.shape[-1] - side) // 2
    return planes[..., start : start + side, start : start + side]


def _as_mosaics(network: OutlineNetwork, images: Tensor, rough: Tensor) -> Tensor:
    """Four examples at a time, side by side and rolled round, or the network would learn its place from the borders."""
    side = images.shape[-1]
    down, across = torch.randint(side, (2,)).tolist()
    fours = torch.cat([images, rough], 1).unflatten(0, (-1, 2, 2))
    mosaics = fours.permute(0, 3, 1, 4, 2, 5).reshape(len(fours), -1, 2 * side, 2 * side).roll((down, across), (2, 3))
    with mixed_precision(images.device):
        logits = network(*mosaics.split(3, 1)).roll((-down, -across), (2, 3))
    return logits.view(-1, 2, side, 2, side).transpose(2, 3).reshape(rough.shape)


def _raggedness(error: Tensor) -> Tensor:
    return error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


def _outline_loss(logits: Tensor, scenes: Scenes) -> Tensor:
    is_wrong = (scenes.rough > 0.5) != (scenes.alpha > 0.5)
    can_be_mended = (blurred(is_wrong.float(), _BLUNDER_SIGMA) < _BLUNDER_SHARE) | (scenes.has_foreground > 0)
    alpha = scenes.alpha.where(can_be_mended, scenes.rough.round())
    nearby, error = blurred(scenes.alpha, _BAND_SIGMA), logits.sigmoid() - alpha
    errors = F.binary_cross_entropy_with_logits(logits, alpha, reduction="none") / 2 + 1.5 * error.abs()
    return (errors * (1 + _BAND_WEIGHT * 4 * nearby * (1 - nearby))).mean() + 2 * _raggedness(error)


def _matting_loss(matte: Matte, scenes: Scenes) -> Tensor:
    """Cross-entropy alone would show doubt as transparency; absolute errors make the network choose."""
    assert matte.foreground is not None
    error = matte.alpha - scenes.alpha
    entropy = F.binary_cross_entropy_with_logits(matte.logits, scenes.alpha, reduction="none")
    misses = error.abs() + _SCRAP_WEIGHT * error.relu() * (scenes.alpha == 0)
    alpha_loss = ((entropy / 4 + 2 * misses) * scenes.has_foreground.clamp(min=_REAL_WEIGHT)).mean()
    is_shown = scenes.alpha.maximum(matte.alpha.detach()).sqrt() * scenes.has_foreground
    colour_loss = ((matte.foreground - scenes.foreground).abs() * is_shown).mean()
    return alpha_loss + 2 * _raggedness(error) + _COLOUR_WEIGHT * colour_loss


def _halved(scenes: Scenes) -> Scenes:
    halved = Scenes(*(F.avg_pool2d(_middle(planes, 2 * _TILE), 2) for planes in scenes))
    weighted = F.avg_pool2d(_middle(scenes.foreground * (scenes.alpha + 1e-4), 2 * _TILE), 2)
    return halved._replace(foreground=weighted / (halved.alpha + 1e-4))


def losses_of(network: EdgeRefiner, chosen: np.ndarray, photos: Tensor, side: int) -> dict[str, Tensor]:
    """Matting runs at two levels, as in use, so that it learns from true edges, the outline network's and its own."""
    scenes = make_scenes(photos[torch.as_tensor(chosen).to(photos.device, non_blocking=True)], side)
    logits = _as_mosaics(network.outline, scenes.images, scenes.rough)

    start = _middle(logits.detach().sigmoid().where(chance(logits, 0.7), scenes.alpha), 2 * _TILE)
    coarse, rough = _halved(scenes), like_an_enlargement(F.avg_pool2d(start, 2))
    with mixed_precision(photos.device):
        coarse_matte = network.matting(coarse.images, rough)

    fine = Scenes(*(_middle(planes, _TILE) for planes in scenes))
    own = resample(coarse_matte.alpha.detach(), (2 * _TILE, 2 * _TILE))
    rough = _middle(own.where(chance(rough, 0.5), like_an_enlargement(start)), _TILE)
    with mixed_precision(photos.device):
        fine_matte = network.matting(fine.images, rough)

    return {
        "outline": _outline_loss(logits, scenes),
        "coarse matte": _matting_loss(coarse_matte, coarse) / 2,
        "fine matte": _matting_loss(fine_matte, fine) / 2,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds duts/")
    sides = range(2 * _TILE, 4 * _TILE + 1, STRIDE)
    parser.add_argument("--side", type=int, default=sides[0], choices=sides, help="of each example, in pixels")
    RECIPE.add_options(parser)
    options = parser.parse_args(arguments)
    recipe = RECIPE.with_options(options)
    if recipe.batch % 4:
        parser.error(f"--batch must be a multiple of 4, got {recipe.batch}")
    photos = load_photos(options.data, recipe.device)
    train(
        lambda: EdgeRefiner().to(memory_format=torch.channels_last),
        partial(_choose, len(photos), recipe.batch),
        partial(losses_of, photos=photos, side=options.side),
        recipe,
    )


if __name__ == "__main__":
    main()
