"""Cosegmentation, with SciPy's exact maximum flow."""

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow
from scipy.special import logit
from scipy.stats import multivariate_normal

from cosal_torch.reference.codebook import kmeans, nearest
from cosal_torch.reference.regions import neighbouring


def contrast_weights(image: ndarray, smoothness: float = 4.0) -> ndarray:
    """One weight per edge, in the order of `neighbouring`."""
    squares = (np.subtract(*neighbouring(image.astype(float))) ** 2).sum(1)
    return smoothness * np.exp(-squares / max(2 * squares.sum() / max(len(squares), 1), 1))


def graph_cut(gain: ndarray, weights: ndarray) -> ndarray:
    """The smallest object among the minimum cuts."""
    pixels = np.arange(gain.size)
    first, second = neighbouring(pixels.reshape(gain.shape))
    source, sink = gain.size, gain.size + 1
    tails = np.concatenate([first, second, np.full(gain.size, source), pixels])
    heads = np.concatenate([second, first, pixels, np.full(gain.size, sink)])
    capacities = np.concatenate([weights, weights, np.maximum(gain, 0).ravel(), np.maximum(-gain, 0).ravel()])
    scale = 2**29 / max(np.abs(gain).sum(), capacities.max(), 1)  # the solver takes int32, and wraps silently
    graph = coo_array((np.round(capacities * scale).astype(np.int32), (tails, heads)), (sink + 1, sink + 1)).tocsr()
    reached = breadth_first_order(graph - maximum_flow(graph, source, sink).flow > 0, source, return_predecessors=False)
    return np.isin(pixels, reached).reshape(gain.shape)


def colour_log_likelihood(image: ndarray, mask: ndarray) -> ndarray:
    order = (np.arange(mask.size) * 0.6180339887498949 % 1).argsort()
    samples = image.reshape(-1, 3)[np.resize(order[mask.ravel()[order]], 512)]
    component = nearest(samples, kmeans(samples, 10, 3))
    densities = []
    for members in (samples[component == index] / 255 for index in np.unique(component)):
        covariance = np.cov(members.T, bias=True) + (6 / 255) ** 2 * np.eye(3)
        density = multivariate_normal(members.mean(0), covariance).logpdf(image / 255)
        densities.append(np.log(len(members) / len(samples)) + np.reshape(density, mask.shape))
    return np.max(densities, 0)


def cosegment(image: ndarray, saliency: ndarray, threshold: float = 0.5, smoothness: float = 4.0) -> ndarray:
    weights, gain = contrast_weights(image, smoothness), logit(np.clip(saliency, 0.005, 0.995)) - logit(threshold)
    seeds = graph_cut(gain, weights)
    if seeds.all() or not seeds.any():
        return seeds
    odds = colour_log_likelihood(image, seeds) - colour_log_likelihood(image, ~seeds)
    return graph_cut(gain + 0.7 * np.clip(odds, -6, 6), weights)
