"""Batches of mixed groups, groups that are too large to hold, and what keeps a GPU fed."""

import operator
import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import cosal_torch as ct
from cosal_torch.bench.scenes import scenes
from cosal_torch.jobs import plan
from cosal_torch.jobs.analyses import FindObject
from cosal_torch.jobs.options import Staffing
from cosal_torch.methods import create_method
from cosal_torch.methods.running import find_in_groups
from support import WEIGHT_FREE, contents, cosal, cosal_on_ranks, gap, hwc, outputs, pixels


@pytest.mark.parametrize("method", WEIGHT_FREE)
def test_a_group_gives_the_same_among_groups_of_other_lengths(device, method):
    groups = [list(scenes(1, length, 48, seed)[0]) for seed, length in enumerate([3, 2, 7, 2, 5])]
    groups[0][1] = groups[0][0]
    model = ct.CoSaliency(method, size=48, exemplars=5).to(device)
    ((_, mixed),) = ct.data.predict(model, [ct.data.collate(list(ct.data.GroupList(groups, size=48)))])
    alone = [model(torch.stack(group)[None]) for group in groups]
    assert gap(mixed.working.maps, torch.cat([one.maps[0] for one in alone])) < 1e-5
    assert gap(mixed.presence, torch.cat([one.presence[0] for one in alone])) < 1e-5


class CallCounter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **(kwargs or {}))
        first = output[0] if isinstance(output, tuple | list) else output
        is_free = func.is_view or any(word in func.name() for word in ("empty", "_unsafe_view"))
        self.calls += torch.is_tensor(first) and first.is_cuda and not is_free
        return output


def operator_calls(method, lengths):
    """On fake tensors, which also have each cached constant copied anew."""
    finder = create_method(method)
    with FakeTensorMode():
        images = torch.empty(sum(lengths), 3, 128, 128, dtype=torch.uint8, device="cuda")
        with CallCounter() as counter:
            find_in_groups(finder, images, lengths, images.device)
    return counter.calls


@pytest.mark.parametrize("lengths", [[*range(2, 17), 17, 40, 64], [17] * 2, [256]], ids=["mixed", "two", "one"])
def test_any_mix_of_groups_takes_few_operator_calls(lengths):
    assert operator_calls("appearance", lengths) <= 1200
    assert operator_calls("paper", lengths) <= 3 * operator_calls("paper", [2] * 128)


@pytest.fixture
def large_group(tmp_path):
    (tmp_path / "big").mkdir()
    for place, image in enumerate(scenes(1, plan.WHOLE_GROUP_SIZE + 14, 32)[0]):
        Image.fromarray(hwc(image)).save(tmp_path / f"big/{place:03}.png")
    return "run", tmp_path / "big", "--set", "size=32", "--set", "exemplars=3", "--device", "cpu"


def assert_same_maps(first, second):
    assert contents(first / "maps").keys() == contents(second / "maps").keys()
    assert all(gap(pixels(path), pixels(second / "maps" / path.name)) < 0.01 for path in (first / "maps").iterdir())


def test_a_large_group_is_streamed_and_resumes_where_it_stopped(large_group, tmp_path, monkeypatch):
    assert cosal(*large_group, "-o", tmp_path / "whole") == 0
    expected = ct.cosaliency(sorted(large_group[1].iterdir()), size=32, exemplars=3, device="cpu")
    found = np.stack([pixels(path) for path in sorted((tmp_path / "whole/maps").iterdir())])
    assert gap(found, expected.working.maps * 255) < 0.3

    streamed = []

    def judge(self, images, lengths, prompts, real=FindObject.judge):
        streamed.extend(images.originals)
        if len(streamed) > room:
            raise KeyboardInterrupt
        return real(self, images, lengths, prompts)

    monkeypatch.setattr(FindObject, "judge", judge)
    room = 200
    assert cosal(*large_group, "-o", tmp_path / "out") == 130
    done, room = len(contents(tmp_path / "out/maps")), 999
    assert 100 < done <= 200
    streamed.clear()
    assert cosal(*large_group, "-o", tmp_path / "out") == 0
    assert len(streamed) == len(expected) - done
    assert_same_maps(tmp_path / "out", tmp_path / "whole")


def test_two_ranks_give_what_one_process_does(large_group, tree, tmp_path):
    (tree / "kitten/empty.jpg").touch()
    job = ["run", tmp_path / "big", tree, *large_group[2:], "--export", "coco,yolo", "-o"]
    finished = cosal_on_ranks(2, *job, tmp_path / "two")
    assert finished.returncode == cosal_on_ranks(1, *job, tmp_path / "one").returncode == 1
    assert "275 written, 1 failed" in finished.stderr
    two, one = outputs(tmp_path / "two"), outputs(tmp_path / "one")
    assert two.keys() == one.keys()
    for name in (name for name in one if two[name] != one[name]):
        # One process batches the small groups together, and a float's last bit can then round a pixel the other way.
        assert name.startswith("maps/in/")
        assert abs(pixels(tmp_path / "two" / name).astype(int) - pixels(tmp_path / "one" / name)).sum() <= 3


def test_ranks_share_a_large_group_and_all_learn_from_the_same_images():
    entries = [plan.Entry("", f"{place}.jpg", "") for place in range(3000)]
    shares = [plan.plan_groups([plan.Folder(".", entries)], {"7.jpg"}, 100, rank, 3)[0] for rank in range(3)]
    assert [len(unit.tasks) for unit in shares] == [10, 10, 10]
    assert sorted(entry for unit in shares for task in unit.tasks for entry in task.entries) == sorted(entries)
    assert shares[0].sample == shares[2].sample
    assert (len(shares[0].sample.entries), shares[0].sample.entries[0].name) == (plan.SAMPLE_SIZE + 1, "7.jpg")


def test_a_rank_has_its_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    assert Staffing.of(torch.device("cuda"), True, None)[:2] == (15, True)


def test_most_reruns_keep_their_sample_when_a_few_files_join_thousands():
    entries = [plan.Entry("", f"IMG_{place}.jpg", "") for place in range(2500)]
    samples = [plan.sample_of(entries[:count]) for count in range(2000, 2500, 5)]
    assert sum(map(operator.eq, samples, samples[1:])) > 0.75 * len(samples)
