"""How true a method's soft edges are, and what they cost on one core: python -m benchmarks.quality.edges DATA"""

import argparse
import io
import statistics
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import cosal_torch as ct
from benchmarks.tables import print_table
from cosal_torch.bench.timing import measure
from cosal_torch.io.images import read_image

CPU = torch.device("cpu")
SOFT = (0.05, 0.95)  # of true alpha
SMALL = (640, 480)
TIMED_GROUPS = ("backpack", "can", "dog", "shiny_sneaker")


def hair(data, method):
    """A halo is how much brighter the soft part is, on black, than the toy's own colour would make it."""
    paths = sorted((data / "hard/hair/images").iterdir())
    for path, cutout in zip(paths, ct.cosaliency(paths, method, CPU).cutouts()):
        truth = torch.from_numpy(np.array(Image.open(data / f"hard/hair/alpha/{path.stem}.png").convert("L"))) / 255
        is_soft, (colours, alpha) = (truth > SOFT[0]) & (truth < SOFT[1]), (cutout / 255).split(3)
        own_colour = read_image(path)[:, truth == 1].median(1, keepdim=True).values / 255
        halo = (alpha[:, is_soft] * (colours[:, is_soft] - own_colour)).mean()
        error = (alpha[0] - truth)[is_soft].abs().mean()
        yield {"hair": path.name, "alpha_error_where_soft": float(error), "halo_levels": 255 * float(halo)}


def _as_jpeg(path, size):
    Image.open(path).resize(size, Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def _milliseconds(function, repeats):
    return 1000 * measure(function, CPU, repeats, warm_ups=1).median


def _fresh(result):
    """Without its cached working masks."""
    return ct.Result(result.working, result.presence, result.originals)


def _small_costs(paths, method):
    images = [read_image(_as_jpeg(path, SMALL)) for path in paths]
    result = ct.cosaliency(images, method, CPU)
    work = {
        "working_maps": lambda: ct.cosaliency(images, method, CPU),
        "masks": lambda: list(_fresh(result).masks()),
        "cutouts": lambda: list(_fresh(result).cutouts()),
    }
    return {f"640x480_{name}": _milliseconds(function, 3) / len(images) for name, function in work.items()}


def costs(data, method):
    groups = [sorted((data / "dreambooth/images" / name).iterdir())[:4] for name in TIMED_GROUPS]
    rows = [_small_costs(paths, method) for paths in groups]
    return [{"work": name, "ms_an_image": statistics.mean(row[name] for row in rows)} for name in rows[0]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--method", default="lite")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_table(hair(options.data, options.method))
    print_table(costs(options.data, options.method))
