"""Batches of mixed groups, groups that are too large to hold, and what keeps a GPU fed."""

import json
import operator
import os
import shutil
from functools import cache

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
from support import WEIGHT_FREE, contents, cosal, gap, hwc, launch_ranks, outputs, pixels

WHOLE_GROUP_SIZE = 16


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


@cache
def operator_calls(method, *lengths):
    """On fake tensors, which also have each cached constant copied anew."""
    finder = create_method(method)
    with FakeTensorMode():
        images = torch.empty(sum(lengths), 3, 128, 128, dtype=torch.uint8, device="cuda")
        with CallCounter() as counter:
            find_in_groups(finder, images, lengths, images.device)
    return counter.calls


@pytest.mark.parametrize("lengths", [[*range(2, 17), 17, 40, 64], [17] * 2, [256]], ids=["mixed", "two", "one"])
def test_any_mix_of_groups_takes_few_operator_calls(lengths):
    assert operator_calls("appearance", *lengths) <= 1200
    assert operator_calls("paper", *lengths) <= 3 * operator_calls("paper", *[2] * 128)


@pytest.fixture
def large_group(tmp_path, monkeypatch):
    """Of several batches, and too large to be held whole."""
    monkeypatch.setattr(plan, "WHOLE_GROUP_SIZE", WHOLE_GROUP_SIZE)
    (tmp_path / "big").mkdir()
    for place, image in enumerate(scenes(1, 100, 32)[0]):
        Image.fromarray(hwc(image)).save(tmp_path / f"big/{place:03}.png")
    return "run", tmp_path / "big", "--method=appearance", "--set", "size=32", "--set", "exemplars=3", "--device", "cpu"


def assert_same_maps(first, second):
    assert contents(first / "maps").keys() == contents(second / "maps").keys()
    assert all(gap(pixels(path), pixels(second / "maps" / path.name)) < 0.01 for path in (first / "maps").iterdir())


def test_a_large_group_is_streamed_and_resumes_where_it_stopped(large_group, tmp_path, monkeypatch):
    assert cosal(*large_group, "-o", tmp_path / "whole") == 0
    expected = ct.cosaliency(sorted(large_group[1].iterdir()), "appearance", size=32, exemplars=3, device="cpu")
    found = np.stack([pixels(path) for path in sorted((tmp_path / "whole/maps").iterdir())])
    assert gap(found, expected.working.maps * 255) < 0.3

    streamed = []

    def judge(self, images, lengths, prompts, real=FindObject.judge):
        streamed.extend(images.originals)
        if len(streamed) > room:
            raise KeyboardInterrupt
        return real(self, images, lengths, prompts)

    monkeypatch.setattr(FindObject, "judge", judge)
    room = 70
    assert cosal(*large_group, "-o", tmp_path / "out") == 130
    done, room = len(contents(tmp_path / "out/maps")), 999
    assert 0 < done <= 70
    streamed.clear()
    assert cosal(*large_group, "-o", tmp_path / "out") == 0
    assert len(streamed) == len(expected) - done
    assert_same_maps(tmp_path / "out", tmp_path / "whole")


JOBS_IN_TURN = """
import json, os, sys, torch.distributed
from cosal_torch.cli import main
from cosal_torch.jobs import plan
plan.WHOLE_GROUP_SIZE = int(sys.argv[3])
for command in json.loads(sys.argv[1]):
    if command[0] == "saliency" and "RANK" in os.environ:  # as in a program that has a process group of its own
        torch.distributed.init_process_group("gloo")
    print(f"{command[0]} gave {main([*command, '-o', os.path.join(sys.argv[2], command[0])])}.", flush=True)
if torch.distributed.is_initialized():
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


def test_two_ranks_give_what_one_process_does_in_one_job_after_another(large_group, small_tree, tmp_path):
    ct.jobs.fit(small_tree / "cup", thing := tmp_path / "cup.safetensors", method="appearance", size=32, device="cpu")
    for copy in range(7):  # more than one batch on the CPU
        shutil.copytree(small_tree, tmp_path / f"copies/{copy}")
    (small_tree / "kitten/empty.jpg").touch()
    (tmp_path / "jobs.py").write_text(JOBS_IN_TURN)
    commands = [
        ["run", tmp_path / "big", small_tree, *large_group[2:], "--export", "coco,yolo"],
        ["find", thing, tmp_path / "copies", "--device", "cpu", "--export", "coco"],
        ["saliency", small_tree / "cup", "--device", "cpu"],
    ]
    for count, out in (2, "two"), (1, "one"):
        arguments = json.dumps(commands, default=str), tmp_path / out, str(WHOLE_GROUP_SIZE)
        finished = launch_ranks(count, tmp_path / "jobs.py", *arguments)
        assert finished.returncode == 0, finished.stderr
        assert [finished.stdout.count(text) for text in ("run gave 1.", "find gave 0.")] == [1, count]
        assert [
            finished.stderr.count(f": {text}") for text in ("105 written, 1 failed", "35 written", "3 written")
        ] == [1] * 3

    assert contents(tmp_path / "two/find") == contents(tmp_path / "one/find")
    two, one = outputs(tmp_path / "two/run"), outputs(tmp_path / "one/run")
    assert two.keys() == one.keys()
    for name in (name for name in one if two[name] != one[name]):
        # One process batches the small groups together, and a float's last bit can then round a pixel the other way.
        assert name.startswith("maps/in/")
        assert abs(pixels(tmp_path / "two/run" / name).astype(int) - pixels(tmp_path / "one/run" / name)).sum() <= 3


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
