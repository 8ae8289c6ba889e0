"""The default method, with its real backbone."""

import copy
import pickle

import pytest
import timm
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.data import DataLoader

import cosal_torch as ct
from benchmarks.quality.hard import score_case
from benchmarks.quality.labelled import load_named_groups
from cosal_torch.functional import resize_images
from cosal_torch.io.object_files import write_object
from cosal_torch.methods import create_method
from cosal_torch.methods.running import find_in_groups
from cosal_torch.models.backbones import MobileNet
from cosal_torch.models.cosegmenter import weights_file
from cosal_torch.registry import BACKBONES, REVISIONS
from cosal_torch.runtime.precision import network_dtype
from support import EXAMPLES, cosal_as_typed, gap, iou, known_miss, pixels

ROUNDING = 1e-4 if network_dtype(torch.device("cpu")) == torch.float32 else 3e-3


@pytest.fixture(scope="module")
def model():
    return ct.CoSaliency(size=128)


@pytest.fixture
def pairs(working):
    return working[[0, 1, 3, 4]].unflatten(0, (2, 2))


def test_finds_the_same_kind_of_object_in_another_colour_and_no_stranger(photos, truths, device):
    result = ct.cosaliency([photos[0], photos[1], photos[2][..., ::-1], photos[3]], device=device)
    assert result.working.method == "lite"
    assert min(iou(result.masks()[place], truths[place]) for place in (0, 2)) > 0.85
    assert result.presence[3] < 0.5 < result.presence[:3].min()
    assert not result.masks()[3].any()


def test_leaves_out_a_thing_that_only_one_photo_has(photos, truths):
    assert iou(ct.cosaliency(photos[:3]).masks()[1], truths[1]) > 0.85


@pytest.fixture(scope="module")
def gains(labelled_data):
    """In each other image's IoU, when the worst of its group is given its true mask."""
    before, after = [], []
    for group in load_named_groups(labelled_data, "coco", ["bus", "cow", "toilet"]).values():
        images, masks = zip(*group[:8])
        plain = list(map(iou, ct.cosaliency(images, device="cpu").masks(), masks))
        worst = plain.index(min(plain))
        corrected = ct.cosaliency(images, device="cpu", prompts={worst: ct.Prompt(mask=masks[worst])}).masks()
        before += plain[:worst] + plain[worst + 1 :]
        after += [iou(*pair) for place, pair in enumerate(zip(corrected, masks)) if place != worst]
    return torch.tensor(after) - torch.tensor(before)


@known_miss("a poor example can still spoil masks, as the card says")
def test_a_correction_harms_at_most_one_other_mask(gains):
    assert (gains < -0.2).sum() <= 1


@known_miss("a poor example can still spoil a mask, as the card says")
def test_a_correction_harms_no_other_mask(gains):
    assert gains.min() > -0.2


def test_a_part_that_stands_still_between_photos_is_kept(labelled_data):
    images, masks = zip(*load_named_groups(labelled_data, "awkward", ["strap"])["strap"])
    assert min(map(iou, ct.cosaliency(images, device="cpu").masks(), masks)) > 0.95


@pytest.fixture(scope="module")
def in_strips(labelled_data):
    """The objects that are matched, found and there, in three panoramas."""
    _, *strips = score_case(labelled_data / "hard/panorama", "lite")["matched/found/true"].split()
    return torch.tensor([[*map(int, strip.split("/"))] for strip in strips]).sum(0).tolist()


def test_objects_are_found_in_long_strips(in_strips):
    matched, _, true = in_strips
    assert matched >= true - 1


@pytest.mark.xfail(reason="presence is lenient in tiles, as the card says")
def test_long_strips_give_every_object_and_no_other(in_strips):
    assert in_strips == [9, 9, 9]


def test_every_interface_gives_the_same_masks_at_its_defaults(tmp_path):
    paths = sorted(EXAMPLES.glob("images/kitten/*"))
    assert cosal_as_typed("run", paths[0].parent, "-o", tmp_path, "--save=masks", "--device=cpu") == 0
    ct.fit(paths, device="cpu").save(tmp_path / "kitten.safetensors")
    loader = DataLoader(ct.data.GroupFolder(paths[0].parent), collate_fn=ct.data.collate)
    ((_, loaded),) = ct.data.predict(ct.CoSaliency(), loader)
    written = [torch.from_numpy(pixels(tmp_path / f"masks/{path.stem}.png") > 0) for path in paths]
    found = ct.CommonObject.load(tmp_path / "kitten.safetensors", "cpu").find(paths)
    expected = list(ct.cosaliency(paths, device="cpu").masks())
    for masks in written, loaded.masks(), found.masks():
        assert min(map(iou, masks, expected)) > 0.995


def test_a_group_gives_the_same_in_any_order_and_among_others(model, working):
    def find(images, lengths):
        with torch.no_grad():
            return find_in_groups(model.method, images, lengths, torch.device("cpu")).maps

    together = find(working, [3, 2])
    assert gap(together[:3], find(working[:3].flip(0), [3]).flip(0)) < ROUNDING
    assert gap(together[3:], find(working[3:], [2])) < ROUNDING


def test_survives_copying_casting_and_modes(model, pairs):
    expected = model(pairs).maps
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model).train():
        assert torch.equal(other(pairs).maps, expected)
    assert gap(copy.deepcopy(model).half()(pairs).maps, expected) < 3e-3  # the backbone's weights were rounded
    assert not model(torch.zeros_like(pairs)).maps.any()


def test_is_built_and_run_under_another_default_dtype(model, pairs):
    expected = model(pairs).maps
    torch.set_default_dtype(torch.float64)
    try:
        assert gap(ct.CoSaliency(size=128)(pairs).maps, expected) < ROUNDING
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("few_iterations")
def test_compiles_without_graph_breaks(model, pairs):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert gap(compiled(pairs[:1]).maps, model(pairs[:1]).maps) < ROUNDING


@pytest.mark.usefixtures("few_iterations")
def test_can_be_exported(model, pairs):
    assert gap(torch.export.export(model, (pairs[:1],)).module()(pairs[1:]).maps, model(pairs[1:]).maps) < ROUNDING


@pytest.mark.usefixtures("few_iterations")
def test_runs_on_fake_cuda_tensors(model):
    on_gpu = copy.deepcopy(model)
    with FakeTensorMode(allow_non_fake_inputs=True):
        masks = on_gpu(torch.empty(1, 3, 3, 90, 70, dtype=torch.uint8, device="cuda")).masks()
    assert (masks.shape, masks.is_cuda) == ((1, 3, 90, 70), True)


@pytest.mark.parametrize("size", [32, 80])
def test_takes_any_working_size(photos, size):
    maps = ct.cosaliency(photos[:2], size=size, prompts={0: ct.Prompt(points=[(50, 50)])}).working.maps
    assert maps.shape == (2, size, size)
    assert maps.isfinite().all()


def test_the_backbone_gives_timms_features_and_loads_from_a_folder(working, tmp_path):
    original = timm.create_model(f"hf-hub:{BACKBONES['lite']}@{REVISIONS[BACKBONES['lite']]}", pretrained=True).eval()
    timm.models.save_for_hf(original, tmp_path, safe_serialization=True)
    backbone, images = MobileNet(str(tmp_path), 64), resize_images(working[:2], 64) / 255
    with torch.no_grad():
        expected = original.forward_features(backbone.standardised(images, 64))
    assert torch.cosine_similarity(backbone(images).levels[-1].float().flatten(1), expected.flatten(1)).min() > 0.995


def test_an_object_of_other_weights_is_refused(working, tmp_path):
    write_object(tmp_path / "cup", ct.fit(working[:2], size=64).stored()._replace(embedding="other"))
    with pytest.raises(ValueError, match=r"other weights of lite.*fit it again"):
        ct.CommonObject.load(tmp_path / "cup")


def test_errors_name_the_ways_out(tmp_path):
    with pytest.raises(OSError, match=r"--set backbone=FOLDER.*--method appearance"):
        create_method("lite", backbone=tmp_path)
    with pytest.raises(TypeError, match="semantic takes an extractor"):
        create_method("lite", backbone=torch.nn.Identity())


def test_its_own_weights_are_small():
    assert weights_file("lite").stat().st_size < 3e6
