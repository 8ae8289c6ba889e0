"""`CoSaliency` as a module, and its CUDA path."""

import copy
import pickle

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torchvision.ops import masks_to_boxes

import cosal_torch as ct
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from support import WEIGHT_FREE, gap

each_method = pytest.mark.parametrize("method", WEIGHT_FREE)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture
def pairs(working):
    return ct.functional.resize_images(working[[0, 1, 3, 4]], 150).unflatten(0, (2, 2))


@each_method
def test_equals_the_function(pairs, device, method):
    batch, group = ct.CoSaliency(method).to(device)(pairs), ct.cosaliency(pairs[1], method, device)
    assert batch.maps.device.type == device
    assert gap(batch.maps[1], torch.stack(list(group.maps))) < 1e-5
    assert gap(batch.masks()[1], torch.stack(list(group.masks()))) < 1e-4
    assert torch.equal(batch.boxes()[1], masks_to_boxes(batch.masks()[1]))
    assert torch.equal(group.boxes(), masks_to_boxes(torch.stack(list(group.masks()))))


@each_method
def test_survives_copying_casting_and_modes(pairs, device, method):
    model, pairs = ct.CoSaliency(method).to(device), pairs.to(device)
    with torch.inference_mode():
        expected = model(pairs).maps
    restored = ct.CoSaliency(method).to(device)
    restored.load_state_dict(model.state_dict())
    for other in restored, pickle.loads(pickle.dumps(model)), copy.deepcopy(model).half().train():
        assert torch.equal(other(pairs).maps, expected)
    with torch.autocast(device):
        assert torch.equal(model(pairs).maps, expected)


@each_method
def test_compiles_without_graph_breaks(pairs, device, method):
    model, pairs = ct.CoSaliency(method).to(device), pairs.to(device)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert gap(compiled(pairs / 255).maps, model(pairs).maps) < 1e-5


@each_method
@pytest.mark.parametrize("count", [2, 3, 20])
def test_runs_on_fake_cuda_tensors(method, count):
    """Fake tensors refuse to mix devices, to give up a value, or to take a shape that depends on one."""
    with FakeTensorMode():
        groups = torch.empty(2, count, 3, 200, 150, dtype=torch.uint8, device="cuda")
        result = ct.CoSaliency(method)(groups)
        outputs = result.maps, result.presence, result.boxes()
    assert [output.shape[2:] for output in outputs] == [(200, 150), (), (4,)]
    assert all(output.is_cuda for output in outputs)


@pytest.mark.parametrize("method", SINGLE_IMAGE_METHODS)
def test_single_image_maps_run_on_fake_cuda_tensors(method):
    with FakeTensorMode():
        maps = ct.saliency(torch.empty(2, 3, 90, 70, device="cuda"), method)
    assert (maps.shape, maps.is_cuda) == ((2, 90, 70), True)


@needs_gpu
@each_method
def test_cuda_agrees_with_the_cpu_and_never_synchronises(pairs, method):
    model, on_gpu = ct.CoSaliency(method).cuda(), pairs.cuda()
    model(on_gpu).masks()
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = model(on_gpu)
        masks = result.masks()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = ct.CoSaliency(method)(pairs)
    assert gap(result.maps, expected.maps) < 0.02
    assert gap(masks, expected.masks()) < 0.02


@needs_gpu
@each_method
def test_cuda_graph_replay_equals_the_plain_pass(pairs, method):
    plain, replayed = ct.CoSaliency(method).cuda(), ct.CoSaliency(method, cuda_graph=True).cuda()
    batches = [pairs[:1], pairs[1:], pairs, pairs[:1]]
    for batch, result in zip(batches, [replayed(batch) for batch in batches]):
        assert gap(result.maps, plain(batch).maps) < 1e-5
    assert gap(pickle.loads(pickle.dumps(replayed))(pairs).maps, plain(pairs).maps) < 1e-5
