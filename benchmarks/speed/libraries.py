"""The papers' methods beside other libraries, whole and stage by stage."""

from functools import partial

import cv2
import numpy as np
from scipy.linalg import cho_factor
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel

import cosal_torch as ct
from benchmarks.speed import library_pipeline as library
from benchmarks.speed.trial import PAIRS, SMALL, arrays
from cosal_torch import functional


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
