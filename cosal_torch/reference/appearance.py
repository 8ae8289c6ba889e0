"""The weight-free method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import expit

from cosal_torch.functional.matching.evidence import ColourEvidence
from cosal_torch.functional.regions.description import IS_COLOUR
from cosal_torch.functional.saliency.cues import PriorCues
from cosal_torch.methods.appearance.fitted import WEIGHTS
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


def likeness(rows: ndarray, columns: ndarray, scales: Sequence[float]) -> ndarray:
    """Where either image is black and white, colour is left out."""
    has_colour = min(np.abs(one[:, 1:3]).max() for one in (rows, columns)) > 0.1
    kept = scales if has_colour or rows is columns else np.where(IS_COLOUR, 0, scales)
    return np.exp(-np.minimum(cdist(rows * kept, columns * kept, "sqeuclidean"), 16))


def diffusion(weights: ndarray, mass: ndarray, leak: ndarray | float = 0.0) -> ndarray:
    """The matrix that spreads values over the graph."""
    return np.linalg.solve(np.diag(weights.sum(1) + mass + leak) - weights, np.diag(mass))


def prior_cues(regions: Regions, alike: ndarray, enclosure: ndarray, scaled_features: ndarray) -> ndarray:
    area, position, features = regions.area, regions.position, regions.features
    on_border, commonness, enclosed = alike @ regions.border, alike @ area, enclosure / enclosure.max()
    kin = alike * area / commonness[:, None]
    centre = kin @ position
    spread = np.sqrt(np.maximum(kin @ position**2 - centre**2, 1e-4))
    background = np.average(scaled_features, 0, (1.001 - enclosed) ** 4 * area)
    contrast = np.sqrt(((scaled_features - background) ** 2).sum(1) + 1e-2)

    def standardised(values: ndarray) -> ndarray:
        return (values - area @ values) / np.sqrt(area @ (values - area @ values) ** 2 + 1e-4)

    cues = PriorCues(
        enclosed=enclosed,
        on_every_side=np.log(on_border + 0.01).mean(1),
        on_bottom=np.log(on_border[:, 1] + 0.01),
        on_any_side=np.log(on_border.mean(1) + 0.01),
        common=np.log(commonness),
        spread_vertically=spread[:, 0],
        spread_horizontally=spread[:, 1],
        look_off_centre=np.sqrt((centre**2).sum(1) + 1e-6),
        high_or_low=position[:, 0] ** 2,
        to_one_side=position[:, 1] ** 2,
        fine_detail=standardised(features[:, 7]),
        colour_detail=standardised(features[:, 8]),
        contrast=contrast / contrast.max(),
    )
    return np.column_stack(cues) - 0.3 * area @ np.column_stack(cues)


def prior(regions: Regions) -> tuple[ndarray, ndarray]:
    """-> each region's log odds, and the smoothing matrix."""
    weights = WEIGHTS.prior
    scaled = regions.features * weights.barrier_scales
    alike = likeness(regions.features, regions.features, weights.likeness_scales)
    barriers = np.sqrt(cdist(scaled, scaled, "sqeuclidean") + 4e-3) + weights.edge_barrier * regions.edge
    links = np.exp(-np.minimum(barriers, 16)) * regions.contact + alike * weights.distant_links
    enclosure = diffusion(links, regions.area / 32, regions.border @ [*weights.leaks, weights.leaks.left_or_right]).sum(
        1
    )
    scores = prior_cues(regions, alike, enclosure, scaled) @ weights.cues + weights.bias
    return scores, diffusion(links, regions.area * weights.stiffness)


def object_prior(image: ndarray) -> ndarray:
    labels, regions = describe_regions(image)
    scores, smooth = prior(regions)
    return expit(smooth @ scores)[labels]


def colour_evidence(theirs: ndarray, own: ndarray, objects: ndarray, votes: ndarray) -> ColourEvidence[ndarray]:
    """For one image: (K, 2, R) and (2, R) densities, its (R,) object, and the (K,) exemplars' votes."""
    floors = np.array([[0.004], [0.02]])
    in_objects, in_backgrounds = np.tensordot(votes, np.log(theirs + floors), 1)
    best = np.log(np.exp(3 * in_objects) @ objects) / 3
    in_some_object = np.subtract(*np.log(np.tensordot(votes, theirs, 1) + floors))
    return ColourEvidence(
        in_every_object=in_objects - in_objects @ objects,
        in_every_background=in_backgrounds - in_backgrounds @ objects,
        keeps_up=(in_objects - best) * np.exp(best / 2),
        in_some_object=in_some_object,
        in_some_object_if_alike=in_some_object * np.exp(best / 2),
        in_own_object=np.subtract(*np.log(own + 0.02)),
        alike=np.full(len(objects), np.exp(best / 2)),
    )


def judge_presence(match: ndarray, typical: float) -> ndarray:
    weights = WEIGHTS.presence
    lead = ((match + 1e-4) / (weights.bar_scale * np.clip(typical, 1e-6, 0.45) ** weights.bar_power)) ** 2
    assurance = (1 - 1 / np.maximum(lead, 1) ** 2) * (0.04 + 0.96 * match**2 / (match**2 + 0.15**2))
    return np.where(lead > 1, 1 + assurance, lead) / 2


def lift_faint_object(logits: ndarray, area: ndarray) -> ndarray:
    peak, mean = logits.max(), logits @ area
    lifted_mean = mean + min(max(1 - peak, 0), max(-3 - mean, 0))
    return lifted_mean + (logits - mean) * (max(peak, 1) - lifted_mean) / max(peak - mean, 1e-3)


def find(images: list[ndarray], votes: ndarray, shares: ndarray) -> tuple[list[ndarray], list[float]]:
    """Working images, of which the first K are exemplars, (N, K) votes and (K,) shares -> maps and presence."""
    labels, regions = zip(*map(describe_regions, images))
    priors, smoothers = zip(*map(prior, regions))
    logits = np.array([smooth @ scores for smooth, scores in zip(smoothers, priors)])
    area, exemplars = np.array([one.area for one in regions]), range(len(shares))

    def beliefs() -> ndarray:
        weights = expit(np.clip(np.stack([logits, -logits], 1), -20, 20)) * area[:, None]
        return weights / weights.sum(2, keepdims=True)

    def density(believed: ndarray, of: int, at: int, scales: Sequence[float]) -> ndarray:
        return believed[of] @ likeness(regions[of].features, regions[at].features, scales)

    for weights in WEIGHTS.consensus.rounds:
        believed, scales = beliefs(), WEIGHTS.consensus.scales
        for index in range(len(images)):
            theirs = np.array([density(believed, of, index, scales) for of in exemplars])
            evidence = colour_evidence(
                theirs, density(believed, index, index, scales), believed[index, 0], votes[index]
            )
            size = np.log(expit(logits[index]) @ area[index] + 1e-3)
            scores = np.dot(weights.evidence, evidence) + weights.prior * priors[index] + weights.object_size * size
            logits[index] = smoothers[index] @ (scores + weights.last_round * logits[index] + weights.bias)

    objects = beliefs()[:, 0]

    def overlap(of: int, at: int) -> float:
        return density(objects, of, at, WEIGHTS.presence.scales) @ objects[at]

    own = [overlap(index, index) for index in range(len(images))]
    cosines = [[overlap(of, at) / np.sqrt(own[of] * own[at]) for of in exemplars] for at in range(len(images))]
    match = (votes * cosines).sum(1)
    presence = judge_presence(match, shares @ match[: len(shares)] / max(shares.sum(), 1))
    values = [expit(np.clip(2.5 * lift_faint_object(*pair), -16, 16)) for pair in zip(logits, area)]
    return [one[where] * (1 if present > 0.5 else 0.1) for one, where, present in zip(values, labels, presence)], list(
        presence
    )
