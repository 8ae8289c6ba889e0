"""Each stage beside its NumPy reference, on the same inputs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cosal_torch import functional, reference
from cosal_torch.functional.image.colour import lab_to_uint8
from cosal_torch.functional.image.views import choose_views, view_images
from cosal_torch.functional.matching.groups import Groups
from cosal_torch.functional.matching.layer_graph import layered_simrank, level_weights
from cosal_torch.functional.regions.slic import SUPERPIXELS
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.methods.paper import SAMPLES_PER_WORD, Paper
from cosal_torch.module import CoSaliency

STAGED_METHODS = ("appearance", "paper")

_CUT_THRESHOLD = 0.2

EXACT = 1e-4
_A_PIXEL_MAY_TIP = 5e-3  # into another superpixel or word
_A_PEAK_MAY_TIP = 5e-3  # into being counted, which rescales one of Itti's 42 maps
_A_WINDOW_MAY_TIP = 0.5  # pixels, into the next position
_RELAXED_CUT = 0.01  # of the labels, against the exact one


class Stage(NamedTuple):
    """`product` runs on the whole batch. `reference` gives its leading outputs: those of the first pair."""

    name: str
    product: Callable[[], Tensor]
    reference: Callable[[], Any]
    tolerance: float = EXACT

    def difference(self) -> float:
        """The mean absolute difference, or for whole numbers the share that differ."""
        expected = np.asarray(self.reference(), dtype=np.float64)
        found = self.product()[: len(expected)].cpu()
        gaps = np.abs(found.double().numpy() - expected)
        return float((gaps if found.is_floating_point() else gaps > 0).mean())


def _arrays(tensor: Tensor) -> np.ndarray:
    """The first pair's items for the reference: channels last, and floats in double precision."""
    pair = tensor[:2].cpu().movedim(1, -1) if tensor.ndim == 4 else tensor[:2].cpu()
    return (pair.double() if pair.is_floating_point() else pair).numpy()


def _per_image(
    name: str, product: Callable[..., Tensor], one: Callable[..., Any], *inputs: Tensor, tolerance: float = EXACT
) -> Stage:
    arrays = [_arrays(tensor) for tensor in inputs]
    return Stage(name, lambda: product(*inputs), lambda: list(map(one, *arrays)), tolerance)


def _paper_stages(method: Paper, images: Tensor) -> Iterator[Stage]:
    """The inputs of each are those that the method itself makes."""
    for name in "itti", "frequency_tuned", "spectral_residual":
        tolerance = _A_PEAK_MAY_TIP if name == "itti" and images.is_cuda else EXACT
        one = getattr(reference.single_image, name)
        yield _per_image(name, SINGLE_IMAGE_METHODS[name], one, images, tolerance=tolerance)

    def coarsest(lab: Tensor) -> Tensor:
        labels, parents = functional.region_pyramid(lab, method.levels)
        return functional.paint(parents[0], labels)

    def reference_coarsest(lab: np.ndarray) -> np.ndarray:
        return reference.regions.region_pyramid(lab, method.levels)[0]

    yield _per_image("region_pyramid", coarsest, reference_coarsest, functional.rgb_to_lab(images))

    described, groups = method.describe(images, None), Groups.of([2] * (len(images) // 2), images)
    codebooks, side = method.fit_codebooks(described, groups), method.patch_sizes[-1]
    patches = np.stack([reference.codebook.patches(one, side) for one in _arrays(images)])
    samples = reference.codebook.sample_patches(patches, SAMPLES_PER_WORD * method.patch_words)
    yield Stage(
        f"kmeans {side}x{side}",
        lambda: method.fit_codebook(images, groups, side, method.patch_words),
        lambda: [reference.codebook.kmeans(samples, method.patch_words)],
    )

    def reference_counts(image: np.ndarray, words: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return reference.codebook.word_histograms(reference.codebook.patches(image, side), words, [labels])[0]

    count_words = partial(functional.word_histograms, regions=SUPERPIXELS)
    inputs = images, codebooks[-1][groups.group], described.pyramid.labels
    yield _per_image(f"word_histograms {side}x{side}", count_words, reference_counts, *inputs)

    levels = method.graph_levels(groups.padded(method.count_words(described, codebooks, groups.group).nodes))[-1]
    first_levels = [_arrays(level)[0] for level in levels]
    build_graph = partial(functional.multilayer_graph, levels, method.theta)
    yield Stage("multilayer_graph", build_graph, lambda: [reference.paper.multilayer_graph(first_levels, method.theta)])
    graph, read, walks = build_graph(), levels[0].shape[1], (method.decay, method.iterations)
    blocks = level_weights(levels, method.theta)
    yield Stage(
        "simrank",
        lambda: layered_simrank(blocks, read, *walks),
        lambda: [reference.paper.simrank(_arrays(graph)[0], *walks)[:read, :read]],
    )


def _appearance_stages(images: Tensor) -> Iterator[Stage]:
    lab = functional.rgb_to_lab(images)
    yield _per_image("superpixels", lambda lab: functional.superpixels(lab)[0], reference.regions.superpixels, lab)
    tolerance = _whole_tolerance(images, "appearance")
    yield _per_image(
        "describe_regions",
        lambda images: functional.describe_regions(images)[1].features,
        lambda one: reference.appearance.describe_regions(one)[1].features,
        images,
        tolerance=tolerance,
    )
    yield _per_image(
        "prior", SINGLE_IMAGE_METHODS["prior"], reference.appearance.object_prior, images, tolerance=tolerance
    )


def _whole_tolerance(images: Tensor, method: str) -> float:
    """Each side rounds its own colours. Only where they round alike are the superpixels and words sure to agree."""
    lab, arrays = functional.rgb_to_lab(images[:2]), _arrays(images)
    theirs = [reference.regions.whole_colours(reference.image.rgb_to_lab(one)) for one in arrays]
    round_alike = np.array_equal(_arrays(lab_to_uint8(lab)), theirs)
    if method == Paper.name:
        theirs = [reference.image.colour_vectors(one) for one in arrays]
        round_alike &= np.array_equal(_arrays(functional.colour_vectors(images[:2], lab)), theirs)
    return EXACT if round_alike and not images.is_cuda else _A_PIXEL_MAY_TIP


def stages(pairs: Tensor, name: str) -> Iterator[Stage]:
    """For (B, 2, 3, H, W) uint8 pairs: the method's stages, the whole of it, and what can follow it."""
    model = CoSaliency(name).to(pairs.device)
    working = model(pairs).working
    images, maps = working.images.flatten(0, 1), working.maps.flatten(0, 1)
    yield from _paper_stages(model.method, images) if isinstance(model.method, Paper) else _appearance_stages(images)

    def whole_reference() -> list[list[np.ndarray]]:
        """From the same working images, since a level that is rounded otherwise would be another input."""
        found = reference.cosaliency(list(_arrays(images)), name)
        return [[reference.image.resize(one, tuple(pairs.shape[3:])) for one in found]]

    tolerance = _whole_tolerance(view_images(images[:2], choose_views(images[:2])[0]), name)
    yield Stage("whole", lambda: model(pairs).maps, whole_reference, tolerance)
    cut = partial(functional.cosegment, threshold=_CUT_THRESHOLD)
    exact_cut = partial(reference.cut.cosegment, threshold=_CUT_THRESHOLD)
    yield _per_image("cosegment", cut, exact_cut, images, maps, tolerance=_RELAXED_CUT)
    yield _per_image(
        "csi_fuse",
        lambda stack: functional.csi_fuse(stack).map,
        lambda one: reference.csi.csi_fuse(np.moveaxis(one, 2, 0))[0],
        functional.conspicuity_maps(images),
    )
    yield _per_image(
        "best_crops",
        lambda maps: functional.best_crops(maps, 16 / 9).boxes,
        lambda one: reference.crops.best_crop(one, 16 / 9)[0],
        maps,
        tolerance=_A_WINDOW_MAY_TIP if pairs.is_cuda else EXACT,
    )
