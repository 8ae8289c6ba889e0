"""What each feature costs, against the least that such work could take."""

import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import cosal_torch as ct
from benchmarks.speed.trial import CPU, PAIRS, SMALL, TWELVE_MEGAPIXELS, arrays, ratio_row
from cosal_torch import functional
from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.finishing.refining import sam
from cosal_torch.io.originals import read_shrunk


def masks(trial):
    batch, model = trial.pairs(PAIRS, SMALL[0]), ct.CoSaliency("appearance")
    taken = trial.race({"maps": lambda: model(batch), "masks": lambda: model(batch).masks()}, 15)
    yield ratio_row("appearance with masks, per pair", taken["masks"] / PAIRS, "maps alone", taken["maps"] / PAIRS)


def large_photos(trial):
    paths = trial.pair_files(TWELVE_MEGAPIXELS)
    maps = torch.stack(list(ct.cosaliency(paths, device="cpu").maps))
    taken = trial.race(
        {
            "decoding": lambda: [np.asarray(Image.open(path)) for path in paths],
            "masks of a 12 MP pair, from its files": lambda: list(ct.cosaliency(paths, device="cpu").masks()),
            "salient_regions on its maps": partial(functional.salient_regions, maps),
        }
    )
    decoding = taken.pop("decoding")
    for work, own in taken.items():
        yield ratio_row(work, own, "decoding it to arrays", decoding)


def large_cutouts(trial):
    """From a photo's file to its cut-out's, by a fitted object. Pillow writes the same pixels, compressed alike."""

    def cut_out(thing, photo):
        with tempfile.TemporaryDirectory() as output:
            thing.find([photo]).save(output, ["cutouts"])

    def decode_and_write(photo, cutout):
        Image.open(photo).load()
        cutout.save(trial.scratch / "cutout.png", compress_level=1, compress_type=zlib.Z_RLE)

    groups, taken = trial.groups[::4], Counter()
    for group in groups:
        thing, photo = ct.fit(group, device="cpu"), trial.scratch / "photo.jpg"
        Image.open(group[0]).convert("RGB").resize(TWELVE_MEGAPIXELS).save(photo, quality=92)
        cutout = Image.fromarray(arrays(thing.find([photo]).cutouts()[0][None])[0])
        calls = {"ours": partial(cut_out, thing, photo), "bare": partial(decode_and_write, photo, cutout)}
        taken.update(trial.race(calls, 3))
    ours, bare = (taken[name] / len(groups) for name in ("ours", "bare"))
    yield ratio_row("a 12 MP cut-out", ours, "decoding it and writing its PNG", bare)


def host_work(trial):
    """A job's CPU time, less that of what a GPU would do: the maps, masks and confidence at the working size."""
    paths, model = trial.pair_files(TWELVE_MEGAPIXELS), ct.CoSaliency("appearance")
    working = torch.stack([read_shrunk(path, model.size)[0] for path in paths])[None]
    levels = (model(working).maps[0] * 255).byte().numpy()

    def bare():
        """With the job's own reduction and compression."""
        for path, level in zip(paths, levels):
            with Image.open(path) as photo:
                photo.draft(None, (4 * model.size,) * 2)
                photo.load()
            enlarged = Image.fromarray(level).resize(TWELVE_MEGAPIXELS, Image.Resampling.BILINEAR)
            enlarged.save(trial.scratch / "map.png", compress_level=1, compress_type=zlib.Z_RLE)

    job = partial(trial.shell, "run", paths[0].parent, "--method", "appearance", "--save", "maps")
    taken = trial.race({"job": job, "model": lambda: model(working).confidence, "bare": bare}, clock=time.process_time)
    work, yardstick = "appearance: host work for a 12 MP photo, --save maps", "a reduced decode, enlarge and PNG write"
    yield ratio_row(work, (taken["job"] - taken["model"]) / 2, yardstick, taken["bare"] / 2)


def methods(trial):
    images = trial.group(8, 500)
    taken = trial.race({name: partial(ct.CoSaliency(name), images) for name in ("appearance", "lite", "semantic")}, 3)
    for other in "appearance", "semantic":
        yield ratio_row("lite's maps, per image", taken["lite"] / 8, other, taken[other] / 8)


SEMANTIC_TIMER = """
import sys, time, torch, cosal_torch
images, clock, model = torch.load(sys.argv[1]), getattr(time, sys.argv[2]), cosal_torch.CoSaliency("semantic")
model(images[:, :2]).masks()
started = clock(); result = model(images); between = clock(); result.masks()
print(between - started, clock() - started)
"""


def semantic(trial):
    """Against the checkout that `--earlier` names. Two versions cannot share a process, so processes take turns."""
    images, file, seconds = trial.group(8, 500), trial.scratch / "group.pt", defaultdict(list)
    torch.save(images, file)
    roots = {"now": Path(__file__).parents[2], **({"earlier": trial.earlier} if trial.earlier else {})}
    for name, root in [*roots.items()] * 3:
        command = [sys.executable, "-P", "-c", SEMANTIC_TIMER, file, trial.clock.__name__]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(root)})
        seconds[name].append(list(map(float, printed.split())))
    taken = {name: (np.median(runs, 0) * 1e3 / images.shape[1]).tolist() for name, runs in seconds.items()}
    for place, work in enumerate(["semantic, per image", "semantic with masks, per image"]):
        own = taken["now"][place]
        yield ratio_row(work, own, "--earlier", taken["earlier"][place]) if trial.earlier else {"work": work, "ms": own}


def refining(trial):
    count = 4
    images = trial.group(count, sam.SIDE)
    plain, refined = ct.CoSaliency(), ct.CoSaliency(refine="sam")
    encoder = load_refiner(refined.refiner, CPU).sam
    calls = {
        "plain": lambda: plain(images).masks(),
        "refined": lambda: refined(images).masks(),
        "encoder": lambda: [encoder.embed(image[None]) for image in images[0]],
    }
    taken = trial.race(calls, 5)
    added = (taken["refined"] - taken["plain"]) / count
    yield ratio_row('what refine="sam" adds, per image', added, "its bare encoder", taken["encoder"] / count)
