"""Li and Ngan, "A co-saliency model of image pairs", IEEE Transactions on Image Processing, 2011."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.image.colour import colour_vectors, rgb_to_lab
from cosal_torch.functional.image.filters import resize, stretch
from cosal_torch.functional.matching.codebook import converged_kmeans, kmeans, patches_from, word_histograms
from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.functional.matching.layer_graph import best_matches, layered_simrank, level_weights
from cosal_torch.functional.regions.pyramid import RegionPyramid, region_pyramid
from cosal_torch.functional.regions.slic import SUPERPIXELS, paint, region_means, region_sums
from cosal_torch.functional.saliency.composite_indicator import csi_fuse
from cosal_torch.functional.saliency.single_image import single_image_maps, sism
from cosal_torch.methods.interface import Findings, MapStyle, Method
from cosal_torch.runtime.checks import check_choice, check_number, check_weights

SAMPLES_PER_WORD = 10
_EVEN_MATCH = 0.28  # the match at which a true pair is as likely as an unrelated one
_PRESENCE_STEEPNESS = 4
_FLAT = 1e-3  # a map that varies by less is not stretched
_LEAST_VOTE = 0.02  # of the largest; a near-copy has less
_LEAST_MATCH_RANGE = 0.05  # matches that differ by less than this are not stretched to full contrast


class PaperDescription(NamedTuple):
    vocabularies: list[Tensor]
    """(T, C, S, S) uint8 planes: the 9-D colour, then the image once for each patch size."""
    pyramid: RegionPyramid
    labels: Tensor
    """(T, S, S): the regions at which the map is read."""
    single: Tensor
    """(T, R): their single-image saliency."""


class Histograms(NamedTuple):
    nodes: Tensor
    """(..., V, words): the colour then the texture histogram of every region in the graph."""
    salient_colours: Tensor
    """(..., words), for choosing partners."""


class PaperKnowledge(NamedTuple):
    codebooks: list[Tensor]
    """(G, words, D) for each vocabulary."""
    exemplars: Histograms
    """(G, K, ...)."""


class Paper(Method[PaperDescription, PaperKnowledge]):
    """The paper's method. `docs/methods.md` explains each parameter."""

    name = "paper"
    has_small_operators = True
    style = MapStyle.GREY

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
        self.levels = self.regions[level : level + iterations + 1]  # all that the walks can reach

    def check_capturable(self, device: torch.device) -> None:
        if self.kmeans == "full":
            raise ValueError("cuda_graph cannot capture kmeans='full', which checks for convergence on the host")
        if device.type == "cuda" and not ops.uses_kernels(device):
            raise ValueError(
                "cuda_graph cannot capture paper without its kernels, which need Triton, a C compiler and Python's "
                "headers: install those, or leave cuda_graph off"
            )

    def describe(self, images: Tensor, marks: Tensor | None) -> PaperDescription:
        """Figure 3, and the single-image map."""
        lab = rgb_to_lab(images)
        pyramid = region_pyramid(lab, self.regions[self.level :])
        labels = paint(pyramid.parents[0], pyramid.labels)
        single = region_means(self._single_image(images)[:, None], labels, self.levels[0])[..., 0]
        vocabularies = [colour_vectors(images, lab), *[images] * len(self.patch_sizes)]
        return PaperDescription(vocabularies, pyramid, labels, stretch(single, _FLAT, dims=(1,)))

    def learn(
        self, exemplars: PaperDescription, groups: Groups, support: SupportWeights
    ) -> tuple[PaperKnowledge, Findings]:
        codebooks = self.fit_codebooks(exemplars, groups)
        histograms = self.count_words(exemplars, codebooks, groups.group)
        knowledge = PaperKnowledge(codebooks, Histograms(*map(groups.padded, histograms)))
        if max(groups.lengths) == 2:  # one graph serves both images of a pair
            matches = self._match(knowledge.exemplars.nodes).flatten(0, 1)
        else:
            votes = support.votes.scatter(1, groups.places()[:, None], 0)  # even among copies, none is its own partner
            matches = self._match_partners(histograms, knowledge, support._replace(votes=votes))
        return knowledge, self._combine(exemplars, matches)

    def find(self, images: PaperDescription, knowledge: PaperKnowledge, support: SupportWeights) -> Findings:
        histograms = self.count_words(images, knowledge.codebooks, support.group)
        return self._combine(images, self._match_partners(histograms, knowledge, support))

    def count_words(self, images: PaperDescription, codebooks: list[Tensor], group: Tensor) -> Histograms:
        pyramid = images.pyramid
        counts = [
            word_histograms(planes, codebook[group], pyramid.labels, SUPERPIXELS)
            for planes, codebook in zip(images.vocabularies, codebooks)
        ]
        finest = torch.cat([one.mT for one in counts], 1).mT  # word by word, as `region_sums` reads it fastest
        nodes = torch.cat([region_sums(finest, *level) for level in zip(pyramid.parents, self.levels)], 1).float()
        colour, texture = nodes[..., : self.words], nodes[..., self.words :]
        salient_colours = (images.single[:, None] @ colour[:, : self.levels[0]])[:, 0]
        nodes = torch.cat([colour / colour.sum(2, keepdim=True), texture / texture.sum(2, keepdim=True)], 2)
        return Histograms(nodes, F.normalize(salient_colours.sqrt(), dim=1))

    def _single_image(self, images: Tensor) -> Tensor:
        if not isinstance(self.sism_weights, str):
            return sism(images, tuple(self.sism_weights))
        fused = csi_fuse(resize(single_image_maps(images), (64, 64))).map
        return resize(fused[:, None], (self.size, self.size))[:, 0]

    def fit_codebooks(self, exemplars: PaperDescription, groups: Groups) -> list[Tensor]:
        shapes = [(1, self.words), *((side, self.patch_words) for side in self.patch_sizes)]
        return [self.fit_codebook(planes, groups, *shape) for planes, shape in zip(exemplars.vocabularies, shapes)]

    def fit_codebook(self, planes: Tensor, groups: Groups, side: int, words: int) -> Tensor:
        if self.kmeans == "full":
            return torch.cat([converged_kmeans(group[None], side, words) for group in planes.split([*groups.lengths])])
        turns = torch.arange(SAMPLES_PER_WORD * words, device=planes.device) % groups.counts[:, None]
        return kmeans(patches_from(planes, groups.starts[:, None] + turns, side), words)

    def graph_levels(self, pairs: Tensor) -> list[list[Tensor]]:
        """(P, 2, V, words) nodes -> for colour and for texture, both images' (P, nodes, words) at each level."""
        descriptors = pairs[..., : self.words], pairs[..., self.words :]
        return [[level.flatten(1, 2) for level in histograms.split(self.levels, 2)] for histograms in descriptors]

    def _match(self, pairs: Tensor) -> Tensor:
        """Eqs. 4 to 8: (P, 2, V, words) nodes -> (P, 2, colour and texture, R) best matches in the other image."""
        graphs = (level_weights(levels, self.theta) for levels in self.graph_levels(pairs))
        scores = (layered_simrank(graph, 2 * self.levels[0], self.decay, self.iterations) for graph in graphs)
        return torch.stack([best_matches(one) for one in scores], 2)

    def _match_partners(self, images: Histograms, knowledge: PaperKnowledge, support: SupportWeights) -> Tensor:
        """-> (T, 2, R), averaged over the exemplars with a vote whose salient colours are most like each image's."""
        likeness = (knowledge.exemplars.salient_colours[support.group] @ images.salient_colours[..., None])[..., 0]
        has_vote = support.votes > _LEAST_VOTE * support.votes.amax(1, keepdim=True)
        count = min(self.partners, likeness.shape[1] - 1)
        partners = (likeness + 2 * has_vote).argsort(dim=1, descending=True, stable=True)[:, :count]
        matches = [
            self._match(torch.stack([images.nodes, knowledge.exemplars.nodes[support.group, partner]], 1))[:, 0]
            for partner in partners.unbind(1)
        ]
        weights = F.normalize((support.votes * has_vote).gather(1, partners), p=1, dim=1)
        return (torch.stack(matches, 1) * weights[..., None, None]).sum(1)

    def _combine(self, images: PaperDescription, matches: Tensor) -> Findings:
        """Eq. 9."""
        shifted = matches - matches.amin(2, keepdim=True)
        colour, texture = (shifted / shifted.amax(2, keepdim=True).clamp(min=_LEAST_MATCH_RANGE)).unbind(1)
        combined = self.betas[0] * images.single + self.betas[1] * colour + self.betas[2] * texture
        saliency = stretch(combined, _FLAT, dims=(1,)) ** self.gamma
        match = (saliency * matches.mean(1)).sum(1) / saliency.sum(1).clamp(min=1e-6)
        odds = (match / _EVEN_MATCH) ** _PRESENCE_STEEPNESS
        return Findings(paint(saliency, images.labels), odds / (1 + odds))
