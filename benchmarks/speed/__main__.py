"""Every CPU speed figure in the docs, as Markdown tables. The calls in a comparison take turns, in one process."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from itertools import chain, cycle, islice
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from scipy.linalg import cho_factor
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

import cosal_torch as ct
from benchmarks.speed import library_pipeline as library
from benchmarks.speed.scene_files import EXAMPLES, write_tree
from benchmarks.tables import print_table
from cosal_torch import functional, metrics
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.timing import peak_bytes
from cosal_torch.cli import main as cosal
from cosal_torch.finishing.refiners import load_refiner
from cosal_torch.finishing.refining import sam
from cosal_torch.io.folders import image_folders
from cosal_torch.io.images import read_image
from cosal_torch.io.originals import read_shrunk
from cosal_torch.runtime.threads import torch_threads

CPU = torch.device("cpu")
WEIGHT_FREE = ("paper", "appearance")
PAIRS = 16
SMALL, TWELVE_MEGAPIXELS = (200, 200), (4000, 3000)
SPIN_SECONDS = 0.3  # for which a library's idle threads keep a core busy


class Trial:
    """The photos to time on, and how to time. With one thread the clock is CPU time, which other programs move less."""

    def __init__(self, arguments, scratch):
        folders = image_folders(arguments.photos)
        self.groups = [[arguments.photos / folder / name for name in names] for folder, names in folders if names[1:]]
        self.one_thread, self.earlier, self.scratch = arguments.one_thread, arguments.earlier, scratch
        self.clock = time.process_time if self.one_thread else time.perf_counter

    def pairs(self, count, side):
        paths = chain.from_iterable(group[:2] for group in islice(cycle(self.groups), count))
        return torch.stack([read_shrunk(path, side)[0] for path in paths]).unflatten(0, (count, 2))

    def group(self, count, side):
        return torch.stack([read_shrunk(path, side)[0] for path in islice(cycle(chain(*self.groups)), count)])[None]

    def pair_files(self, size):
        """The first pair, as JPEGs of that size in a folder of their own."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for place, photo in enumerate(self.groups[0][:2]):
            Image.open(photo).convert("RGB").resize(size).save(folder / f"{place}.jpg", quality=90)
        return sorted(folder.iterdir())

    def shell(self, command, folder, *options):
        with tempfile.TemporaryDirectory() as output, redirect_stderr(StringIO()) as complaints:
            if cosal([command, str(folder), "-o", output, "--device", "cpu", *options]):
                raise RuntimeError(complaints.getvalue())

    def race(self, calls, rounds=7, clock=None):
        """The median milliseconds of each named call, after a round to warm up."""
        clock, seconds = clock or self.clock, defaultdict(list)
        for _ in range(1 + rounds):
            for name, call in calls.items():
                time.sleep(0 if self.one_thread else SPIN_SECONDS)
                started = clock()
                call()
                seconds[name].append(clock() - started)
        return {name: statistics.median(times[1:]) * 1e3 for name, times in seconds.items()}


def arrays(images):
    return list(images.movedim(1, -1).contiguous().numpy())


def ratio_row(work, taken, yardstick, allowed):
    return {"work": work, "ms": taken, "against": yardstick, "its_ms": allowed, "ratio": taken / allowed}


def against_libraries(trial):
    """Every row is given the same pairs, and returns maps of their size."""
    batch = trial.pairs(PAIRS, SMALL[0])
    pairs, baseline = list(map(arrays, batch)), "OpenCV, scikit-image and scikit-learn"

    def calls_of(method):
        model = ct.CoSaliency(method)
        return {
            f"{method}, function": lambda: [list(ct.cosaliency(pair, method, "cpu").maps) for pair in pairs],
            f"{method}, module, 1 pair": lambda: [model(pair[None]) for pair in batch],
            f"{method}, module, {PAIRS} pairs": lambda: model(batch),
            f"{method}, module, {PAIRS} pairs, with masks": lambda: model(batch).masks(),
        }

    calls = {baseline: lambda: list(map(library.cosaliency, pairs)), **calls_of("paper"), **calls_of("appearance")}
    taken = trial.race(calls, 5)
    for name, whole in taken.items():
        yield {"200x200": name, "ms_per_pair": whole / PAIRS, "speedup": taken[baseline] / whole}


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


def stages(trial):
    """The costly stages beside the libraries, each given the same 128x128 pair."""
    pair = trial.pairs(1, 128)[0]
    images, floats = arrays(pair), arrays(pair / 255)
    lab = functional.rgb_to_lab(pair)
    labels, _ = functional.superpixels(lab)
    samples = functional.sample_patches(pair[None], 5, 1000)
    words = functional.kmeans(samples, 100).expand(2, -1, -1)
    counts = functional.word_histograms(pair, words, labels, 256).flatten(0, 1)[None]
    histograms = counts / counts.sum(2, keepdim=True)
    maps = ct.CoSaliency("paper")(pair[None]).maps[0]
    _, regions = functional.describe_regions(pair)
    features = regions.features.numpy()

    def grab_cut():
        for image, saliency in zip(images, maps.numpy()):
            seed = np.where(saliency > 0.2, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
            cv2.grabCut(image, seed, None, np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)

    def nearest_words():
        for image in floats:
            pairwise_distances_argmin(library.patches(image, 5), words[0].numpy() / np.float32(255))

    vectors = samples[0].float().numpy()
    rivals = {
        "Itti; OpenCV": (partial(functional.itti, pair), lambda: list(map(library.itti, floats))),
        "superpixels; scikit-image": (
            partial(functional.superpixels, lab),
            lambda: [library.slic(one, 256, 12, 4) for one in floats],
        ),
        "region pyramid; scikit-image, scikit-learn": (
            partial(functional.region_pyramid, lab),
            lambda: list(map(library.region_pyramid, floats)),
        ),
        "k-means; scikit-learn": (
            partial(functional.kmeans, samples, 100),
            lambda: KMeans(100, init=vectors[:100], n_init=1, max_iter=4).fit(vectors),
        ),
        "nearest word, 5x5; scikit-learn": (
            partial(functional.word_histograms, pair, words, labels, 256),
            nearest_words,
        ),
        "chi-square; scikit-learn": (
            partial(functional.chi_square_affinity, histograms, histograms, 3.5),
            partial(chi2_kernel, histograms[0].numpy()),
        ),
        "likeness; scikit-learn": (
            partial(functional.gaussian_likeness, regions.features, regions.features),
            lambda: list(map(rbf_kernel, features)),
        ),
        "diffusion; SciPy": (
            partial(functional.diffusion, regions.contact, regions.area),
            lambda: [cho_factor(np.diag(one.sum(1) + 0.004) - one) for one in regions.contact.numpy()],
        ),
        "two cuts; two iterations of OpenCV's GrabCut": (partial(functional.cosegment, pair, maps, 0.2), grab_cut),
    }
    for name, calls in rivals.items():
        ours, theirs = trial.race(dict(enumerate(calls))).values()
        yield {"stage; rival": name, "ms": ours, "rival_ms": theirs, "speedup": theirs / ours}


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


def main():
    ratios = masks, large_photos, large_cutouts, host_work, methods, semantic, refining
    tables = against_libraries, *ratios, stages, group_sizes, features, folder_memory, cold_start, two_cores
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=by_name, default=by_name)
    parser.add_argument("--photos", type=Path, default=EXAMPLES, help="a folder for each group (default: the examples)")
    parser.add_argument("--one-thread", action="store_true", help="give every library one thread, and count CPU time")
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT", help="another version to compare semantic with")
    arguments = parser.parse_args()
    if arguments.one_thread:
        os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that some tables start
        threadpool_limits(1)
        torch.set_num_threads(1)
        cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(arguments, Path(scratch))
        for name in arguments.tables:
            print_table(by_name[name](trial))


if __name__ == "__main__":
    main()
