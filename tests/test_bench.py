"""`cosal bench`, and the counts that stand in for GPU timings. Nothing here depends on how long anything takes."""

import json
from collections import Counter

import pytest
import torch
from PIL import Image

from benchmarks.speed import counts
from cosal_torch import ops
from cosal_torch.bench import job as bench_job
from cosal_torch.bench import tables as bench
from cosal_torch.bench.kernels import KernelCall, kernel_calls
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.workload import Workload
from cosal_torch.cli.bench_report import compare
from support import cosal

QUICK = "--repeats", 1, "--batch-sizes", 1, "--device", "cpu", "--tables", "kernels,stages,module,job"
PARTS = "decoding", "model", "masks", "writing"


@pytest.fixture(autouse=True)
def _small_jobs(monkeypatch):
    monkeypatch.setitem(bench._JOB_IMAGES, "cpu", 6)


@pytest.fixture
def run(capsys):
    def as_json(*arguments):
        assert cosal("bench", *QUICK, "--json", *arguments) == 0
        return json.loads(capsys.readouterr().out)

    return as_json


@pytest.fixture
def refusal(capsys):
    def message(*arguments):
        assert cosal("bench", *QUICK, "--json", *arguments) == 2
        printed = capsys.readouterr()
        assert not printed.out
        return printed.err

    return message


def test_synthetic_scenes_give_every_table_and_the_machine(run):
    found = run("--size", "64x48")
    assert (found["settings"]["size"], found["settings"]["inputs"]) == ("64x48", "synthetic")
    assert found["machine"]["threads"] == torch.get_num_threads()
    assert torch.__version__.startswith(found["versions"]["torch"])
    assert next(row for row in found["results"] if row["stage"] == "whole")["difference"] < 1e-4
    (job,) = found["job"]
    assert job["limited_by"] == max(PARTS, key=lambda part: job[f"{part}_ms"])


def test_a_users_folders_are_timed_as_they_are_and_left_alone(run, tree):
    (tree / "cup/broken.jpg").write_bytes(b"no image")
    before = sorted(tree.rglob("*"))
    found = run(tree, "--method", "paper", "--set", "size=32", "--save", "masks")
    assert [(row["group_size"], row["images"]) for row in found["job"]] == [("as given", 5)]
    assert sorted(tree.rglob("*")) == before


def test_each_group_size_and_batch_size_has_a_row_and_the_plot_is_drawn(run, tree, tmp_path):
    sizes = "--size", 48, "--set=size=32", "--group-sizes", "2,7", "--batch-sizes", "2,1"
    found = run(tree, *sizes, "--tables", "module,job", "--plot", tmp_path / "plot.png")
    assert [(row["group_size"], row["batch"]) for row in found["throughput"]] == [(2, 1), (2, 2), (7, 1), (7, 2)]
    assert [(row["group_size"], row["images"]) for row in found["job"]] == [(2, 4), (7, 7)]
    with Image.open(tmp_path / "plot.png") as plot:
        assert len(plot.getcolors(1 << 24)) > 2


@pytest.mark.parametrize(("size", "written"), [(None, {(30, 20), (40, 30), (90, 80)}), ((48, 64), {(64, 48)})])
def test_the_job_reads_the_size_that_was_asked_for(tmp_path, size, written):
    for side in (30, 20), (40, 30), (90, 80):
        Image.new("RGB", side).save(tmp_path / f"{side[0]}.png")
    workload = Workload.sampled([tmp_path], 9, size)
    assert workload.batch(2, 3).shape == (3, 2, 3, *(size or (30, 40)))
    (job := tmp_path / "job").mkdir()
    workload.write(job)
    assert {Image.open(path).size for path in job.glob("*/*")} == written


def test_serial_time_adds_the_calls_that_a_gpu_would_get(run, monkeypatch):
    monkeypatch.setitem(bench._SERIAL_IMAGES, "cpu", 16)
    (row,) = run("--size=64x48", "--set=size=32", "--save=cutouts", "--export=coco", "--tables=serial")["serial"]
    assert row["images"] == 16
    assert 10 < row["calls"] < 60  # for a batch, and not for each of its images
    assert row["serial_ms"] == pytest.approx(row["host_ms"] + 0.01 * row["calls"])
    assert row["ceiling_per_s"] == pytest.approx(1000 / row["serial_ms"])


def test_one_file_is_enough(run, tree):
    assert run(tree / "cup/lawn.jpg", "--size", 48, "--set=size=32")["job"][0]["images"] == 2


@pytest.mark.parametrize(("kind", "parts"), [("maps", {"writing"}), ("masks", {"decoding", "masks", "writing"})])
def test_full_size_work_counts_to_its_own_part(run, tree, monkeypatch, kind, parts):
    spent = Counter()
    monkeypatch.setattr(bench_job, "_write_all", lambda *a, real=bench_job._write_all: spent.update(real(*a)) or spent)
    run(tree / "kitten", "--size", 48, "--set=size=32", "--save", kind)
    assert set(spent) == parts


def test_two_runs_are_compared(run, tree, tmp_path, capsys):
    earlier = run(tree, "--size", 48)
    earlier["versions"]["torch"] = "1.0"
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    assert cosal("bench", tree, *QUICK, "--size", 48, "--compare", tmp_path / "earlier.json") == 0
    ratios, changes = capsys.readouterr().out.split("Speed-up")[1].split("What else")
    assert all(f"{part}_ms" in ratios for part in PARTS)
    assert changes.splitlines()[2].split()[:2] == ["torch", "1.0"]


def test_a_speedup_over_one_means_faster_for_times_and_rates_alike():
    def figures(milliseconds):
        throughput = {"group_size": 2, "batch": 1, "images_per_s": 1000 / milliseconds}
        return {"throughput": [throughput], "job": [{"group_size": 2, "job_ms": milliseconds}], "results": []}

    assert [row["speedup"] for row in compare(figures(2), figures(8))] == [4, 4]


@pytest.mark.parametrize("text", ["", "[1]", "{}", '{"job": 3}', '{"job": [{"group_size": 2, "job_ms": "x"}]}'])
def test_only_a_run_can_be_compared_with(refusal, tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    assert "not the output of cosal bench" in refusal("--compare", tmp_path / "other.json")


def test_mistakes_show_before_anything_is_timed(refusal, tmp_path):
    (tmp_path / "broken.jpg").touch()
    assert "none of the inputs can be read" in refusal(tmp_path)
    assert "no folder" in refusal("--plot", tmp_path / "missing/plot.png")
    assert ".png" in refusal("--plot", tmp_path / "plot.txt")
    assert "no parameter" in refusal("--set", "speed=9")


def test_a_stage_that_differs_from_the_reference_is_not_timed(refusal, monkeypatch):
    def wrong_stages(*arguments, real=bench.stages):
        return (stage._replace(reference=lambda: [-1]) for stage in real(*arguments))

    monkeypatch.setattr(bench, "stages", wrong_stages)
    assert "superpixels differs from the reference" in refusal("--size", 48)


def test_wrong_kernels_are_all_named_before_anything_is_timed(refusal, monkeypatch):
    def corrupted(call):
        outputs = call.operator(*call.arguments)
        if call.name in ("count_words", "relax_cut"):
            outputs.view(-1)[0] = torch.nan if outputs.is_floating_point() else -1
        return outputs

    monkeypatch.setattr(ops, "uses_kernels", lambda device: True)
    monkeypatch.setattr(KernelCall, "run", corrupted)
    message = refusal()
    assert {name for name in ops.PLAIN_VERSIONS if name in message} == {"count_words", "relax_cut"}


def test_the_check_reaches_every_kernel():
    assert {call.name for call in kernel_calls(scenes(1, 2, 48))} == set(ops.PLAIN_VERSIONS)


@pytest.mark.skipif(torch.cuda.is_available(), reason="counting needs Triton's interpreter")
def test_a_kernels_halo_is_counted():
    cut = pytest.importorskip("cosal_kernels.cut")
    kept, halo = cut.TILE - 2 * cut.ITERATIONS_PER_LAUNCH, cut.ITERATIONS_PER_LAUNCH

    def moved(width):
        return counts.kernel_cost(KernelCall.of(ops.relax_cut, [*torch.zeros(3, 1, 1, width), 1, 0.1]))["bytes"]

    # Each of two tiles also loads seven planes of float32 from its neighbour.
    assert moved(2 * kept) - 2 * moved(kept) == 2 * halo * 7 * 4
