"""Li and Ngan, "A co-saliency model of image pairs", IEEE Transactions on Image Processing, 2011."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import colour_vectors, rgb_to_lab
from cosal_torch.functional.image.filters import resize, stretch
from cosal_torch.functional.matching.codebook import converged_kmeans, kmeans, sample_patches, word_histograms
from cosal_torch.functional.matching.layer_graph import best_matches, multilayer_graph, simrank
from cosal_torch.functional.regions.pyramid import region_pyramid
from cosal_torch.functional.regions.slic import SUPERPIXELS, paint, region_means, region_sums
from cosal_torch.functional.saliency.composite_indicator import csi_fuse
from cosal_torch.functional.saliency.single_image import single_image_maps, sism
from cosal_torch.methods.base import Findings, Knowledge, Method
from cosal_torch.result import Finish
from cosal_torch.runtime.checks import check_choice, check_number, check_weights

_SAMPLES_PER_WORD = 10
_EVEN_MATCH = 0.28  # the match at which a true pair is as likely as an unrelated one
_LEAST_MATCH_RANGE = 0.05  # matches that differ by less than this are not stretched to full contrast


class _Description(NamedTuple):
    labels: Tensor  # (B * N, S, S), the regions at which the map is read
    single: Tensor  # (B, N, R), their single-image saliency
    nodes: Tensor  # (B, N, V, words), the colour then the texture histogram of every region in the graph
    signature: Tensor  # (B, N, words), the salient colours, for choosing partners


class Paper(Method):
    """The paper's method. `docs/methods.md` explains each parameter."""

    finish = Finish(threshold=0.2, follows_edges=False, has_grey_background=True)

    def __init__(
        self,
        *,
        size: int = 128,
        exemplars: int = 16,
        partners: int = 3,
        regions: tuple[int, ...] = (1, 40, 100, 200),
        level: int = 1,
        words: int = 100,
        patch_words: int = 100,
        patch_sizes: tuple[int, ...] = (3, 5),
        kmeans: str = "sampled",
        theta: float = 3.5,
        decay: float = 0.8,
        iterations: int = 3,
        sism_weights: tuple[float, float, float] | str = (1 / 3, 1 / 3, 1 / 3),
        betas: tuple[float, float, float] = (0.4, 0.3, 0.3),
        gamma: float = 1.5,
    ) -> None:
        super().__init__(size, exemplars)
        for count in regions:
            check_number("each of regions", count, 1, SUPERPIXELS, whole=True)
        if not regions or list(regions) != sorted(set(regions)):
            raise ValueError(f"regions must increase from level to level, got {regions!r}")
        if not patch_sizes or any(side not in (1, 3, 5, 7) for side in patch_sizes):
            raise ValueError(f"patch_sizes must be taken from 1, 3, 5 and 7, got {patch_sizes!r}")
        check_number("level", level, 0, len(regions) - 1, whole=True)
        check_number("partners", partners, 1, whole=True)
        check_number("words", words, 2, 256, whole=True)
        check_number("patch_words", patch_words, 2, 256, whole=True)
        check_choice("kmeans", kmeans, ("sampled", "full"))
        check_number("theta", theta, 1e-3, 40)
        check_number("decay", decay, 1e-3, 1)
        check_number("iterations", iterations, 1, 100, whole=True)
        check_number("gamma", gamma, 0.1, 10)
        check_weights("betas", betas)
        if isinstance(sism_weights, str):
            check_choice("sism_weights, if not three numbers,", sism_weights, ("csi",))
        else:
            check_weights("sism_weights", sism_weights)
        self.partners, self.regions, self.level = partners, tuple(regions), level
        self.words, self.patch_words, self.patch_sizes, self.kmeans = words, patch_words, tuple(patch_sizes), kmeans
        self.theta, self.decay, self.iterations = float(theta), decay, iterations
        self.sism_weights, self.betas, self.gamma = sism_weights, betas, gamma
        self._levels = self.regions[level : level + iterations + 1]  # all that the walks can reach

    def learn(self, exemplars: Tensor) -> tuple[Findings, Knowledge]:
        knowledge: Knowledge = {}
        described = self._describe(exemplars, knowledge)
        knowledge |= {"nodes": described.nodes, "signature": described.signature}
        if exemplars.shape[1] == 2:  # one graph serves both images
            return self._combine(described, self._match(described.nodes)), knowledge
        return self._combine(described, self._match_partners(described, knowledge, are_exemplars=True)), knowledge

    def find(self, images: Tensor, knowledge: Knowledge) -> Findings:
        described = self._describe(images, knowledge)
        return self._combine(described, self._match_partners(described, knowledge, are_exemplars=False))

    def _describe(self, groups: Tensor, knowledge: Knowledge) -> _Description:
        """Figure 3, and the single-image map. Codebooks that `knowledge` lacks are fitted, and added to it."""
        images, shape = groups.flatten(0, 1), groups.shape[:2]
        lab = rgb_to_lab(images)
        pyramid = region_pyramid(lab, self.regions[self.level :])

        counts = []
        vocabularies = [(colour_vectors(images, lab), 1, self.words)]
        vocabularies += [(images, side, self.patch_words) for side in self.patch_sizes]
        for index, (planes, side, words) in enumerate(vocabularies):
            if (key := f"codebook{index}") not in knowledge:
                knowledge[key] = self._fit_codebook(planes.unflatten(0, shape), side, words)
            codebooks = knowledge[key][:, None].expand(*shape, -1, -1).flatten(0, 1)
            counts.append(word_histograms(planes, codebooks, pyramid.labels, SUPERPIXELS))
        finest = torch.cat(counts, 2)
        nodes = torch.cat([region_sums(finest, *level) for level in zip(pyramid.parents, self._levels)], 1).float()
        colour, texture = nodes[..., : self.words], nodes[..., self.words :]
        nodes = torch.cat([colour / colour.sum(2, keepdim=True), texture / texture.sum(2, keepdim=True)], 2)

        labels = paint(pyramid.parents[0], pyramid.labels)
        single = stretch(region_means(self._single_image(images)[:, None], labels, self._levels[0]), 1e-3, dims=(1,))
        signature = F.normalize((single.mT @ colour[:, : self._levels[0]])[:, 0].sqrt(), dim=1)
        return _Description(labels, *(field.unflatten(0, shape) for field in (single[..., 0], nodes, signature)))

    def _single_image(self, images: Tensor) -> Tensor:
        if not isinstance(self.sism_weights, str):
            return sism(images, tuple(self.sism_weights))
        fused = csi_fuse(resize(single_image_maps(images), (64, 64))).map
        return resize(fused[:, None], (self.size, self.size))[:, 0]

    def _fit_codebook(self, groups: Tensor, side: int, words: int) -> Tensor:
        if self.kmeans == "full":
            return converged_kmeans(groups, side, words)
        return kmeans(sample_patches(groups, side, _SAMPLES_PER_WORD * words), words)

    def _match(self, pairs: Tensor) -> Tensor:
        """Eqs. 4 to 8: (P, 2, V, words) nodes -> (P, 2, colour and texture, R) best matches in the other image."""
        matches = []
        for histograms in pairs[..., : self.words], pairs[..., self.words :]:
            weights = multilayer_graph([level.flatten(1, 2) for level in histograms.split(self._levels, 2)], self.theta)
            matches.append(best_matches(simrank(weights, 2 * self._levels[0], self.decay, self.iterations)))
        return torch.stack(matches, 2)

    def _match_partners(self, described: _Description, knowledge: Knowledge, are_exemplars: bool) -> Tensor:
        """-> (B, N, 2, R), averaged over the exemplars whose salient colours are most like each image's."""
        likeness = described.signature @ knowledge["signature"].mT
        batch, count, exemplars = likeness.shape
        if are_exemplars:
            likeness = likeness - 2 * torch.eye(count, device=likeness.device)
        ranked = likeness.argsort(dim=2, descending=True, stable=True)[..., : min(self.partners, exemplars - 1)]
        group = torch.arange(batch, device=likeness.device)[:, None]
        pairs = (torch.stack([described.nodes, knowledge["nodes"][group, partner]], 2) for partner in ranked.unbind(2))
        return (
            torch.stack([self._match(pair.flatten(0, 1))[:, 0] for pair in pairs]).mean(0).unflatten(0, (batch, count))
        )

    def _combine(self, described: _Description, matches: Tensor) -> Findings:
        """Eq. 9."""
        shifted = matches - matches.amin(3, keepdim=True)
        colour, texture = (shifted / shifted.amax(3, keepdim=True).clamp(min=_LEAST_MATCH_RANGE)).unbind(2)
        combined = self.betas[0] * described.single + self.betas[1] * colour + self.betas[2] * texture
        saliency = stretch(combined, 1e-3, dims=(2,)) ** self.gamma
        match = (saliency * matches.mean(2)).sum(2) / saliency.sum(2).clamp(min=1e-6)
        maps = paint(saliency.flatten(0, 1), described.labels).unflatten(0, saliency.shape[:2])
        return Findings(maps, match**4 / (match**4 + _EVEN_MATCH**4))
