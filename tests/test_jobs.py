"""`ct.jobs`, and the engine under it: workers, shared memory, and the path that a GPU takes."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageFile

import cosal_torch as ct
from cosal_torch.bench.serial import AsOnAGpu
from cosal_torch.io.originals import Original
from cosal_torch.jobs import commands, drawing, workers, writing
from cosal_torch.jobs.options import Staffing
from cosal_torch.registry import PICTURES
from cosal_torch.runtime.shared_memory import SharedMemory, blank
from cosal_torch.runtime.threads import torch_threads
from support import contents, cosal, gap, index_rows, outputs, pixels
from test_files import prophoto_profile

EVERYTHING = {"save": list(PICTURES), "export": ["coco", "yolo"], "report": True}


@pytest.fixture(autouse=True)
def _with_several_threads():
    with torch_threads(2):
        yield


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Call it, and later jobs draw in trays on their device, even if that is the CPU."""
    return lambda: monkeypatch.setattr(commands, "FolderJob", AsOnAGpu)


@pytest.mark.parametrize(
    ("command", "flags", "keywords"),
    [
        (
            "run",
            ["--save=cutouts", "--trim", "--set=size=64"],
            {"method": "appearance", "save": ["cutouts"], "trim": True, "size": 64},
        ),
        ("find", ["--export=coco,yolo", "--val=0.4"], {"export": ["coco", "yolo"], "val": 0.4}),
        ("discover", ["--count=1", "--set=size=112"], {"count": 1, "size": 112}),
        ("saliency", ["--method=csi", "--report"], {"method": "csi", "report": True}),
        ("crop", ["--aspect=16:9", "--scale=0.5"], {"aspect": 16 / 9, "scale": 0.5}),
    ],
)
def test_a_function_writes_what_its_command_does_and_prints_nothing(
    small_tree, tmp_path, capfd, command, flags, keywords
):
    first = (
        ct.jobs.fit(small_tree / "cup", tmp_path / "cup.safetensors", method="appearance").objects
        if command == "find"
        else []
    )
    progress = []
    summary = getattr(ct.jobs, command)(*first, small_tree, tmp_path / "python", progress=progress.append, **keywords)
    assert capfd.readouterr() == ("", "")
    assert progress == [(done, 5) for done in range(1, 6)]
    assert (summary.ok, summary.counts) == (True, {"written": 5})
    assert cosal(command, *first, small_tree, "-o", tmp_path / "shell", *flags) == 0
    assert contents(tmp_path / "python") == contents(tmp_path / "shell")
    assert summary.rows == list(index_rows(tmp_path / "shell").values())


def test_a_summary_names_what_failed(small_tree, tmp_path):
    (small_tree / "kitten/lawn.jpg").write_bytes(b"")
    summary = ct.jobs.run(str(small_tree), str(tmp_path / "out"), method="appearance")
    assert (summary.ok, str(summary)) == (False, "3 written, 1 skipped, 1 failed")
    assert summary.problems["kitten/lawn.jpg"].cause == "the file is empty"


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"save": ["mask"]}, "one of maps"),
        ({"save": []}, "nothing to write"),
        ({"val": 0.2}, "needs an export"),
        ({"export": "yolo", "val": 20}, "val must be a number from 0 to 0.9"),
        ({"workers": -1}, "workers must be"),
        ({"sise": 64}, "its parameters are backbone, size"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(small_tree, tmp_path, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        ct.jobs.run(small_tree, tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


@pytest.fixture
def mixed_tree(small_tree):
    """With images of one size and of others, transparency, a profile, and a bad file."""
    lawn = Image.open(small_tree / "cup/lawn.jpg")
    lawn.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(small_tree / "cup/mirrored.png")
    lawn.save(small_tree / "cup/wide gamut.png", icc_profile=prophoto_profile())
    lawn.putalpha(Image.linear_gradient("L").resize(lawn.size))
    lawn.save(small_tree / "cup/fading.png")
    (small_tree / "cup/bad.jpg").touch()
    return small_tree


def assert_same_but_for_rounding(first, second):
    assert outputs(first).keys() == outputs(second).keys()
    assert index_rows(first) == index_rows(second)
    assert all(gap(pixels(path), pixels(second / path.relative_to(first))) < 0.01 for path in first.rglob("*.png"))


@pytest.mark.parametrize(
    "options", [{"method": "appearance"}, {"method": "lite", "size": 128}], ids=["smooth maps", "sharp maps"]
)
def test_drawing_in_trays_gives_what_the_workers_draw(mixed_tree, tmp_path, as_on_a_gpu, monkeypatch, device, options):
    ct.jobs.run(mixed_tree, tmp_path / "workers", **EVERYTHING, **options, device="cpu")
    as_on_a_gpu()
    monkeypatch.setattr(drawing, "_TRAY_PIXELS", 25_000)
    monkeypatch.setattr(writing.Pictures, "read", lambda self: self.pixels)  # workers have no need to decode again
    summary = ct.jobs.run(mixed_tree, tmp_path / "trays", **EVERYTHING, **options, device=device)
    assert summary.counts == {"written": 8, "failed": 1}
    if device == "cpu":
        assert_same_but_for_rounding(tmp_path / "workers", tmp_path / "trays")
    for path in (tmp_path / "workers").glob("cutouts/*/*"):
        assert gap(pixels(path), pixels(tmp_path / "trays" / path.relative_to(tmp_path / "workers"))) < 3


def test_worker_processes_run_after_other_calls_and_use_no_dev_shm(mixed_tree, tmp_path, as_on_a_gpu, device):
    def own_workers():
        return set(psutil.Process().children()) - others

    def note_mappings(progress):
        for process in psutil.Process(), *own_workers():
            mapped.update(mapping.path for mapping in process.memory_maps())

    before, mapped = {mapping.path for mapping in psutil.Process().memory_maps()}, set()
    others = set(psutil.Process().children())
    ct.jobs.run(mixed_tree, tmp_path / "threads", method="appearance", **EVERYTHING, workers=0, device=device)
    as_on_a_gpu()
    ct.jobs.run(
        mixed_tree,
        tmp_path / "processes",
        method="appearance",
        **EVERYTHING,
        workers=2,
        device=device,
        progress=note_mappings,
    )
    assert_same_but_for_rounding(tmp_path / "threads", tmp_path / "processes")
    assert any("memfd:cosal" in path for path in mapped)
    assert not [path for path in mapped - before if path.startswith("/dev/shm")]
    assert not own_workers()


def test_a_script_needs_no_main_guard_and_its_workers_end_with_it(small_tree, tmp_path):
    script = f"""
import os, psutil, cosal_torch as ct
def die(progress):
    print(*(child.pid for child in psutil.Process().children()), flush=True)
    os._exit(0)
ct.jobs.run({str(small_tree)!r}, {str(tmp_path / "out")!r}, method="appearance", workers=1, progress=die)
"""
    (tmp_path / "script.py").write_text(script)
    # The worker holds the script's standard error, so this returns only once both have ended.
    finished = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert (len(finished.stdout.split()), finished.stderr) == (1, "")
    assert ct.jobs.run(small_tree, tmp_path / "out", method="appearance").ok


def test_a_workers_error_reaches_the_job_and_so_does_its_death():
    with workers.Workers(Staffing(1, are_processes=True, torch_threads=1, overlaps=True)) as pool:
        with pytest.raises(FileNotFoundError):
            pool.submit(os.stat, "absent").result()
        with pytest.raises(workers.WorkerLostError, match=r"status 9.*what was finished is kept"):
            pool.submit(os._exit, 9).result()


@pytest.mark.parametrize("in_trays", [False, True])
def test_a_file_is_decoded_at_most_twice(mixed_tree, tmp_path, monkeypatch, as_on_a_gpu, in_trays):
    def load(image, real=ImageFile.ImageFile.load):
        decoded.update([Path(image.fp.name).name] if image.tile else [])
        return real(image)

    (mixed_tree / "cup/launch.jpg").rename(mixed_tree / "kitten/launch.jpg")
    inputs, decoded = [mixed_tree / "cup" / name for name in ("fading.png", "wall.jpg")], Counter()
    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    if in_trays:
        as_on_a_gpu()
    prompts = {"fading.png": ct.Prompt(box=(50, 24, 94, 63))}
    assert ct.jobs.run(
        inputs, tmp_path / "out", method="appearance", **EVERYTHING, refine="sam", prompts=prompts, workers=0
    ).ok
    assert decoded == {"fading.png": 2, "wall.jpg": 2}


def test_a_file_that_changes_between_its_decodings_costs_only_itself(small_tree, tmp_path, monkeypatch, as_on_a_gpu):
    def read(original, real=Original.read):
        if original.source.endswith("wall.jpg"):
            shutil.copy(small_tree / "cup/lawn.jpg", original.source)
        return real(original)

    as_on_a_gpu()
    monkeypatch.setattr(Original, "read", read)
    summary = ct.jobs.run(small_tree, tmp_path / "out", method="appearance", save="masks")
    assert summary.counts == {"written": 4, "failed": 1}
    assert "has changed since" in summary.problems["cup/wall.jpg"].cause


@pytest.mark.parametrize("step", ["_stencils", "_draw"])
def test_workers_draw_what_the_device_has_no_memory_for(small_tree, tmp_path, monkeypatch, as_on_a_gpu, step):
    def run_out(*arguments):
        raise torch.OutOfMemoryError

    ct.jobs.run(small_tree, tmp_path / "roomy", method="appearance", save="cutouts", device="cpu")
    as_on_a_gpu()
    monkeypatch.setattr(drawing.Drawer, step, run_out)
    assert ct.jobs.run(small_tree, tmp_path / "tight", method="appearance", save="cutouts", device="cpu").ok
    assert_same_but_for_rounding(tmp_path / "roomy", tmp_path / "tight")


def test_shared_memory_stays_flat_and_is_never_handed_out_twice():
    held, generator = [], np.random.default_rng(0)
    with SharedMemory(torch.device("cpu")) as memory:
        for step in range(200):
            held.append((step, memory.allocate(blank([int(2 ** generator.uniform(10, 23))]))))
            held[-1][1].open()[:1000] = step
            held = held[-4:]
            assert all((shared.open()[:1000] == number).all() for number, shared in held)
            assert sum(block.size for block in memory._blocks) < 12 * 2**23
