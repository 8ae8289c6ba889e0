"""What is learnt of each of G groups from its support set of K images, and how the images' beliefs become that."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.linalg import cholesky, solve_factored
from cosal_torch.functional.matching.groups import OUTSIDE, Groups
from cosal_torch.functional.matching.palettes import palettes
from cosal_torch.models.adapters import DETAIL_SCALE, DETAIL_WIDTH
from cosal_torch.models.layers import enlarged, summing_to_one, to_peak, to_planes, to_tokens, unit
from cosal_torch.models.patches import Encoding, Hints

_WHITENING_RIDGE = 0.02
_COVARIANCE_STRIDE = 3
FIRMNESS_OF_MASK = 0.6  # against one for a negative click or a counter-example
DETAIL_GAIN = 0.1
"""Brings the detail features to the order of an embedding's entries."""


class Scenes(NamedTuple):
    """The support images themselves, whatever their object."""

    mean: Tensor
    """(G, D): the group's mean embedding."""
    directions: Tensor
    """(G, K, D): each image's, of unit length."""
    parts: Tensor
    """(G, K, M, D)."""
    layouts: Tensor
    """(G, K, P, 3)."""
    rejections: Tensor
    """(G, K, M): how far a prompt has ruled each part out."""
    prompted: Tensor
    """(G, K): 1 where a prompt shows the object."""


class Prototypes(NamedTuple):
    """What each support image believes its object to be. Every field is (G, K, ...)."""

    objects: Tensor
    """(..., D): the mean embedding of its object."""
    backgrounds: Tensor
    discriminants: Tensor
    """(..., D): the object's mean, whitened by the group."""
    part_beliefs: Tensor
    """(..., M)."""
    palettes: Tensor
    """(..., 2, BINS)."""
    areas: Tensor
    trust: Tensor
    """How likely it is to hold the object at all."""
    conflicts: Tensor
    """How strongly its discriminant responds to what the prompts rule out, against one for its own object."""


class Memory(NamedTuple):
    scenes: Scenes
    prototypes: Prototypes
    classifier: Tensor
    """(G, D + DETAIL_WIDTH + 1): a linear classifier of the prompts' own patches, with its bias. Else zero."""
    merit: Tensor
    """(G,): the predicted IoU of the candidate that the object was grown from."""


class Whitening(NamedTuple):
    """Each group's own spread of embeddings. Undoing it sharpens a prototype against whatever else is common there."""

    mean: Tensor
    """(G, D)."""
    precision: Tensor
    """(G, D, D)."""

    @staticmethod
    def of(embedding: Tensor, groups: Groups, shares: Tensor) -> "Whitening":
        weights, embedding = summing_to_one(shares + 1e-6 * groups.filled())[..., None], embedding.detach()
        mean = (weights * groups.padded(embedding.mean(1))).sum(1)
        sample = groups.padded(embedding[:, ::_COVARIANCE_STRIDE]) - mean[:, None, None]
        sample = (sample * (weights[..., None] / sample.shape[2]).sqrt()).flatten(1, 2)
        with torch.autocast(mean.device.type, enabled=False):
            identity = torch.eye(mean.shape[1], device=mean.device)
            factors = cholesky(torch.bmm(sample.mT, sample) + _WHITENING_RIDGE * identity)
            inverse = torch.linalg.solve_triangular(factors, identity.expand_as(factors), upper=False)
            return Whitening(mean, torch.bmm(inverse.mT, inverse))

    def discriminants(self, vectors: Tensor) -> Tensor:
        """(G, N, D) prototypes -> (G, N, D) directions that best tell each from the rest of its group."""
        with torch.autocast(vectors.device.type, enabled=False):
            return torch.bmm(vectors - self.mean[:, None], self.precision)


def both_sides(beliefs: Tensor) -> Tensor:
    """(T, N) -> (T, 2, N) weights of the object and of the background, which leave out what is doubtful."""
    return torch.stack([beliefs, 1 - beliefs], 1).square()


def mean_embeddings(beliefs: Tensor, images: Encoding) -> Tensor:
    """(T, P) -> (T, 2, D): of the object and of the background."""
    return torch.bmm(summing_to_one(both_sides(beliefs) + 1e-6), images.patches.embedding).float()


def colour_palettes(beliefs: Tensor, images: Encoding) -> Tensor:
    """(T, P) -> (T, 2, BINS)."""
    fine = enlarged(to_planes(beliefs.detach()[..., None]), images.detail.shape[2])[:, 0]
    fine = fine if images.hints is None else images.hints.obeyed(fine)
    return palettes(images.bins[:, ::2, ::2].flatten(1), both_sides(fine.flatten(1)))


def remember_scenes(images: Encoding, whitening: Whitening, groups: Groups) -> Scenes:
    patches, hints = images.patches, images.hints
    if hints is None:
        rejections = torch.zeros_like(patches.parts[..., 0])
        prompted = rejections[:, 0]
    else:
        rejections, prompted = to_peak(patches.part_means(hints.shares[..., OUTSIDE]), 1e-4), hints.shows_object
    directions, filled = unit(patches.embedding.mean(1)), groups.filled()
    return Scenes(
        mean=whitening.mean,
        directions=groups.padded(directions),
        parts=groups.padded(patches.parts),
        layouts=groups.padded(images.layout),
        rejections=groups.padded(rejections) * filled[..., None],
        prompted=groups.padded(prompted).float() * filled,
    )


def with_lenient_masks(scenes: Scenes, hints: Hints, groups: Groups) -> Scenes:
    """A mask rules out all the rest of its image, which is often like the object, where a user's "no" means it."""
    firmness = torch.where(groups.padded(hints.is_masked), FIRMNESS_OF_MASK, 1)
    return scenes._replace(rejections=scenes.rejections * firmness[..., None])


def has_refusals(scenes: Scenes) -> Tensor:
    """(G,) bool: whether a negative click or a counter-example has ruled something out."""
    return scenes.rejections.amax((1, 2)) > (1 + FIRMNESS_OF_MASK) / 2


def conflicts_with_prompts(objects: Tensor, discriminants: Tensor, scenes: Scenes) -> Tensor:
    """(G, K, D) each -> (G, K)."""
    mean = scenes.mean[:, None]
    responses = torch.bmm(discriminants, (scenes.parts.flatten(1, 2) - mean).mT)
    strongest = (responses * scenes.rejections.flatten(1)[:, None].square()).amax(2)
    return (strongest / (discriminants * (objects - mean)).sum(2).clamp(min=0.05)).clamp(0, 2).detach()


def remember_objects(
    beliefs: Tensor, trust: Tensor, images: Encoding, scenes: Scenes, whitening: Whitening, groups: Groups
) -> Prototypes:
    """From the support images' (E, P) beliefs and (E,) trust. Prompts overrule both."""
    beliefs = to_peak(beliefs)
    if (hints := images.hints) is not None:
        beliefs, trust = to_peak(hints.obeyed(beliefs)), trust.maximum(hints.shows_object) * ~hints.is_counter_example
    objects, backgrounds = map(groups.padded, mean_embeddings(beliefs, images).unbind(1))
    discriminants, trust = whitening.discriminants(objects), groups.padded(trust)
    return Prototypes(
        objects=objects,
        backgrounds=backgrounds,
        discriminants=discriminants,
        part_beliefs=groups.padded(to_peak(images.patches.part_means(beliefs))),
        palettes=groups.padded(colour_palettes(beliefs, images)),
        areas=groups.padded(beliefs.mean(1)),
        trust=trust,
        conflicts=torch.zeros_like(trust) if hints is None else conflicts_with_prompts(objects, discriminants, scenes),
    )


def ridge_classifier(features: Tensor, labels: Tensor, weights: Tensor, ridge: Tensor) -> Tensor:
    """Regress (G, N) labels on (G, N, D) features -> (G, D + 1), scaled to give 1 on the typical positive."""
    with torch.autocast(features.device.type, enabled=False):
        weights = summing_to_one(weights)[..., None]
        mean = (weights * features).sum(1, keepdim=True)
        centred = features - mean
        gram = torch.bmm((weights * centred).mT, centred) + ridge * torch.eye(mean.shape[2], device=mean.device)
        positives = summing_to_one(weights[..., 0] * labels)
        contrast = torch.bmm(positives[:, None], centred)[:, 0]
        slopes = solve_factored(cholesky(gram), contrast)
        slopes = slopes / (slopes * contrast).sum(1, keepdim=True).clamp(min=0.1)
        return torch.cat([slopes, -(slopes * mean[:, 0]).sum(1, keepdim=True)], 1)


def fit_classifier(beliefs: Tensor, certainty: Tensor, images: Encoding, groups: Groups, ridge: Tensor) -> Tensor:
    """On the patches of the marked images. It is linear, so it holds for a patch's single cells of detail too."""
    embedding, hints = images.patches.embedding, images.hints
    if hints is None:
        return embedding.new_zeros(len(groups.lengths), embedding.shape[2] + DETAIL_WIDTH + 1)
    labels = hints.obeyed(beliefs) * hints.shows_object[:, None]
    rarity = labels.mean(1, keepdim=True).clamp(min=1e-3).rsqrt()  # a small object must not drown in its background
    weights = groups.padded(certainty * (1 + labels * rarity) * hints.is_marked[:, None]) * groups.filled()[..., None]
    detail = DETAIL_GAIN * to_tokens(F.avg_pool2d(images.detail, DETAIL_SCALE))
    features = groups.padded(torch.cat([embedding, detail.float()], 2))
    return ridge_classifier(features.flatten(1, 2), groups.padded(labels).flatten(1), weights.flatten(1), ridge)


def classified(images: Encoding, classifier: Tensor) -> Tensor:
    """The response of each image's (T, D + DETAIL_WIDTH + 1) classifier, as (T, 1, 4g, 4g)."""
    on_embedding, on_detail, bias = classifier.split([classifier.shape[1] - DETAIL_WIDTH - 1, DETAIL_WIDTH, 1], 1)
    coarse = to_planes(images.patches.cosines(on_embedding[:, None]) + bias[:, None])
    fine = to_planes(torch.bmm(to_tokens(images.detail), DETAIL_GAIN * on_detail[..., None]))
    return enlarged(coarse, fine.shape[2]) + fine
