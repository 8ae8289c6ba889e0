"""The order of work on a GPU, shown with streams that only note what each must wait for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import cosal_torch as ct
from cosal_torch.runtime import cuda_graphs, streams

GPU = torch.device("cuda", 0)


class Stream:
    def __init__(self, device=None):
        self.awaited = frozenset()

    def queue(self, work):
        self.awaited |= {work}

    def record_event(self):
        return self.awaited

    def wait_event(self, event):
        self.awaited |= event

    def wait_stream(self, other):
        self.wait_event(other.awaited)


@pytest.fixture
def current():
    """Gives the calling thread's current stream. Each thread starts with one of its own."""
    local = threading.local()

    def stack():
        return vars(local).setdefault("streams", [Stream()])

    @contextmanager
    def using(stream):
        stack().append(stream)
        yield
        stack().pop()

    stand_ins = {"Stream": Stream, "stream": using, "current_stream": lambda *_: stack()[-1], "device": nullcontext}
    streams._streams_of.cache_clear()
    with mock.patch.multiple(torch.cuda, current_device=int, **stand_ins):
        yield lambda: stack()[-1]
    streams._streams_of.cache_clear()


def test_reading_an_outcome_waits_for_that_one_alone(current):
    def compute(number):
        current().queue(number)
        started.append(number)
        return number

    started = []
    outcomes = streams.overlapped([1, 2, 3], int, compute, GPU)
    assert [(one, started[-1], max(current().awaited)) for one in outcomes] == [(1, 2, 1), (2, 3, 2), (3, 3, 3)]


def test_every_pass_over_a_loader_uses_the_same_streams(current):
    first, second = (
        next(streams.overlapped([0], lambda _: current(), lambda one: (one, current()), GPU)) for _ in "ab"
    )
    assert first == second


def test_the_tensors_of_batches_and_results_are_found_for_handing_over(working):
    batch = ct.data.GroupList([working[:2]])[0]
    ((_, result),) = ct.data.predict(ct.CoSaliency("appearance"), [batch])
    found = set(map(id, tree_leaves((batch, result))))
    assert {id(batch.images), id(result.working.maps), id(result.presence)} <= found


@pytest.fixture
def captured(current, monkeypatch):
    """The length of each input that a graph is captured for. Its replay doubles that input."""

    def capture(function, example):
        def replay():
            time.sleep(0.001)  # lets another thread in
            current().queue(float(argument[0]))
            replays.append(current())
            output.copy_(2 * argument)

        lengths.append(len(example))
        argument, output = example.clone(), example.clone()
        return cuda_graphs._Capture(SimpleNamespace(replay=replay), argument, [output], [])

    lengths, replays = [], []
    monkeypatch.setattr(cuda_graphs, "_capture", capture)
    yield lengths
    assert len(set(replays)) == 1


def test_threads_and_streams_take_turns_at_a_graphs_buffers(current, captured):
    def double(number):
        current().queue(f"input {number}")
        (output,) = cache.run(None, torch.full((1,), number), layer)
        assert number in current().awaited
        assert f"input {number}" in streams.side_streams(GPU).replaying.awaited
        return int(output)

    cache, layer = cuda_graphs.GraphCache(), torch.nn.Identity()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(double, range(40))) == list(range(0, 80, 2))
    assert captured == [1]


def test_a_graph_is_captured_again_once_its_weights_have_moved(captured):
    cache, layer = cuda_graphs.GraphCache(), torch.nn.Linear(2, 2)
    for change in layer.float, layer.eval, layer.double:
        change()
        for length in 1, 2, 1:
            cache.run(layer, torch.zeros(length), layer)
    assert captured == [1, 2, 1, 2]
