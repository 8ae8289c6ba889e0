"""What the CUDA path needs, as far as it can be shown without a GPU."""

import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cosal_torch as ct
from cosal_torch import ops
from cosal_torch.bench.serial import AsOnAGpu
from cosal_torch.finishing.layers import LAYERS, Shapes, Sketches, Stencils, draw_layers
from cosal_torch.group import Group
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from cosal_torch.jobs import commands
from cosal_torch.jobs.analyses import Crop, Saliency
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.runtime import precision
from cosal_torch.runtime.trees import rows_of
from support import WEIGHT_FREE, cosal, gap, pixels

each_method = pytest.mark.parametrize("method", WEIGHT_FREE)
KERNEL_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@contextmanager
def through_kernels():
    """Send the operators to their kernels, and yield the name and the shapes of each launch.

    The interpreter takes seconds for a launch, so without a GPU it gets only the first item of each batch, and is
    spared the launches that repeat an earlier one's shapes. The plain version does the rest.
    """
    kernels, launches = pytest.importorskip("cosal_kernels"), set()
    one_at_a_time = threading.Lock()  # the interpreter has global state

    def launcher(name):
        def launch(*arguments):
            key, device = (name, *(getattr(one, "shape", one) for one in arguments)), arguments[0].device.type
            if device != KERNEL_DEVICE or (device == "cpu" and key in launches):
                return ops.PLAIN_VERSIONS[name](*arguments)
            launches.add(key)
            if device == "cuda":
                return getattr(kernels, name)(*arguments)
            outputs = ops.PLAIN_VERSIONS[name](*arguments)
            with one_at_a_time:
                firsts = getattr(kernels, name)(*rows_of(arguments, slice(1)))
            for output, first in zip(tree_leaves(outputs), tree_leaves(firsts), strict=True):
                output[:1] = first
            return outputs

        return launch

    with mock.patch.multiple(ops, **{name: launcher(name) for name in ops.PLAIN_VERSIONS}):
        yield launches


@pytest.mark.usefixtures("few_iterations")
def test_a_folder_job_runs_every_kernel_and_gives_the_plain_cutouts(small_tree, tmp_path, monkeypatch):
    options = {"appearance": [], "paper": ["--set=words=16", "--set=patch_words=16", "--set=regions=1,10,30"]}

    def cutouts_of_jobs(out, device):
        for method in WEIGHT_FREE:
            job = "run", small_tree / "kitten", "--method", method, "--set=size=32", *options[method]
            assert cosal(*job, "--save=cutouts", "--device", device, "-o", out / method) == 0
        return [pixels(path) for path in sorted(out.rglob("*.png"))]

    expected = cutouts_of_jobs(tmp_path / "plain", "cpu")
    monkeypatch.setattr(commands, "FolderJob", AsOnAGpu)
    with through_kernels() as launches:
        found = cutouts_of_jobs(tmp_path / "kernels", KERNEL_DEVICE)
    assert {name for name, *_ in launches} == set(ops.PLAIN_VERSIONS)
    assert len(found) == len(expected) == 4
    for cutout, plain in zip(found, expected):
        assert 0.05 < (plain[..., 3] > 127).mean() < 0.5
        assert gap(cutout[..., 3] > 127, plain[..., 3] > 127) < 1e-4
        assert gap(cutout, plain) < 0.05


def test_a_kernel_that_fails_is_reported_once_and_the_plain_versions_finish_the_job(small_tree, tmp_path, monkeypatch):
    def fail_to_build(*arguments):
        raise subprocess.CalledProcessError(1, "gcc")

    expected = ct.jobs.run(small_tree, tmp_path / "plain", method="appearance", save="cutouts", device="cpu")
    for name in ops.PLAIN_VERSIONS:
        monkeypatch.setattr(pytest.importorskip("cosal_kernels"), name, fail_to_build)
        monkeypatch.setattr(ops, name, partial(ops.run_kernel_or_plain, name))  # as the operator does on CUDA
    monkeypatch.setattr(ops, "_suits_kernels", lambda device: True)
    monkeypatch.setattr(ops, "_failed_kernels", [])
    with pytest.warns(RuntimeWarning, match="assign_superpixels failed.*plain torch is used.*gcc") as told:
        found = ct.jobs.run(small_tree, tmp_path / "out", method="appearance", save="cutouts", device="cpu")
    assert len(told) == 1
    assert (found.ok, found.rows) == (True, expected.rows)


class Tf32Products(TorchDispatchMode):
    """Rounds the factors of a matrix product to ten bits whenever the settings would let a GPU do so."""

    PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.name() in self.PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = [*args[:-2], *(self.rounded(one) if one.dtype == torch.float32 else one for one in args[-2:])]
        return func(*args, **(kwargs or {}))

    @staticmethod
    def rounded(values):
        return (values.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


def tf32_settings():
    backends = torch.backends
    return [one.fp32_precision for one in (backends, backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv)]


TF32_SWITCHES = {
    "matmul precision": lambda: torch.set_float32_matmul_precision("high"),
    "allow_tf32": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "fp32_precision": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
}


@pytest.fixture(params=TF32_SWITCHES)
def turn_on_tf32(request):
    before = tf32_settings()
    yield TF32_SWITCHES[request.param]
    torch.backends.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"
    assert tf32_settings() == before


def test_results_do_not_depend_on_tf32_which_is_left_as_it_was(working, device, turn_on_tf32):
    images, factors = torch.cat([working[:2], torch.full_like(working[:1], 99)]).to(device), torch.rand(64, 64)

    def results():
        found = [ct.cosaliency(images, method, device, size=64) for method in WEIGHT_FREE]
        found += [
            ct.CoSaliency("appearance", size=64)(images[None]),
            ct.fit(images, "appearance", device=device, size=64).find(images),
        ]
        tensors = [ct.saliency(images, method) for method in SINGLE_IMAGE_METHODS]
        return tensors + [part for one in found for part in (*one.maps, *one.masks(), one.presence, one.confidence)]

    expected, exact = results(), factors @ factors
    turn_on_tf32()
    settings = tf32_settings()
    with Tf32Products():
        assert all(map(torch.equal, results(), expected))
        assert gap(factors @ factors, exact) > 1e-3
    assert tf32_settings() == settings


def readable_flags():
    backends, readable = torch.backends, set()
    getters = (
        torch.get_float32_matmul_precision,
        lambda: backends.cuda.matmul.allow_tf32,
        lambda: backends.cudnn.allow_tf32,
    )
    for place, getter in enumerate(getters):
        with suppress(RuntimeError):
            getter()
            readable.add(place)
    return readable


def test_the_tf32_flags_can_be_read_at_every_step_of_a_call(working, turn_on_tf32):
    """Another thread may run between any two lines."""

    def read_flags(frame, event, argument):
        if frame.f_code.co_filename == precision.__file__:
            seen.append(readable_flags())
            return read_flags
        return None

    turn_on_tf32()
    before, seen, tracer = readable_flags(), [], sys.gettrace()
    sys.settrace(read_flags)
    try:
        ct.saliency(working[:1], "itti")
    finally:
        sys.settrace(tracer)
    assert len(seen) > 50
    assert all(before <= readable for readable in seen)


def test_attention_on_a_gpu_avoids_cudnn_and_leaves_its_switch_as_it_was():
    with precision.attention_for_any_shape(torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_convolutions_follow_the_general_setting_afterwards_as_they_did_before(working):
    def precisions():
        with torch.backends.flags(fp32_precision="ieee"):
            following = torch.backends.cudnn.conv.fp32_precision, torch.backends.mkldnn.conv.fp32_precision
        return torch.backends.cudnn.conv.fp32_precision, *following

    before = precisions()
    ct.saliency(working[:1], "itti")
    assert precisions() == before
    assert (before[0], before[2]) == ("tf32", "ieee")


@each_method
@pytest.mark.usefixtures("few_iterations")
def test_the_module_runs_on_fake_cuda_tensors(method):
    """Fake tensors refuse to mix devices, to give up a value, or to take a shape that depends on one.

    `test_scale.py` runs groups of other lengths on them.
    """
    with FakeTensorMode():
        groups = torch.empty(2, 2, 3, 200, 150, dtype=torch.uint8, device="cuda")
        result = ct.CoSaliency(method)(groups)
        outputs = result.maps, result.presence, result.confidence, result.boxes()
    assert [output.shape[2:] for output in outputs] == [(200, 150), (), (), (4,)]
    assert all(output.is_cuda for output in outputs)


@pytest.mark.parametrize("method", SINGLE_IMAGE_METHODS)
def test_single_image_maps_run_on_fake_cuda_tensors(method):
    with FakeTensorMode():
        maps = ct.saliency(torch.empty(2, 3, 90, 70, device="cuda"), method)
    assert (maps.shape, maps.is_cuda) == ((2, 90, 70), True)


@pytest.mark.parametrize("analysis", [Saliency("prior"), Crop("prior", 16 / 9, 0.5)], ids=["saliency", "crop"])
def test_single_image_jobs_run_on_fake_cuda_tensors(analysis):
    with FakeTensorMode():
        images = torch.empty(2, 3, 128, 128, dtype=torch.uint8, device="cuda")
        found = analysis.judge(Group(images, [Original((90, 70)), Original((30, 40))]), None, {})
    assert all(leaf.is_cuda and len(leaf) == 2 for leaf in tree_leaves(found) if torch.is_tensor(leaf))


def test_every_layer_is_drawn_on_fake_cuda_tensors():
    with FakeTensorMode():
        images, photos = (
            torch.empty(2, *shape, dtype=torch.uint8, device="cuda") for shape in [(3, 32, 32), (4, 90, 70)]
        )
        maps = images[:, 0] / 255
        sketches = Sketches(images, maps, maps[:, 0, 0], Shapes(maps > 0.5, images), follows_edges=True)
        layers = draw_layers(LAYERS, Stencils.of(sketches, LAYERS, [None, None]), (90, 70), Pixels(photos))
    assert {(layer.is_cuda, len(layer), *layer.shape[-2:]) for layer in layers.values()} == {(True, 2, 90, 70)}


def test_a_fitted_object_is_found_on_fake_cuda_tensors(working):
    cup = ct.fit(working[:2], "appearance", device="cpu")
    with FakeTensorMode(allow_non_fake_inputs=True):
        result = cup(torch.empty(3, 3, 90, 70, dtype=torch.uint8, device="cuda"))
        outputs = result.maps, result.masks(), result.confidence
    assert [(output.shape, output.is_cuda) for output in outputs] == [((3, 90, 70), True)] * 2 + [((3,), True)]


@each_method
def test_full_size_masks_are_finished_on_the_device(photos, method):
    result = ct.cosaliency(photos[:2], method, "cpu")
    with FakeTensorMode(allow_non_fake_inputs=True):
        on_gpu = ct.Result(result.working, torch.empty(2, device="cuda"), result.originals)
        outputs = on_gpu.maps[1], on_gpu.masks()[1], on_gpu.overlays()[1][0], on_gpu.cutouts()[1][0]
        assert on_gpu.boxes().is_cuda
    assert [(output.shape, output.is_cuda) for output in outputs] == [(photos[1].shape[:2], True)] * 4


def test_paper_refuses_a_cuda_graph_that_it_cannot_capture(monkeypatch):
    with pytest.raises(ValueError, match="cannot capture kmeans='full'"):
        ct.CoSaliency("paper", cuda_graph=True, kmeans="full")
    monkeypatch.setattr(ops, "uses_kernels", lambda device: False)
    with FakeTensorMode(), pytest.raises(ValueError, match=r"need Triton.*leave cuda_graph off"):
        ct.CoSaliency("paper", cuda_graph=True)(torch.empty(1, 2, 3, 8, 8, dtype=torch.uint8, device="cuda"))


def test_a_device_that_is_not_supported_is_refused_however_it_is_reached(working):
    model, cup, batch = (
        ct.CoSaliency("appearance"),
        ct.fit(working[:2], "appearance", device="cpu"),
        ct.data.GroupList([working[:2]])[0],
    )
    with FakeTensorMode():
        on_mps = torch.empty(2, 3, 8, 8, dtype=torch.uint8, device="mps")
        groups_on_mps = torch.empty(1, 2, 3, 8, 8, dtype=torch.uint8, device="mps")
    calls = [lambda: ct.cosaliency(working, "appearance", device="mps"), lambda: ct.saliency(on_mps)]
    calls += [
        lambda: ct.CoSaliency("appearance")(groups_on_mps),
        lambda: model(working[None]),
        lambda: cup.find(working),
    ]
    calls += [lambda: cup(working), lambda: next(ct.data.predict(model, [batch]))]
    for module in model, cup:
        module.method._placement = on_mps  # what `.to("mps")` does, on a machine that has one
    for call in calls:
        with pytest.raises(ValueError, match="cpu, cuda; got 'mps'"):
            call()
