"""`CoSaliency` as a module."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torchvision.ops import masks_to_boxes

import cosal_torch as ct
from cosal_torch.runtime.precision import exact_products
from cosal_torch.runtime.threads import torch_threads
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
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model).half().train():
        assert torch.equal(other(pairs).maps, expected)
    with torch.autocast(device):
        assert torch.equal(model(pairs).maps, expected)


def test_cores_that_take_a_chunk_each_give_what_one_does(working):
    model, groups = ct.CoSaliency("appearance", size=32, exemplars=2), working[torch.arange(40) % 5]
    for batch in groups[None], groups[:12].unflatten(0, (4, 3)):
        with torch_threads(1):
            expected = model(batch).maps
        with torch_threads(3), torch.inference_mode():
            assert gap(model(batch).maps, expected) < 1e-5
            assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == 3


def test_compiled_products_are_exact_once_tf32_is_switched_on():
    graphs, factors = [], torch.rand(4, 4)
    compiled = torch.compile(
        exact_products(lambda x: x @ x), fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph
    )
    compiled(factors)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        compiled(factors)
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
    assert ["cosal_exact" in code for code in graphs] == [False, True]


@each_method
@pytest.mark.usefixtures("few_iterations")
def test_compiles_without_graph_breaks(pairs, device, method):
    options = {"iterations": 2, "patch_sizes": (3,)} if method == "paper" else {}
    model, pairs = ct.CoSaliency(method, **options).to(device), pairs.to(device)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert gap(compiled(pairs / 255).maps, model(pairs).maps) < 1e-5


@pytest.mark.usefixtures("few_iterations")
def test_the_bare_module_can_be_exported_saved_and_loaded(pairs):
    model, file = ct.CoSaliency("appearance", size=64), io.BytesIO()
    torch.export.save(torch.export.export(model, (pairs[:1],)), file)
    file.seek(0)
    found, expected = torch.export.load(file).module()(pairs[1:]), model(pairs[1:])
    assert gap(found.maps, expected.maps) < 1e-5
    assert torch.equal(found.masks(), expected.masks())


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


@needs_gpu
def test_a_cuda_graph_may_be_shared_by_threads_and_by_predict(pairs):
    plain, replayed = ct.CoSaliency("appearance").cuda(), ct.CoSaliency("appearance", cuda_graph=True).cuda()
    batches = [pairs[:1], pairs[1:]] * 8

    def through_predict(batch):
        return next(ct.data.predict(replayed, [batch]))[1].working.maps

    with ThreadPoolExecutor(4) as pool:
        predicted, called = pool.map(through_predict, batches), pool.map(replayed, batches)
        for batch, first, second in zip(batches, predicted, called):
            expected = plain(batch).working.maps[0]
            assert max(gap(first, expected), gap(second.working.maps[0], expected)) < 1e-5
