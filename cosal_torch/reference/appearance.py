"""The weight-free method."""

from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import expit

from cosal_torch.coefficients import APPEARANCE
from cosal_torch.reference.image import rgb_to_lab
from cosal_torch.reference.regions import neighbouring, region_means, superpixels


class Regions(NamedTuple):
    area: ndarray
    position: ndarray
    border: ndarray
    features: ndarray
    contact: ndarray
    edge: ndarray


def describe_regions(image: ndarray) -> tuple[ndarray, Regions]:
    side, lab = len(image), rgb_to_lab(image)
    labels = superpixels(lab)
    count = labels.max() + 1
    down, across = (np.abs(ndimage.correlate1d(lab, [-1, 0, 1], axis, mode="nearest")) for axis in (0, 1))
    laplacian = np.abs(ndimage.laplace(lab[..., 0], mode="nearest"))
    texture = np.log1p(np.dstack([across[..., 0], down[..., 0], laplacian, (across + down)[..., 1:].sum(2)]))
    colour = region_means(lab, labels)
    hue = colour[:, 1:] / np.sqrt((colour[:, 1:] ** 2).sum(1, keepdims=True) + 100)

    first, second = neighbouring(labels)
    pairs, steps = (
        np.bincount(first * count + second, weights * (first != second), count * count).reshape(count, count)
        for weights in (1, np.round(np.linalg.norm(np.subtract(*neighbouring(lab)), axis=1) * 256) / 256)
    )
    rims = labels[0], labels[-1], labels[:, 0], labels[:, -1]
    return labels, Regions(
        area=np.bincount(labels.ravel()) / labels.size,
        position=(region_means(np.dstack(list(np.indices(labels.shape))), labels) + 0.5) / side - 0.5,
        border=np.stack([np.bincount(rim, minlength=count) for rim in rims], 1) / side,
        features=np.hstack([colour / 20, hue, region_means(texture, labels)]),
        contact=(pairs + pairs.T) / side,
        edge=(steps + steps.T) / np.maximum(pairs + pairs.T, 1),
    )


def likeness(rows: ndarray, columns: ndarray, scales: tuple[float, ...]) -> ndarray:
    return np.exp(-np.minimum(cdist(rows * scales, columns * scales, "sqeuclidean"), 16))


def diffusion(weights: ndarray, mass: ndarray, leak: ndarray | float = 0.0) -> ndarray:
    """The matrix that spreads values over the graph."""
    return np.linalg.solve(np.diag(weights.sum(1) + mass + leak) - weights, np.diag(mass))


def prior_cues(regions: Regions, alike: ndarray, enclosure: ndarray, scaled_features: ndarray) -> ndarray:
    area, position, texture = regions.area, regions.position, regions.features[:, 7:]
    on_border, commonness, enclosed = alike @ regions.border, alike @ area, enclosure / enclosure.max()
    kin = alike * area / commonness[:, None]
    centre = kin @ position
    background = np.average(scaled_features, 0, (1.001 - enclosed) ** 4 * area)
    contrast = np.sqrt(((scaled_features - background) ** 2).sum(1) + 1e-2)
    texture = texture - area @ texture
    cues = [
        3 * enclosed,
        np.log(on_border + 0.01).mean(1),
        np.log(on_border[:, 1] + 0.01),
        np.log(on_border.mean(1) + 0.01),
        np.log(commonness),
        10 * np.sqrt(np.maximum(kin @ position**2 - centre**2, 1e-4)),
        10 * np.sqrt((centre**2).sum(1) + 1e-6),
        20 * position**2,
        texture / np.sqrt(area @ texture**2 + 1e-4),
        3 * contrast / contrast.max(),
    ]
    return np.column_stack(cues) - 0.3 * area @ np.column_stack(cues)


def prior(regions: Regions) -> tuple[ndarray, ndarray]:
    """-> each region's log odds, and the smoothing matrix."""
    edge_weight, _, distant_weight, smoothing = np.abs(APPEARANCE.graph)
    scaled = regions.features * APPEARANCE.barrier_scales
    alike = likeness(regions.features, regions.features, APPEARANCE.likeness_scales)
    barriers = np.sqrt(cdist(scaled, scaled, "sqeuclidean") + 4e-3) + edge_weight / 5 * regions.edge
    weights = np.exp(-np.minimum(barriers, 16)) * regions.contact + alike * distant_weight / 16_000
    enclosure = diffusion(weights, regions.area / 32, regions.border @ np.abs(APPEARANCE.leaks) / 2).sum(1)
    unary = prior_cues(regions, alike, enclosure, scaled) @ APPEARANCE.prior[:-1] + APPEARANCE.prior[-1]
    return unary, diffusion(weights, regions.area * 1.6 / smoothing)


def _shows_something(regions: Regions) -> bool:
    return np.ptp(regions.features[:, :3], axis=0).max() > 0.2


def object_prior(image: ndarray) -> ndarray:
    labels, regions = describe_regions(image)
    unary, smooth = prior(regions)
    return expit(smooth @ unary)[labels] * _shows_something(regions)


def object_match(theirs: ndarray, own: ndarray, objects: ndarray, overlaps: ndarray, votes: ndarray) -> float:
    """For one image: (K, 2, R) and (2, R) densities, its (R,) object, and the (K,) exemplars' overlaps and votes."""
    return votes @ (theirs[:, 0] @ objects / np.sqrt(overlaps * (own[0] @ objects)))


def colour_evidence(theirs: ndarray, own: ndarray, objects: ndarray, votes: ndarray) -> ndarray:
    floors = np.array([[0.004], [0.02]])
    in_every = np.tensordot(votes, np.log(theirs + floors), 1)
    in_objects, in_backgrounds = in_every - (in_every @ objects)[:, None]
    best = np.log(np.exp(3 * in_every[0]) @ objects) / 3
    shortfall = (in_every[0] - best) * np.exp(best / 2)
    in_any = np.subtract(*np.log(np.tensordot(votes, theirs, 1) + floors))
    return np.stack([in_objects, in_backgrounds, 4 * shortfall, in_any, np.subtract(*np.log(own + 0.02))])


def find(images: list[ndarray], exemplars: int) -> tuple[list[ndarray], list[float]]:
    """Working images, of which the first `exemplars` are learnt from -> maps and presence."""
    labels, regions = zip(*map(describe_regions, images))
    unaries, smoothers = zip(*map(prior, regions))
    logits = np.array([smooth @ unary for smooth, unary in zip(smoothers, unaries)])
    area, usable = np.array([one.area for one in regions]), np.array([_shows_something(one) for one in regions])
    votes = usable[:exemplars] * (1 - np.eye(len(images), exemplars))
    votes /= np.maximum(votes.sum(1, keepdims=True), 1)

    def compare(scales: tuple[float, ...]) -> list[tuple[ndarray, ndarray, ndarray, ndarray, ndarray]]:
        """The arguments of `object_match` for each image, under the present beliefs."""
        weights = expit(np.clip(np.stack([logits, -logits], 1), -20, 20)) * area[:, None]
        weights /= weights.sum(2, keepdims=True)

        def density(of: int, at: int) -> ndarray:
            return weights[of] @ likeness(regions[of].features, regions[at].features, scales)

        own = np.array([density(index, index) for index in range(len(images))])
        theirs = [np.array([density(of, at) for of in range(exemplars)]) for at in range(len(images))]
        return list(zip(theirs, own, weights[:, 0], repeat((own * weights)[:exemplars, 0].sum(1)), votes))

    for *coefficients, constant in np.reshape(APPEARANCE.rounds, (-1, 8)):
        for index, (theirs, own, objects, _, vote) in enumerate(compare(APPEARANCE.match_scales)):
            size = np.full(logits.shape[1], np.log(expit(logits[index]) @ area[index] + 1e-3))
            terms = [*colour_evidence(theirs, own, objects, vote), size, unaries[index]]
            logits[index] = smoothers[index] @ (np.dot(coefficients, terms) + constant)

    match = np.array([object_match(*comparison) for comparison in compare(APPEARANCE.presence_scales)])
    voters, shared = max(usable[:exemplars].sum(), 2), usable * (usable[:exemplars].sum() > 1)
    slope, share, floor, pair_floor = np.abs(APPEARANCE.presence)
    bar = share * (match * usable)[:exemplars].sum() / voters + (floor + pair_floor / (voters - 1)) / 10
    present = slope * np.log((match + 1e-3) / bar)
    logits += np.minimum(1 - logits.max(1), -3 - (logits * area).sum(1)).clip(0)[:, None]
    maps = expit(2.5 * logits) * (shared * (0.1 + 0.9 * np.clip(4 * present, 0, 1)))[:, None]
    return [values[where] for values, where in zip(maps, labels)], list(expit(present) * shared)
