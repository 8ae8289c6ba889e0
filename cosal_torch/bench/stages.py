"""Each stage beside its NumPy reference, on the same inputs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cosal_torch import functional, reference
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.module import CoSaliency


class Stage(NamedTuple):
    """`product` runs on the whole batch. `reference` gives its leading outputs: those of the first pair."""

    name: str
    product: Callable[[], Tensor]
    reference: Callable[[], Any]
    tolerance: float = 1e-4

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
    name: str, product: Callable[..., Tensor], one: Callable[..., Any], *inputs: Tensor, tolerance: float = 1e-4
) -> Stage:
    arrays = [_arrays(tensor) for tensor in inputs]
    return Stage(name, lambda: product(*inputs), lambda: list(map(one, *arrays)), tolerance)


def _paper_stages(images: Tensor) -> Iterator[Stage]:
    for name in "itti", "frequency_tuned", "spectral_residual":
        # A peak on the edge of being counted rescales one of Itti's 42 maps.
        tolerance = 5e-3 if name == "itti" else 1e-4
        yield _per_image(
            name, SINGLE_IMAGE_METHODS[name], getattr(reference.single_image, name), images, tolerance=tolerance
        )
    lab, sizes, pairs = functional.rgb_to_lab(images), (40, 100, 200), images.unflatten(0, (-1, 2))
    pyramid = functional.region_pyramid(lab, sizes)

    def coarsest(lab: Tensor) -> Tensor:
        labels, parents = functional.region_pyramid(lab, sizes)
        return functional.paint(parents[0], labels)

    yield _per_image("region_pyramid", coarsest, lambda one: reference.regions.region_pyramid(one, sizes)[0], lab)

    def codebooks() -> Tensor:
        return functional.kmeans(functional.sample_patches(pairs, 5, 1000), 100)

    patches = np.stack([reference.codebook.patches(one, 5) for one in _arrays(images)])
    yield Stage(
        "kmeans 5x5",
        codebooks,
        lambda: [reference.codebook.kmeans(reference.codebook.sample_patches(patches, 1000), 100)],
    )
    inputs = images, codebooks().repeat_interleave(2, 0), pyramid.labels
    yield _per_image(
        "word_histograms 5x5",
        partial(functional.word_histograms, regions=256),
        lambda one, words, labels: reference.codebook.word_histograms(
            reference.codebook.patches(one, 5), words, [labels]
        )[0],
        *inputs,
    )
    counts = functional.word_histograms(*inputs, 256)
    levels = [
        functional.region_sums(counts, *level).unflatten(0, (-1, 2)).flatten(1, 2)
        for level in zip(pyramid.parents, sizes)
    ]
    levels = [level / level.sum(2, keepdim=True) for level in levels]
    first = [_arrays(level)[0] for level in levels]
    yield Stage(
        "multilayer_graph",
        lambda: functional.multilayer_graph(levels, 3.5),
        lambda: [reference.paper.multilayer_graph(first, 3.5)],
    )
    graph = functional.multilayer_graph(levels, 3.5)
    first_graph = _arrays(graph)[0]
    yield Stage(
        "simrank", lambda: functional.simrank(graph, 80), lambda: [reference.paper.simrank(first_graph)[:80, :80]]
    )


def _appearance_stages(images: Tensor) -> Iterator[Stage]:
    lab = functional.rgb_to_lab(images)
    yield _per_image("superpixels", lambda lab: functional.superpixels(lab)[0], reference.regions.superpixels, lab)
    # From here on each side rounds its own Lab, and a pixel that rounds differently may change its superpixel.
    yield _per_image(
        "describe_regions",
        lambda images: functional.describe_regions(images)[1].features,
        lambda one: reference.appearance.describe_regions(one)[1].features,
        images,
        tolerance=5e-3,
    )
    yield _per_image("prior", SINGLE_IMAGE_METHODS["prior"], reference.appearance.object_prior, images, tolerance=5e-3)


def stages(pairs: Tensor, method: str) -> Iterator[Stage]:
    """For (B, 2, 3, H, W) uint8 pairs: the method's stages, the whole of it, and what can follow it."""
    model, originals = CoSaliency(method).to(pairs.device), _arrays(pairs[0])
    working = model(pairs).working
    images, maps = working.images.flatten(0, 1), working.maps.flatten(0, 1)
    yield from _paper_stages(images) if method == "paper" else _appearance_stages(images)
    yield Stage("whole", lambda: model(pairs).maps, lambda: [reference.cosaliency(list(originals), method)], 0.02)
    cut = partial(functional.cosegment, threshold=working.finish.threshold)
    exact_cut = partial(reference.cut.cosegment, threshold=working.finish.threshold)
    yield _per_image("cosegment", cut, exact_cut, images, maps, tolerance=0.01)
    features = functional.conspicuity_maps(images)
    yield _per_image(
        "csi_fuse",
        lambda stack: functional.csi_fuse(stack).map,
        lambda one: reference.csi.csi_fuse(np.moveaxis(one, 2, 0))[0],
        features,
    )
    yield _per_image(
        "best_crops",
        lambda maps: functional.best_crops(maps, 16 / 9).boxes,
        lambda one: reference.crops.best_crop(one, 16 / 9)[0],
        maps,
        tolerance=0.5,
    )
