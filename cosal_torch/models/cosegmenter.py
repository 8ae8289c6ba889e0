"""The network of `lite` and `semantic`. It encodes each image, learns each group's object, and finds that in a query.

Learning starts from the best of some candidates, and lets the support images revise their beliefs in rounds.
"""

import math
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.functional.image.colour import rgb_to_lab
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.functional.matching.palettes import colour_bins, palette_odds
from cosal_torch.models.adapters import DETAIL_SCALE, DETAIL_WIDTH, OBJECTNESS_WIDTH, DinoAdapter, MobileAdapter
from cosal_torch.models.backbones import BackboneFeatures
from cosal_torch.models.candidates import CandidateRanker, Ranking
from cosal_torch.models.correlation import (
    MATCH_CUES,
    OBJECT_CUES,
    SCENE_CUES,
    Correlation,
    Evidence,
    correlate,
    match_cues,
    object_cues,
)
from cosal_torch.models.decoders import SUBCELLS, Decoded, DetailDecoder, MaskDecoder
from cosal_torch.models.layers import channels_last, perceptron, summing_to_one, to_peak, to_tokens
from cosal_torch.models.memory import (
    Memory,
    Whitening,
    classified,
    colour_palettes,
    fit_classifier,
    remember_objects,
    remember_scenes,
    with_lenient_masks,
)
from cosal_torch.models.patches import HINT_CUES, IMAGE_CUES, Encoding, Hints, Patches, image_cues
from cosal_torch.runtime.constants import vector

_FIRST_RIDGE = 1e-3
_DECISIVENESS = 2.0  # training blends near-ties, which in use would let two rivals spoil each other


class Architecture(NamedTuple):
    adapter: type[nn.Module]
    width: int
    parts: int
    """Clusters that stand for each support image."""
    candidates: int
    rounds: int
    """Of revision, after the first guess."""


ARCHITECTURES = {
    "lite": Architecture(MobileAdapter, width=48, parts=16, candidates=32, rounds=1),
    "semantic": Architecture(DinoAdapter, width=64, parts=32, candidates=64, rounds=2),
}


def weights_file(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.safetensors")


class Guess(NamedTuple):
    """The object in T queries, on the grid of patches."""

    decoded: Decoded
    presence: Tensor
    """(T,) log odds."""
    palettes: Tensor
    """(T, 2, BINS): of what was found, and of the rest."""
    evidence: Evidence
    response: Tensor
    """(T, 1, 4g, 4g): the prompt classifier's."""


class Lesson(NamedTuple):
    """What learning from a support set gives."""

    memory: Memory
    ranking: Ranking
    guesses: list[Guess]
    """The support images' own, round by round. The last is what `find` gives for them."""


class CoSegmenter(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        adapter, width, self.parts, candidates, self.rounds = ARCHITECTURES[name]
        self.adapter = adapter()
        self.pixel_stem = nn.Conv2d(3 * SUBCELLS**2, DETAIL_WIDTH, 3, padding=1)
        self.detail = nn.Conv2d(DETAIL_WIDTH, DETAIL_WIDTH, 1)
        own_cues = IMAGE_CUES | {"objectness": OBJECTNESS_WIDTH, "hints": HINT_CUES}
        self.salience_decoder = MaskDecoder(own_cues, width, before=(1,), after=(2,))
        self.ranker = CandidateRanker(candidates, width)
        group_cues = SCENE_CUES | OBJECT_CUES | {"state": width, "hints": HINT_CUES, "merit": 1}
        self.mask_decoder = MaskDecoder(group_cues, width, before=(1, 2), after=(1,))
        self.presence_head = perceptron(2 * width + MATCH_CUES, 2 * width, 1)
        self.presence_norm = nn.LayerNorm(width)
        self.detail_decoder = DetailDecoder(width)
        self.log_ridge = nn.Parameter(torch.tensor(math.log(_FIRST_RIDGE)))

    def encode(self, images: Tensor, features: BackboneFeatures, marks: Tensor | None) -> Encoding:
        """(T, 3, S, S) uint8 images, their features, and any (T, 3, S, S) marks."""
        embedding, objectness, detail = self.adapter(features)
        patches = Patches.of(embedding, self.parts)
        lab = rgb_to_lab(resize_images(images, SUBCELLS * DETAIL_SCALE * patches.side))
        colours = torch.addcmul(vector(lab, -2, 0, 0)[:, None, None], lab, vector(lab, 0.04, 0.06, 0.06)[:, None, None])
        detail = self.detail((detail + self.pixel_stem(channels_last(F.pixel_unshuffle(colours, SUBCELLS)))).relu())

        hints = None if marks is None else Hints.of(marks, patches, DETAIL_SCALE)
        cues = image_cues(patches, features.attention.flatten(1)) | {"objectness": objectness}
        alone = self.salience_decoder(cues if hints is None else cues | {"hints": hints.cues}, patches)
        bins, layout = colour_bins(lab).view_as(lab[:, 0]), to_tokens(F.avg_pool2d(lab, SUBCELLS * DETAIL_SCALE))
        return Encoding(
            patches, alone.state, alone.logits, alone.halfway_logits, alone.certainty, detail, bins, layout, hints
        )

    def learn(
        self,
        images: Encoding,
        groups: Groups,
        support: SupportWeights,
        choice: Tensor | None = None,
        rounds: int | None = None,
    ) -> Lesson:
        """From the support images. A (G, C) `choice` among the candidates is followed in place of the ranking."""
        whitening = Whitening.of(images.patches.embedding, groups, support.shares)
        scenes = remember_scenes(images, whitening, groups)
        if images.hints is not None and not self.training:  # users' masks are less typical than the episodes'
            scenes = with_lenient_masks(scenes, images.hints, groups)
        correlation, ridge = correlate(images, scenes, support), self.log_ridge.float().exp()
        marked = to_peak(images.salience.detach().sigmoid())
        classifier = fit_classifier(marked, images.certainty, images, groups, ridge)
        response = classified(images, classifier[groups.group])

        ranking = self.ranker(images, correlation, response, whitening, groups, support)
        preferences = ranking.preferences.detach() * (1 if self.training else _DECISIVENESS)
        beliefs, trust, merit = ranking.blend(preferences.softmax(1) if choice is None else choice, groups.group)
        if choice is not None:
            merit = torch.ones_like(merit)
        if images.hints is not None:
            beliefs = torch.where(images.hints.shows_object[:, None], marked, beliefs)

        guesses: list[Guess] = []
        for _ in range(1 + (self.rounds if rounds is None else rounds)):
            if guesses:
                beliefs, trust = guesses[-1].decoded.logits.detach().sigmoid(), guesses[-1].presence.detach().sigmoid()
            prototypes = remember_objects(beliefs, trust, images, scenes, whitening, groups)
            memory = Memory(scenes, prototypes, classifier, merit)
            guesses.append(self._guess(images, correlation, response, memory, support))
        return Lesson(memory, ranking, guesses)

    def find(self, images: Encoding, memory: Memory, support: SupportWeights) -> Guess:
        response = classified(images, memory.classifier[support.group])
        return self._guess(images, correlate(images, memory.scenes, support), response, memory, support)

    def draw(self, images: Encoding, guess: Guess) -> Tensor:
        """-> (T, 8g, 8g) log odds."""
        own_odds = palette_odds(images.bins.flatten(1), guess.palettes).view_as(images.bins)
        odds = torch.cat([own_odds[:, None], guess.evidence.colour_odds(images.bins)], 1)
        return self.detail_decoder(guess.decoded, images.detail, odds, guess.response)

    def _guess(
        self, images: Encoding, correlation: Correlation, response: Tensor, memory: Memory, support: SupportWeights
    ) -> Guess:
        evidence = Evidence.of(memory.prototypes, memory.scenes, correlation, support)
        merit = (4 * memory.merit - 2)[support.group, None, None].expand(-1, images.state.shape[1], 1)
        cues = correlation.cues | object_cues(images, correlation, evidence, response)
        cues |= {"state": images.state, "merit": merit} | ({} if images.hints is None else {"hints": images.hints.cues})
        decoded = self.mask_decoder(cues, images.patches)

        beliefs = to_peak(decoded.logits.detach().sigmoid(), 1e-4)
        palettes, state = colour_palettes(beliefs, images), self.presence_norm(decoded.state)
        on_object = torch.bmm(summing_to_one(beliefs.square())[:, None], state)[:, 0]
        summary = torch.cat(
            [on_object.float(), state.mean(1).float(), match_cues(beliefs, palettes, images, evidence)], 1
        )
        return Guess(decoded, self.presence_head(summary)[:, 0].float(), palettes, evidence, response)
