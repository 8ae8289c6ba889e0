"""Listing the things that a group might share, and predicting how well each would do."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.functional.matching.groups import OUTSIDE, Groups, SupportWeights
from cosal_torch.models.adapters import DETAIL_SCALE
from cosal_torch.models.correlation import Correlation
from cosal_torch.models.layers import CueReader, perceptron, summing_to_one, to_peak, to_tokens, unit
from cosal_torch.models.memory import Whitening
from cosal_torch.models.patches import Encoding, Patches, cluster, patch_places

FIXED_CANDIDATES = 2
"""The first are each image's main object, and what the prompts' classifier responds to."""

_SETTLING_ROUNDS = 2
_PULL = 0.75  # a mean of unlike things is shorter than its members, so a prototype is shortened to match
_TEMPERATURE = 0.3  # in log odds: candidates that rank this close share the choice


class Ranking(NamedTuple):
    beliefs: Tensor
    """(E, C, P) in [0, 1]: where each candidate is in each support image."""
    fits: Tensor
    """(E, C): its predicted IoU there, as log odds."""
    merits: Tensor
    """(G, C): the mean predicted IoU over the group."""

    @property
    def preferences(self) -> Tensor:
        """(G, C) log odds of being chosen."""
        return self.merits.logit(1e-4) / _TEMPERATURE

    def blend(self, choice: Tensor, group: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """By (G, C) weights -> (E, P) beliefs, (E,) trust and (G,) merit."""
        each = choice[group]
        trust = (each * self.fits.sigmoid()).sum(1).sqrt()
        return (each[..., None] * self.beliefs).sum(1), trust.detach(), (choice * self.merits).sum(1).detach()


def _group_mean(values: Tensor, groups: Groups, shares: Tensor) -> Tensor:
    """(E, C, N) -> (G, C, N), with a burst counting as one photo."""
    weights = summing_to_one(shares + 1e-6 * groups.filled())
    return (groups.padded(values) * weights[..., None, None]).sum(1)


def _above(scores: Tensor, level: float, sharpness: float = 40.0) -> Tensor:
    return (sharpness * (scores - level)).clamp(min=-16).sigmoid()


def _starts(patches: Patches, count: int, groups: Groups, shares: Tensor) -> Tensor:
    """(G, count, D): clusters of the support images' parts."""
    parts, per_image = groups.padded(patches.parts).flatten(1, 2), patches.parts.shape[1]
    places = torch.arange(count, device=parts.device) * (groups.counts[:, None] * per_image - 1) // (count - 1)
    weights = shares[..., None].expand(-1, -1, per_image).flatten(1)[..., None]
    return cluster(parts, parts.gather(1, places[..., None].expand(-1, -1, parts.shape[2])), weights)[0]


def _settled(
    starts: Tensor, patches: Patches, centred: Tensor, whitening: Whitening, groups: Groups, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """Each start marks its like in every image, and moves to the mean of those -> (E, C, P) scores, and their peaks."""
    common = starts
    for rounds_left in reversed(range(_SETTLING_ROUNDS + 1)):
        responses = torch.bmm(whitening.discriminants(common)[groups.group], centred.mT)
        responses = torch.bmm(responses, patches.affinity.mT).float()
        strength = responses.amax(2, keepdim=True).clamp(min=1e-3)
        if rounds_left:
            found = patches.prototypes(_above(responses / strength, 0.55))
            common = _PULL * unit(_group_mean(found, groups, shares))
    return responses / strength, strength[..., 0]


def _shape_cues(masks: Tensor, patches: Patches) -> Tensor:
    """Of (E, C, P) masks: is each compact and central, clear of the border, and outlined where the features change?"""
    grid, steps = masks.unflatten(2, (patches.side, -1)), patches.steps.unflatten(1, (patches.side, -1))[:, None]
    down, across = grid.diff(dim=2).abs(), grid.diff(dim=3).abs()
    outline = (down.sum((2, 3)) + across.sum((2, 3))).clamp(min=1)
    change = (down * steps[:, :, :-1, :, 0]).sum((2, 3)) + (across * steps[:, :, :, :-1, 1]).sum((2, 3))
    _, high_or_low, to_one_side, on_border = torch.bmm(masks, patch_places(patches)).float().unbind(2)
    area = masks.sum(2).clamp(min=0.5)
    cues = [3 * on_border / outline, outline / area.sqrt() / 2 - 2, 2 * (high_or_low + to_one_side) / area - 1]
    return torch.stack([*cues, 5 * change / outline - 1, (area / masks.shape[2]).log() / 2 + 1], 2)


def _overlap_cues(masks: Tensor, other: Tensor) -> Tensor:
    """Precision and recall of (E, C, P) masks against an (E, P) map."""
    shared = torch.bmm(masks, other[..., None])[..., 0]
    return 2 * torch.stack([shared / (masks.sum(2) + 0.1), shared / (other.sum(1, keepdim=True) + 0.01)], 2)


class CandidateRanker(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.count = count
        widths = {"agreement": 3, "shape": 5, "salience": 2, "prompt": 5, "state": width, "kind": FIXED_CANDIDATES}
        self.reader = CueReader(widths | {"recurrence": 3, "stillness": 2, "rejection": 2, "support": 3}, width)
        self.in_image, self.in_group = perceptron(width, width, width), perceptron(3 * width, width, width)
        self.output = perceptron(3 * width, width, 1)

    def forward(
        self,
        images: Encoding,
        correlation: Correlation,
        response: Tensor,
        whitening: Whitening,
        groups: Groups,
        support: SupportWeights,
    ) -> Ranking:
        """`response` is the prompt classifier's, (E, 1, 4g, 4g)."""
        with torch.no_grad():
            beliefs, cues = self._candidates(images, correlation, response, whitening, groups, support.shares)
            weights = summing_to_one(beliefs.square() + 1e-4)
        under_each = {"state": images.state.detach(), **correlation.cues}
        cues |= {name: torch.bmm(weights, cue.detach()) for name, cue in under_each.items()}
        in_image = self.in_image(self.reader(cues).relu()).float()
        mean = _group_mean(in_image, groups, support.shares)
        spread = _group_mean((in_image - mean[groups.group]).abs(), groups, support.shares)
        in_prompted = torch.zeros_like(mean)
        if images.hints is not None:  # apart, or a large group would drown its one prompt
            marked = summing_to_one(groups.padded(images.hints.shows_object).float() * groups.filled())
            in_prompted = (groups.padded(in_image) * marked[..., None, None]).sum(1)
        in_group = self.in_group(torch.cat([mean, spread, in_prompted], 2)).float()
        rivals = in_group.amax(1, keepdim=True).expand_as(in_group)
        fits = self.output(torch.cat([in_image, torch.cat([in_group, rivals], 2)[groups.group]], 2)).float()
        return Ranking(beliefs, fits[..., 0], _group_mean(fits.sigmoid(), groups, support.shares)[..., 0])

    def _candidates(
        self,
        images: Encoding,
        correlation: Correlation,
        response: Tensor,
        whitening: Whitening,
        groups: Groups,
        shares: Tensor,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        patches, hints, salience = images.patches, images.hints, to_peak(images.salience.sigmoid())
        starts = _starts(patches, self.count - FIXED_CANDIDATES, groups, shares)
        if hints is not None:  # the first starts from what is marked
            marked = patches.prototypes((hints.obeyed(salience) * hints.shows_object[:, None])[:, None].square())
            marked = _group_mean(marked, groups, shares)
            first = torch.where(marked.any(2, keepdim=True), unit(marked), starts[:, :1])
            starts = torch.cat([first, starts[:, 1:]], 1)
        scores, strength = _settled(starts, patches, correlation.centred, whitening, groups, shares)
        response = to_tokens(F.avg_pool2d(response, DETAIL_SCALE))[..., 0]
        scores = torch.cat([salience[:, None], to_peak(response)[:, None], scores], 1)
        strength = torch.cat([torch.stack([salience.amax(1), response.amax(1)], 1), strength], 1)

        masks = _above(scores, 0.5)
        own = patches.prototypes(masks)
        own_share = summing_to_one(shares + 1e-6)[groups.group, groups.places(), None]
        agreement = ((own * _group_mean(own, groups, shares)[groups.group]).sum(2) - own_share) / (1.001 - own_share)
        stability = _above(scores, 0.6).sum(2) / _above(scores, 0.4).sum(2).clamp(min=1)
        kinds = torch.eye(self.count, FIXED_CANDIDATES, device=masks.device)
        cues = {
            "agreement": torch.stack(
                [5 * agreement.clamp(0, 1) - 2, 3 * stability - 2, strength.clamp(min=0.05).log()], 2
            ),
            "shape": _shape_cues(masks, patches),
            "salience": _overlap_cues(masks, salience),
            "kind": 2 * kinds.expand(masks.shape[0], -1, -1),
        }
        if hints is not None:
            of_prompt = (salience * hints.shows_object[:, None], to_peak(hints.shares[..., OUTSIDE], 1e-4))
            responded = torch.bmm(summing_to_one(masks), response[..., None]).clamp(-1, 2)
            cues["prompt"] = torch.cat([*(_overlap_cues(masks, one) for one in of_prompt), 2 * responded], 2)
        return _above(scores, 0.5, sharpness=10.0), cues
