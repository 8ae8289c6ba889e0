"""Weighing SAM's proposals against the map. Where none can be trusted, the map stands.

`fitting/fusion.py` fits the network, and writes `fusion.safetensors` with its scores in the metadata.
"""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.finishing.refining.proposals import NOWHERE, Proposals
from cosal_torch.functional.image.filters import gaussian_blur, resize
from cosal_torch.functional.linalg import prototypes
from cosal_torch.runtime.networks import load_network

WEIGHTS_FILE = Path(__file__).with_name("fusion.safetensors")

_PROPOSAL_CUES, _PIXEL_CUES, _WIDTH, _VERDICTS = 16, 4, 16, 3
_CUE_STRIDE = 2  # a proposal's cues are measured on every second pixel
_FIRM = 1.5  # log odds on either side of an outline, between which a stable one hardly moves
_SUREST = 1e-3
_NEAR, _FAR = 1.0, 3.0  # pixels


class Evidence(NamedTuple):
    """All that needs no fitted numbers, for K proposals and N pixels in each of B images."""

    proposal_cues: Tensor
    """(B, K, _PROPOSAL_CUES)."""
    is_proposed: Tensor
    """(B, K)."""
    holds: Tensor
    """(B, K, N) in [0, 1]."""
    pixel_cues: Tensor
    """(B, _PIXEL_CUES, N), of which the first is the map's log odds."""

    @staticmethod
    def of(proposals: Proposals, beliefs: Tensor, features: Tensor) -> "Evidence":
        """From (B, s, s) beliefs in [0, 1], and SAM's (B, D, g, g) features."""
        holds = (2 * proposals.logits).sigmoid_()
        cues = torch.cat([_fit_cues(proposals, beliefs), _likeness_cues(holds, beliefs, features)], 2)
        is_believed = ((holds * (beliefs[:, None] - 0.5)).sum((2, 3), keepdim=True)) > 0
        covered = (holds * is_believed).amax(1)
        # A broad part that no proposal holds was missed by SAM. A thin one is the map's blurred edge.
        missed = gaussian_blur(beliefs * (1 - covered), _FAR)
        planes = beliefs.logit(_SUREST), 4 * missed, 2 * gaussian_blur(covered, _NEAR), 2 * gaussian_blur(beliefs, _FAR)
        return Evidence(cues, proposals.qualities > 0, holds.flatten(2), torch.stack(planes, 1).flatten(2))


def _fit_cues(proposals: Proposals, beliefs: Tensor) -> Tensor:
    """How well each proposal fits the beliefs and the other proposals, and how sure SAM is of it."""
    logits, beliefs = (planes[..., ::_CUE_STRIDE, ::_CUE_STRIDE] for planes in (proposals.logits, beliefs))
    inside, qualities = logits > 0, proposals.qualities
    borders = inside[:, :, 0], inside[:, :, -1], inside[..., 0], inside[..., -1]
    on_border = torch.cat(borders, 2).float().mean(2)
    masks, beliefs = inside.flatten(2).float(), beliefs.flatten(1)
    area, mass = masks.sum(2) + 0.5, beliefs.sum(1, keepdim=True) + 0.5
    levels = torch.stack([beliefs, beliefs.logit(_SUREST), (beliefs > 0.8).float(), (beliefs < 0.05).float()], 2)
    mean, mean_logit, sure, ruled_out = (masks @ levels / area[..., None]).unbind(2)
    fit = mean * area / (area + mass - mean * area)
    stability = (logits > _FIRM).sum((2, 3)) / ((logits > -_FIRM).sum((2, 3)) + 0.5)

    shared = masks @ masks.mT
    overlaps = shared / (area[..., None] + area[:, None] - shared) * (1 - torch.eye(area.shape[1], device=area.device))
    seconded = (overlaps * qualities[:, None]).amax(2)
    held_by_better = (shared / area[..., None] * (fit * qualities)[:, None]).amax(2)
    best_fit = (fit * qualities).amax(1, keepdim=True).expand_as(fit)
    shares = [mean, sure, ruled_out, fit, qualities, stability, seconded, held_by_better, best_fit, on_border]
    sizes = [(area / mass).log() / 2, (area / masks.shape[2]).log() / 2 + 1.5]
    is_boxed = proposals.is_boxed().expand_as(fit)
    return torch.stack([*(4 * share - 2 for share in shares), mean_logit / 2, *sizes, is_boxed], 2)


def _likeness_cues(holds: Tensor, beliefs: Tensor, features: Tensor) -> Tensor:
    """Whether each proposal looks like the surest part of the object, and like the background."""
    grid, vectors = (features.shape[2], features.shape[3]), features.flatten(2).mT.float()
    vectors = F.normalize(vectors - vectors.mean(1, keepdim=True), dim=2)
    sides = resize(torch.stack([beliefs, 1 - beliefs], 1) ** 4, grid)
    return 3 * prototypes(resize(holds, grid).flatten(2), vectors) @ prototypes(sides.flatten(2), vectors).mT


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, outputs))


class Fusion(nn.Module):
    """Each proposal gets a weight and verdicts. A pixel hears the proposals that hold it, and corrects its belief."""

    def __init__(self) -> None:
        super().__init__()
        self.judge = _perceptron(_PROPOSAL_CUES, 1 + _VERDICTS)
        self.decide = _perceptron(_VERDICTS + 2 + _PIXEL_CUES, 1)

    def forward(self, evidence: Evidence) -> Tensor:
        """-> (B, N) log odds."""
        weights, verdicts = self.judge(evidence.proposal_cues).split([1, _VERDICTS], 2)
        weights = (2 * weights).clamp(max=-NOWHERE / 2).exp() * evidence.is_proposed[..., None]
        heard = evidence.holds.mT @ torch.cat([weights, weights * verdicts], 2)
        say = 1 + heard[..., :1]
        loudest = (1 + weights.amax(1, keepdim=True)).expand_as(say)
        inputs = [heard[..., 1:] / say, say.log() / 2, loudest.log() / 2, evidence.pixel_cues.mT / 2]
        return evidence.pixel_cues[:, 0] + 3 * self.decide(torch.cat(inputs, 2))[..., 0]

    @staticmethod
    def fitted() -> "Fusion":
        return load_network(Fusion, WEIGHTS_FILE)
