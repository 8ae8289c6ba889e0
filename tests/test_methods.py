"""What holds for every co-saliency method that needs no weights."""

import numpy as np
import pytest
import torch

import cosal_torch as ct
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.timing import peak_bytes
from cosal_torch.methods.exemplars import content_keys
from cosal_torch.reference.groups import support_weights
from cosal_torch.reference.views import View
from cosal_torch.runtime.chunks import in_chunks
from support import WEIGHT_FREE, gap, hwc, iou

EXACT = 1e-4

each_method = pytest.mark.parametrize("method", WEIGHT_FREE)


@pytest.mark.parametrize(("method", "least_iou"), [("appearance", 0.9), ("paper", 0.6)])  # paper keeps the distractor
def test_finds_the_common_object_at_each_size(photos, truths, device, method, least_iou):
    result = ct.cosaliency(photos[:3], method, device)
    for saliency, mask, truth in zip(result.maps, result.masks(), truths):
        assert (saliency.shape, saliency.dtype, saliency.device.type) == (truth.shape, torch.float32, device)
        assert 0 <= saliency.min() <= saliency.max() <= 1
        assert iou(mask, truth) > least_iou
    assert result.presence.shape == (3,)
    assert result.presence.min() > 0.5


@each_method
@pytest.mark.parametrize(("count", "options"), [(2, {}), (4, {"exemplars": 3})])
def test_agrees_with_the_reference(photos, device, method, count, options):
    found = ct.cosaliency(photos[:count], method, device, **options).maps
    for ours, expected in zip(found, ct.reference.cosaliency(photos[:count], method, **options)):
        assert gap(ours, expected) < EXACT


@each_method
def test_presence_agrees_with_the_reference(working, method):
    group = working[1:4][content_keys(working[1:4]).argsort()]
    views = [View(hwc(image)) for image in group]
    _, expected = getattr(ct.reference, method).find([view.shown for view in views], *support_weights(views, 3))
    np.testing.assert_allclose(ct.CoSaliency(method)(group[None]).presence[0], expected, atol=EXACT)


def test_the_papers_parameters_agree_with_the_reference(photos):
    options = {"regions": (1, 10, 30, 90), "level": 2, "words": 30, "patch_words": 20, "patch_sizes": (7,), "size": 96}
    options |= {"theta": 1, "decay": 0.6, "iterations": 2, "betas": (0.2, 0.5, 0.3), "gamma": 1, "sism_weights": "csi"}
    found = ct.cosaliency(photos[:2], "paper", **options).maps[0]
    assert gap(found, ct.reference.cosaliency(photos[:2], "paper", **options)[0]) < EXACT
    assert gap(found, ct.cosaliency(photos[:2], "paper").maps[0]) > 0.02


def test_codebooks_can_be_fitted_on_all_pixels(photos, truths):
    assert (
        iou(ct.cosaliency(photos[3:], "paper", kmeans="full", size=48, words=20, patch_words=20).masks()[0], truths[3])
        > 0.6
    )


@pytest.mark.parametrize(
    "options",
    [
        {"betas": (0.5, 0.5, 0.5)},
        {"sism_weights": (1.5, -0.5, 0)},
        {"sism_weights": "equal"},
        {"theta": -1},
        {"theta": float("nan")},
        {"decay": 1.5},
        {"iterations": 2.5},
        {"regions": (1, 100, 40)},
        {"regions": (1, 400)},
        {"level": 4},
        {"patch_sizes": (4,)},
        {"words": 0},
        {"kmeans": "best"},
        {"size": 100},
        {"exemplars": 1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ct.CoSaliency("paper", **options)


def test_a_bad_method_or_device_is_named(photos):
    with pytest.raises(ValueError, match="appearance, paper, lite, semantic; got 'itti'"):
        ct.cosaliency(photos, "itti")
    with pytest.raises(ValueError, match="'gpu'"):
        ct.cosaliency(photos, "appearance", device="gpu")
    with pytest.raises(ValueError, match="cuda:99"):
        ct.cosaliency(photos, "appearance", device="cuda:99")


@each_method
def test_repeats_to_the_bit_whatever_the_batch_and_leaves_global_state(working, device, method):
    model, pairs = ct.CoSaliency(method).to(device), working[torch.tensor([[0, 1], [3, 4], [2, 3]])].to(device)

    def state():
        flags = torch.is_grad_enabled(), torch.get_num_threads(), torch.get_float32_matmul_precision()
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), flags

    before, result = state(), model(pairs)
    assert torch.equal(result.maps, model(pairs).maps)
    assert state() == before
    for index in range(3):
        alone = model(pairs[index : index + 1])
        assert gap(alone.maps[0], result.maps[index]) < EXACT
        assert gap(alone.masks()[0], result.masks()[index]) < EXACT


@each_method
@pytest.mark.parametrize("exemplars", [3, 16])
def test_reordering_a_group_only_reorders_the_results(working, method, exemplars):
    model, order = ct.CoSaliency(method, exemplars=exemplars), [3, 0, 4, 2, 1]
    first, second = model(working[None]), model(working[None, order])
    assert gap(first.maps[0, order], second.maps[0]) < 1e-6
    assert gap(first.presence[0, order], second.presence[0]) < 1e-6


@each_method
def test_a_stranger_has_the_lowest_presence(photos, method):
    assert ct.cosaliency([*photos[:3], scenes(1, 1, 128)[0, 0]], method).presence.argmin() == 3


def test_a_stranger_gets_a_dark_map_and_an_empty_mask(photos):
    result = ct.cosaliency([*photos[:3], photos[3][..., ::-1]], "appearance")
    assert result.presence[3] < 0.5 < result.presence[:3].min()
    assert result.maps[3].max() < 0.2
    assert not result.masks()[3].any()
    assert result.boxes()[3].tolist() == [0, 0, 0, 0]


def test_the_companions_decide_which_object_is_marked(working):
    kittens = working[3:].flip(1)  # blue, since a kitten is the colour of coffee
    both = torch.cat([working[2], kittens[1]], 2)
    with_cups, with_kittens = (
        ct.cosaliency([both, *others], "appearance").maps[0] for others in (working[:2], kittens[:1])
    )
    assert with_cups[:, :128].mean() > 3 * with_cups[:, 128:].mean()
    assert with_kittens[:, 128:].mean() > 3 * with_kittens[:, :128].mean()


def discs(*placed):
    """A white image with discs of (channel, x, y, radius), and the mask of the last."""
    image, (y, x) = np.full((200, 200, 3), 255, np.uint8), np.mgrid[:200, :200]
    for channel, centre_x, centre_y, radius in placed:
        inside = np.hypot(x - centre_x, y - centre_y) < radius
        image[inside] = 30 + 190 * np.eye(3)[channel]
    return image, torch.from_numpy(inside)


@each_method
@pytest.mark.parametrize(
    "scenery",
    [
        ([(0, 70, 70, 30)], [(0, 120, 130, 30)]),
        ([(0, 28, 100, 30)], [(0, 172, 80, 30)]),
        ([(0, 70, 70, 6)], [(0, 120, 130, 6)]),
    ],
    ids=["plain", "at the border", "tiny"],
)
def test_a_shared_plain_background_is_not_the_object(method, scenery):
    images, truths = zip(*(discs(*placed) for placed in scenery))
    assert min(map(iou, ct.cosaliency(images, method).masks(), truths)) > 0.7


def test_a_larger_distractor_is_left_out():
    images, truths = zip(discs((2, 110, 110, 45), (0, 40, 40, 20)), discs((1, 90, 110, 45), (0, 160, 40, 20)))
    assert min(map(iou, ct.cosaliency(images, "appearance").masks(), truths)) > 0.9


def test_faint_noise_is_no_object():
    noise = (128 + 1.5 * torch.randn(1, 2, 3, 200, 200)).round().to(torch.uint8)
    assert not ct.CoSaliency("appearance")(noise).maps.any()


def test_working_memory_does_not_grow_with_the_group():
    model, groups = ct.CoSaliency("appearance", size=32, exemplars=4), scenes(1, 200, 32)
    small, large = (peak_bytes(lambda n=n: model(groups[:, :n]), torch.device("cpu")) for n in (20, 200))
    assert large - small < 180 * 32 * 32 * 32  # a few copies of each working image and map


def test_chunks_shrink_when_memory_runs_short():
    def double(values):
        if len(values) > 3:
            raise torch.OutOfMemoryError
        return [values * 2]

    assert in_chunks(double, [torch.arange(21)], torch.device("cpu"))[0].tolist() == list(range(0, 42, 2))


def test_maps_are_a_lazy_sequence(photos):
    maps = ct.cosaliency(photos[:3], "appearance").maps
    assert [one.shape for one in maps[1:]] == [photo.shape[:2] for photo in photos[1:3]]
    assert torch.equal(maps[-1], maps[2])
    with pytest.raises(IndexError):
        maps[3]
