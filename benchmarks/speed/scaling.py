"""How time and memory go with an input's size, a group's, a folder's and the cores."""

import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import cosal_torch as ct
from benchmarks.speed.scene_files import write_tree
from benchmarks.speed.trial import CPU, SMALL, TWELVE_MEGAPIXELS, WEIGHT_FREE, ratio_row
from cosal_torch import functional, metrics
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.timing import peak_bytes
from cosal_torch.io.images import read_image
from cosal_torch.runtime.threads import torch_threads


def group_sizes(trial):
    for method in WEIGHT_FREE:
        for count in 10, 100, 1000:
            call = partial(ct.CoSaliency(method), scenes(1, count, 128))
            started = trial.clock()
            call()
            taken = (trial.clock() - started) * 1e3 / count
            yield {"method": method, "images": count, "ms_per_image": taken, "peak_MiB": peak_bytes(call, CPU) / 2**20}


def feature_calls(trial, size):
    paths = trial.pair_files(size)
    folder, images = paths[0].parent, torch.stack([read_image(path) for path in paths])
    maps, find = ct.saliency(images), partial(ct.cosaliency, paths, device="cpu")
    prompt = ct.Prompt(points=[(size[0] / 2, size[1] / 2)])
    thing = ct.fit(paths, device="cpu")

    def through_loader():
        loader = DataLoader(ct.data.GroupFolder(folder), collate_fn=ct.data.collate)
        return [list(result.maps) for _, result in ct.data.predict(ct.CoSaliency(), loader)]

    return {
        "cosaliency: presence": find,
        "cosaliency: confidence": lambda: find().confidence,
        "cosaliency: maps": lambda: list(find().maps),
        "cosaliency: maps, from a prompt": lambda: list(find(prompts={0: prompt}).maps),
        "cosaliency: masks": lambda: list(find().masks()),
        "cosaliency: instances": lambda: list(find().instances()),
        "cosaliency: overlays": lambda: list(find().overlays()),
        "cosaliency: cutouts": lambda: list(find().cutouts()),
        "cosaliency: maps by paper": lambda: list(find("paper").maps),
        "cosaliency: maps by semantic": lambda: list(find("semantic").maps),
        "fit": partial(ct.fit, paths, device="cpu"),
        "find: maps": lambda: list(thing.find(paths).maps),
        "discover": partial(ct.discover, paths, device="cpu"),
        "module: maps": partial(ct.CoSaliency(), images[None]),
        "loader: maps": through_loader,
        "saliency": partial(ct.saliency, images),
        "best_crops": partial(functional.best_crops, maps, 1.0),
        "metrics.score": partial(metrics.score, maps, maps > 0.5),
        "cosal run": partial(trial.shell, "run", folder),
        "cosal run --save cutouts": partial(trial.shell, "run", folder, "--save", "cutouts"),
        "cosal run --export coco,yolo": partial(trial.shell, "run", folder, "--export", "coco,yolo"),
        "cosal crop": partial(trial.shell, "crop", folder),
    }


def features(trial):
    """Each on a pair of files, or on their pixels."""
    small, large = (trial.race(feature_calls(trial, size), 3) for size in (SMALL, TWELVE_MEGAPIXELS))
    for name in small:
        yield {"pair": name, "200x200_ms": small[name], "12_MP_ms": large[name]}


def folder_memory(trial):
    # Linux only. `getrusage` would not do: a child inherits its parent's peak.
    script = "from cosal_torch.cli import main; main(); print(open('/proc/self/status').read())"
    for count in 1_000, 10_000:
        with tempfile.TemporaryDirectory() as scratch:
            root = write_tree(Path(scratch, "in"), count // 4, 4, 128)
            started = time.perf_counter()
            status = subprocess.check_output([sys.executable, "-c", script, "run", root, "-o", f"{scratch}/out"])
            peak = int(re.findall(rb"VmHWM:\s*(\d+)", status)[0]) / 1024
            yield {"cosal run, images": count, "seconds": time.perf_counter() - started, "peak_resident_MiB": peak}


def _python(*arguments):
    """A call that runs a fresh interpreter."""
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def _fresh_job(folder):
    """Each call has an empty output folder, or it would find everything up to date."""

    def call():
        with tempfile.TemporaryDirectory() as output:
            _python("-m", "cosal_torch", "run", folder, "-o", output)()

    return call


def cold_start(trial):
    calls = {
        "import torch, timm": _python("-c", "import torch, timm"),
        "cosal --help": _python("-m", "cosal_torch", "--help"),
        "cosal run on two photos": _fresh_job(trial.pair_files((640, 480))[0].parent),
    }
    taken = trial.race(calls, 3, time.perf_counter)
    importing = taken.pop("import torch, timm")
    for work, own in taken.items():
        yield ratio_row(work, own, "import torch, timm", importing)


def two_cores(trial):
    """A job spends as many cores as torch has threads, on all its work."""
    groups, length = 16, 4
    root = write_tree(trial.scratch / "tree", groups, length, 320)

    def job(method, cores):
        with torch_threads(cores):
            trial.shell("run", root, "--method", method)

    for method in "paper", "appearance", "lite":
        taken = trial.race({cores: partial(job, method, cores) for cores in (1, 2)}, 5, time.perf_counter)
        one, two = (whole / (groups * length) for whole in taken.values())
        yield {"job": method, "one_core_ms_per_image": one, "two_cores_ms": two, "speedup": one / two}
