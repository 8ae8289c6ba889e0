"""Every CPU speed figure in the docs, as Markdown tables. The inputs are the example images and synthetic scenes."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from scipy.linalg import cho_factor
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel
from torch.utils.data import DataLoader

import cosal_torch as ct
import library_pipeline as library
from cosal_torch import functional, metrics
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.cli import main as cosal
from cosal_torch.io.images import read_image
from cosal_torch.io.originals import read_shrunk
from scene_files import write_tree
from tables import print_table

CPU = torch.device("cpu")
PHOTOS = sorted(Path(__file__).parents[1].glob("examples/images/cup/*.jpg"))
WEIGHT_FREE = ("paper", "appearance")


def milliseconds(function, repeats=7, warm_ups=2):
    time.sleep(0.5)  # the previous library's threads spin for a while, and would take a core
    return measure(function, CPU, repeats, warm_ups).median * 1e3


def photo_pair(side):
    return torch.stack([read_shrunk(path, side)[0] for path in PHOTOS[:2]])


def arrays(images):
    return list(images.movedim(1, -1).contiguous().numpy())


def against_libraries():
    """The headline: 200x200 pairs."""
    pair = photo_pair(200)
    baseline = milliseconds(partial(library.cosaliency, arrays(pair)))
    yield {"200x200": "OpenCV, scikit-image and scikit-learn", "ms_per_pair": baseline, "speedup": 1.0}
    batch = torch.cat([pair[None], scenes(31, 2, 200)])
    for method in WEIGHT_FREE:
        model = ct.CoSaliency(method)
        calls = {
            "NumPy reference": (1, partial(ct.reference.cosaliency, arrays(pair), method)),
            "function": (1, lambda method=method: list(ct.cosaliency(arrays(pair), method, "cpu").maps)),
            "module, 1 pair": (1, partial(model, pair[None])),
            "module, 32 pairs": (32, partial(model, batch)),
            "module, 32 pairs, with masks": (32, lambda model=model: model(batch).masks()),
        }
        for name, (count, call) in calls.items():
            taken = milliseconds(call, 3 if count > 1 else 11) / count
            yield {"200x200": f"{method}, {name}", "ms_per_pair": taken, "speedup": baseline / taken}


def stages():
    """The costly stages beside the libraries, each given the same 128x128 pair."""
    pair = photo_pair(128)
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
        ours, theirs = map(milliseconds, calls)
        yield {"stage; rival": name, "ms": ours, "rival_ms": theirs, "speedup": theirs / ours}


def group_sizes():
    for method in WEIGHT_FREE:
        for count in 10, 100, 1000:
            call = partial(ct.CoSaliency(method), scenes(1, count, 128))
            taken = milliseconds(call, 1 if count > 100 else 3, 0) / count
            yield {"method": method, "images": count, "ms_per_image": taken, "peak_MiB": peak_bytes(call, CPU) / 2**20}


def through_loader(folder):
    loader = DataLoader(ct.data.GroupFolder(folder), collate_fn=ct.data.collate)
    return [list(result.maps) for _, result in ct.data.predict(ct.CoSaliency(), loader)]


def image_sizes():
    """Each feature on a pair of files."""
    with tempfile.TemporaryDirectory() as scratch:
        timings = {}
        for name, size in ("128x128", (128, 128)), ("12 MP", (4000, 3000)):
            folder = Path(scratch, name)
            folder.mkdir()
            paths = [folder / photo.name for photo in PHOTOS[:2]]
            for photo, path in zip(PHOTOS, paths):
                Image.open(photo).resize(size).save(path, quality=90)
            images = torch.stack([read_image(path) for path in paths])
            maps = ct.saliency(images)

            def shell(*command, folder=folder):
                shutil.rmtree(Path(scratch, "out"), ignore_errors=True)
                cosal([*command, str(folder), "-o", f"{scratch}/out", "--device", "cpu"])

            calls = {
                "cosaliency: presence": partial(ct.cosaliency, paths, device="cpu"),
                "cosaliency: maps": lambda paths=paths: list(ct.cosaliency(paths, device="cpu").maps),
                "cosaliency: masks": lambda paths=paths: list(ct.cosaliency(paths, device="cpu").masks()),
                "cosaliency: maps by paper": lambda paths=paths: list(ct.cosaliency(paths, "paper", "cpu").maps),
                "module": partial(ct.CoSaliency(), images[None]),
                "module: paper": partial(ct.CoSaliency("paper"), images[None]),
                "module: semantic": partial(ct.CoSaliency("semantic"), images[None]),
                "loader: maps": partial(through_loader, folder),
                "saliency: prior": partial(ct.saliency, images),
                "saliency: csi": partial(ct.saliency, images, "csi"),
                "best_crops": partial(functional.best_crops, maps, 1.0),
                "salient_regions": partial(functional.salient_regions, maps),
                "metrics.score": partial(metrics.score, maps, maps > 0.5),
                "cosal run": partial(shell, "run"),
                "cosal crop": partial(shell, "crop"),
            }
            for call_name, call in calls.items():
                timings.setdefault(call_name, {})[f"{name} ms"] = milliseconds(call, 3, 1)
        for call_name, row in timings.items():
            yield {"pair": call_name, **row}


def semantic():
    model, images = ct.CoSaliency("semantic"), scenes(1, 16, 336)
    with torch.no_grad():
        backbone = milliseconds(lambda: [model.method.backbone(chunk / 255) for chunk in images[0].split(4)], 3, 1) / 16
    whole = milliseconds(partial(model, images), 3, 0) / 16
    masks = milliseconds(model(images).masks, 3, 0) / 16
    yield {
        "semantic, ms per image": "a group of 16",
        "backbone": backbone,
        "the_rest": whole - backbone,
        "masks": masks,
    }


def folder_job():
    """The whole job against its parts, each timed alone through the public interfaces."""
    with tempfile.TemporaryDirectory() as scratch:
        root = write_tree(Path(scratch, "in"), 50, 4, 400)
        dataset, model = ct.data.GroupFolder(root), ct.CoSaliency()
        loader = DataLoader(dataset, batch_sampler=ct.data.GroupBatchSampler(dataset, 32), collate_fn=ct.data.collate)
        batches = list(loader)
        maps = [(one * 255).byte().numpy() for _, result in ct.data.predict(model, batches) for one in result.maps]
        parts = {
            "decode": lambda: list(loader),
            "compute": lambda: [(list(result.maps), result.boxes()) for _, result in ct.data.predict(model, batches)],
            "encode": lambda: [Image.fromarray(one).save(f"{scratch}/map.png", compress_level=1) for one in maps],
            "job": lambda: cosal(["run", str(root), "-o", tempfile.mkdtemp(dir=scratch), "--device", "cpu"]),
        }
        row = {name: milliseconds(part, 3, 0) / len(maps) for name, part in parts.items()}
        yield {
            "ms per 400x400 image": "200 images",
            **row,
            "job_over_sum": row["job"] / (sum(row.values()) - row["job"]),
        }


def folder_memory():
    # Linux only. `getrusage` would not do: a child inherits its parent's peak.
    script = "from cosal_torch.cli import main; main(); print(open('/proc/self/status').read())"
    for count in 1_000, 10_000:
        with tempfile.TemporaryDirectory() as scratch:
            root = write_tree(Path(scratch, "in"), count // 4, 4, 128)
            started = time.perf_counter()
            status = subprocess.check_output([sys.executable, "-c", script, "run", root, "-o", f"{scratch}/out"])
            peak = int(re.findall(rb"VmHWM:\s*(\d+)", status)[0]) / 1024
            yield {"cosal run, images": count, "seconds": time.perf_counter() - started, "peak_resident_MiB": peak}


def cold_start():
    script = "import sys, time, torch; start = time.perf_counter(); import cosal_torch as ct; "
    script += "list(ct.cosaliency(sys.argv[2:], sys.argv[1], 'cpu').maps); print(time.perf_counter() - start)"
    show_help = partial(subprocess.check_output, [sys.executable, "-m", "cosal_torch", "--help"])
    yield {"cold start": "cosal --help", "seconds": milliseconds(show_help) / 1e3}
    for method in WEIGHT_FREE:
        runs = [float(subprocess.check_output([sys.executable, "-c", script, method, *PHOTOS[:2]])) for _ in range(5)]
        yield {"cold start": f"one pair by {method}, beyond importing torch", "seconds": float(np.median(runs))}


def main():
    tables = against_libraries, stages, group_sizes, image_sizes, semantic, folder_job, folder_memory, cold_start
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=by_name, default=by_name)
    for name in parser.parse_args().tables:
        print_table(by_name[name]())


if __name__ == "__main__":
    main()
