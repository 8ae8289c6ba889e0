"""The paper's pipeline as a careful user would assemble it from OpenCV, scikit-image and scikit-learn.

It does the product's work: a 128-pixel square, the same k-means budget, and a chi-square that skips empty bins.
"""

import cv2
import numpy as np
from scipy.sparse import coo_matrix
from skimage.segmentation import slic
from sklearn.cluster import KMeans, ward_tree

SIDE = 128
GABORS = [
    [cv2.getGaborKernel((9, 9), 2.3, angle, 7, 1, phase) for phase in (0, np.pi / 2)]
    for angle in np.arange(4) * np.pi / 4
]


def stretch(x):
    return (x - x.min()) / np.ptp(x) if np.ptp(x) > 1e-12 else np.zeros_like(x)


def frequency_tuned(rgb):
    lab = cv2.cvtColor(cv2.GaussianBlur(rgb, (5, 5), 0), cv2.COLOR_RGB2Lab)
    return stretch(np.linalg.norm(lab - lab.mean((0, 1)), axis=2))


def spectral_residual(rgb):
    spectrum = np.fft.fft2(cv2.resize(rgb.mean(2), (64, 64), interpolation=cv2.INTER_AREA))
    log = np.log(np.abs(spectrum) + 1e-6).astype("f4")
    power = np.abs(np.fft.ifft2(np.exp(log - cv2.blur(log, (3, 3)) + 1j * np.angle(spectrum)))) ** 2
    return stretch(cv2.resize(cv2.GaussianBlur(power.astype("f4"), (0, 0), 2.5), rgb.shape[1::-1]))


def promote_peaks(feature):
    feature = stretch(feature)
    peaks = feature[(feature == cv2.dilate(feature, np.ones((3, 3)))) & (feature > 0.1) & (feature < 1)]
    return feature * (1 - (peaks.mean() if peaks.size else 0)) ** 2


def itti(rgb):
    def pyramid(plane):
        levels = [plane]
        for _ in range(6):
            levels.append(cv2.pyrDown(levels[-1]))
        return levels

    def contrast(levels):
        differences = (
            abs(levels[c] - cv2.resize(levels[c + d], levels[c].shape[::-1])) for c in range(3) for d in (3, 4)
        )
        return sum(cv2.resize(promote_peaks(d), (32, 32), interpolation=cv2.INTER_AREA) for d in differences)

    intensity = rgb.mean(2)
    r, g, b = cv2.split(rgb * ((intensity > intensity.max() / 10) / np.maximum(intensity, 1e-6))[..., None])
    red_green = np.maximum(r - (g + b) / 2, 0) - np.maximum(g - (r + b) / 2, 0)
    blue_yellow = np.maximum(b - (r + g) / 2, 0) - np.maximum((r + g) / 2 - abs(r - g) / 2 - b, 0)
    levels = pyramid(intensity)

    def energy(even, odd):
        return [np.hypot(cv2.filter2D(x, -1, even - even.mean()), cv2.filter2D(x, -1, odd)) for x in levels]

    orientation = sum(promote_peaks(contrast(energy(*pair))) for pair in GABORS)
    colour = contrast(pyramid(red_green)) + contrast(pyramid(blue_yellow))
    return stretch(cv2.resize(sum(map(promote_peaks, (contrast(levels), colour, orientation))), rgb.shape[1::-1]))


def region_pyramid(rgb):
    fine = slic(rgb, 230, 15, start_label=0)
    count, area = fine.max() + 1, np.bincount(fine.ravel())
    planes = [*cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)), *np.indices(fine.shape) * 0.25]
    means = np.stack([np.bincount(fine.ravel(), plane.ravel()) / area for plane in planes], 1)
    a, b = np.r_[fine[:, 1:].ravel(), fine[1:].ravel()], np.r_[fine[:, :-1].ravel(), fine[:-1].ravel()]
    merges = ward_tree(
        means, connectivity=coo_matrix((np.ones((a != b).sum()), (a[a != b], b[a != b])), (count, count))
    )[0]
    levels = [np.zeros_like(fine)]
    for size in (40, 100, 200):
        parent = np.arange(count)
        for step, (p, q) in enumerate(merges[: max(0, count - size)]):
            parent[(parent == p) | (parent == q)] = count + step
        levels.append(np.unique(parent, return_inverse=True)[1][fine])
    return levels


def colours(rgb):
    lab = (cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab) + np.float32([0, 128, 128])) / np.float32([100, 255, 255])
    return np.dstack([rgb, lab, cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)]).reshape(-1, 9)


def patches(rgb, side):
    padded = np.pad(rgb, ((side // 2,) * 2, (side // 2,) * 2, (0, 0)), "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1)).reshape(-1, 3 * side * side)


def histograms(vectors, pyramids):
    stacked = np.concatenate(vectors)
    sample = stacked[np.random.default_rng(0).choice(len(stacked), 1000, replace=False)]
    codebook = KMeans(100, n_init=1, max_iter=4, init="random", random_state=0).fit(sample)
    counts = np.concatenate(
        [
            np.bincount(level.ravel() * 100 + words, minlength=(level.max() + 1) * 100).reshape(-1, 100)
            for words, levels in zip(map(codebook.predict, vectors), pyramids)
            for level in levels
        ]
    ).astype("f4")
    return counts / counts.sum(1, keepdims=True)


def chi_square(histograms):
    overlap = np.zeros((len(histograms),) * 2, "f4")
    for column in histograms.T:
        filled = np.flatnonzero(column)
        inverse = 1 / column[filled]
        overlap[np.ix_(filled, filled)] += 1 / (inverse[:, None] + inverse)
    return 2 - 4 * overlap


def multi_image(descriptors, pyramids, theta=4.0):
    sizes = [level.max() + 1 for levels in pyramids for level in levels]
    level = np.repeat([0, 1, 2, 3] * 2, sizes)
    step = level[None] - level[:, None]
    weights = np.exp(-theta * chi_square(descriptors)) * ((step == 0) | (step == 1))
    weights /= weights.sum(1, keepdims=True)
    walk, score = np.eye(len(level), dtype="f4")[level == 1], 0
    for iteration in range(1, 4):
        walk = walk @ weights
        score = score + 0.8**iteration * walk @ walk.T
    cross = (score / np.maximum.outer(score.diagonal(), score.diagonal()))[: sizes[1], sizes[1] :]
    return stretch(cross.max(1))[pyramids[0][1]], stretch(cross.max(0))[pyramids[1][1]]


def cosaliency(pair):
    """Two (H, W, 3) uint8 images -> two (H, W) maps."""
    sizes = [image.shape[1::-1] for image in pair]
    pair = [cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype("f4") / 255 for image in pair]
    pyramids = [region_pyramid(rgb) for rgb in pair]
    colour = multi_image(histograms([colours(rgb) for rgb in pair], pyramids), pyramids)
    texture = np.hstack([histograms([patches(rgb, side) for rgb in pair], pyramids) for side in (3, 5)]) / 2
    single = [stretch(itti(rgb) + frequency_tuned(rgb) + spectral_residual(rgb)) for rgb in pair]
    maps = [0.2 * s + 0.4 * c + 0.4 * t for s, c, t in zip(single, colour, multi_image(texture, pyramids))]
    return [cv2.resize(one, size) for one, size in zip(maps, sizes)]
