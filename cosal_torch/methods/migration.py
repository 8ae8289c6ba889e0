"""Turning the tensors of a saved object of an earlier format into what is learnt today."""

from collections.abc import Mapping
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.views import THUMBNAIL
from cosal_torch.functional.matching.groups import SupportWeights
from cosal_torch.functional.matching.palettes import colour_bins, palettes
from cosal_torch.functional.regions.description import LAB_UNIT
from cosal_torch.methods.appearance.method import Appearance, AppearanceKnowledge
from cosal_torch.methods.appearance.presence import Objects, match_objects, typical_match
from cosal_torch.methods.interface import Method
from cosal_torch.methods.learned import Semantic
from cosal_torch.methods.running import Learnt
from cosal_torch.methods.serialization import to_tensors
from cosal_torch.methods.support import SupportSet
from cosal_torch.models.adapters import DETAIL_WIDTH
from cosal_torch.models.memory import (
    FIRMNESS_OF_MASK,
    Memory,
    Prototypes,
    Scenes,
    conflicts_with_prompts,
    ridge_classifier,
)

_TESTIMONY = "object__testimony__"
_NO_COLOUR = 1000.0  # so far from any in Lab that nothing seems to stand still
_TYPICAL_MERIT = 0.7
_PIXEL_SPREAD = (8.0, 3.0, 3.0)  # how far, in Lab, a region's pixels typically lie from its mean


def _appearance(method: Appearance, stored: Mapping[str, Tensor], shares: Tensor) -> AppearanceKnowledge:
    """Objects are matched on other scales now, so what was derived from those is worked out again."""
    objects = Objects.of(stored["features"][0], stored["beliefs_final"][0, :, 0], method.weights.presence)
    padded = Objects(*(field[None] for field in objects))
    votes = F.normalize(shares * (1 - torch.eye(shares.shape[1])), p=1, dim=1)
    support = SupportWeights(torch.zeros(shares.shape[1], dtype=torch.int64), votes, shares, None)
    typical = typical_match(match_objects(objects, padded, support, method.weights.presence)[None], support)
    beliefs = torch.stack([stored["beliefs_0"], stored["beliefs_1"]], 2)
    return AppearanceKnowledge(padded.features, beliefs, padded.shares, padded.overlaps, typical)


def _semantic_in_format_2(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 has only each exemplar's mean features, and regions from which its colours can be told."""
    beliefs, lab = stored["beliefs_2"][0], stored["features"][0, ..., :3].mT * LAB_UNIT
    offsets = torch.tensor(list(product((-1, 0, 1), repeat=3))).T * torch.tensor(_PIXEL_SPREAD)[:, None]
    bins = colour_bins(lab[..., None] + offsets[:, None])
    areas = 1 / (beliefs[None, :, 0].square().sum(2) * beliefs.shape[2])  # the share of regions that it is spread over
    objects, backgrounds = stored["prototypes_final"][:, :, 0], stored["prototypes_2"][:, :, 1]
    scenes = F.normalize(torch.lerp(backgrounds, objects, areas[..., None]), dim=2)
    testimony = {
        "objects": objects,
        "backgrounds": backgrounds,
        "directions": objects - scenes.mean(1, keepdim=True),
        "part_beliefs": torch.tensor([1.0, 0.0]).expand(*areas.shape, -1),
        "palettes": palettes(bins, 16 * beliefs.repeat_interleave(offsets.shape[1], 2))[None],
        "areas": areas,
    }
    return {
        "object__mean": scenes.mean(1),
        "object__scenes": scenes,
        "object__parts": torch.stack([objects, backgrounds], 2),
        "object__trust": torch.ones_like(areas),
        "roll__prompted": stored["usable"] > 0,  # with so little known, only a classifier keeps other things out
        **{_TESTIMONY + name: tensor for name, tensor in testimony.items()},
    }


def _memory(method: Semantic, stored: Mapping[str, Tensor]) -> Memory:
    """From `semantic`'s format 2, which has the same prototypes and parts, but no layouts and no classifier."""
    testimony = {name.removeprefix(_TESTIMONY): one for name, one in stored.items() if name.startswith(_TESTIMONY)}
    parts, beliefs, discriminants = stored["object__parts"], testimony["part_beliefs"], testimony["directions"]
    prompted = stored.get("roll__prompted", torch.zeros_like(testimony["areas"])).float()
    scenes = Scenes(
        mean=stored["object__mean"],
        directions=stored["object__scenes"],
        parts=parts,
        layouts=torch.full((*parts.shape[:2], method.side**2, 3), _NO_COLOUR),
        rejections=FIRMNESS_OF_MASK * (1 - beliefs) * prompted[..., None],
        prompted=prompted,
    )
    prototypes = Prototypes(
        objects=testimony["objects"],
        backgrounds=testimony["backgrounds"],
        discriminants=discriminants,
        part_beliefs=beliefs,
        palettes=testimony["palettes"],
        areas=testimony["areas"],
        trust=stored["object__trust"],
        conflicts=conflicts_with_prompts(testimony["objects"], discriminants, scenes),
    )
    features, weights = F.pad(parts.flatten(1, 2), (0, DETAIL_WIDTH)), prompted[..., None].expand_as(beliefs)
    ridge = method.network.log_ridge.cpu().exp()
    classifier = ridge_classifier(features, beliefs.flatten(1), weights.flatten(1), ridge)
    return Memory(scenes, prototypes, classifier, torch.full((1,), _TYPICAL_MERIT))


def migrated(method: Method, stored: Mapping[str, Tensor], version: int) -> Mapping[str, Tensor]:
    """The tensors of an object that was saved in that format, as they would be saved today."""
    if version == 1:  # it has no thumbnails, so no image is known for a copy of an exemplar
        shares = stored["usable"]
        support_set = SupportSet(torch.zeros(*shares.shape, 3 * THUMBNAIL**2), shares, None)
        if isinstance(method, Appearance):
            return to_tensors(Learnt(support_set, _appearance(method, stored, shares)))
        stored = to_tensors(Learnt(support_set, None)) | _semantic_in_format_2(stored)
    if isinstance(method, Semantic) and _TESTIMONY + "objects" in stored:
        support_set = SupportSet(stored["roll__signatures"], stored["roll__shares"], stored.get("roll__prompted"))
        return to_tensors(Learnt(support_set, _memory(method, stored)))
    return stored
