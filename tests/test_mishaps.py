"""Nothing finished is lost, and nothing is passed over in silence, when a folder job has bad luck."""

import os
import shutil

import pytest
import torch
from PIL import Image

from cosal_torch.finishing import pictures
from cosal_torch.jobs import folder_job, reading
from cosal_torch.outputs.folder import OutputFolder
from support import contents, cosal, index_rows


@pytest.fixture
def out(tree, tmp_path):
    """The outputs of a job on the whole tree."""
    assert cosal("run", tree, "-o", tmp_path / "out") == 0
    return tmp_path / "out"


def upside_down(source, target):
    shutil.copytree(source, target)
    for path in target.rglob("*.jpg"):
        Image.open(path).rotate(180).save(path)
    return target


def test_a_job_on_other_inputs_is_refused_unless_asked(tree, out, tmp_path, capsys):
    before, namesakes = contents(out), upside_down(tree, tmp_path / "other")
    for inputs in [namesakes], [namesakes / "kitten"], list((namesakes / "cup").iterdir()):
        assert cosal("run", *inputs, "-o", out) == 2
        assert "--overwrite" in capsys.readouterr().err
    assert contents(out) == before
    assert cosal("run", namesakes / "kitten", "-o", out, "--overwrite") == 0
    assert cosal("run", namesakes / "kitten", "-o", out) == 0
    assert set(index_rows(out)) == {"gravel.jpg", "lawn.jpg"}


def test_inputs_may_be_added_removed_and_moved(tree, out, tmp_path):
    shutil.copytree(tree / "cup", tree / "more")
    shutil.rmtree(tree / "kitten")
    assert cosal("run", tree, "-o", out) == 0
    moved = shutil.copytree(tree, tmp_path / "moved", copy_function=shutil.copyfile)
    assert cosal("run", moved, "-o", out) == 0
    assert cosal("run", moved, upside_down(tree / "cup", tmp_path / "extra"), "-o", out) == 0
    assert len(index_rows(out)) == 9
    assert (out / "maps/kitten/lawn.png").exists()
    assert not any(os.fsencode(tmp_path.name) in data for data in contents(out).values())


def test_a_second_job_at_once_is_refused(tree, tmp_path, capsys):
    with OutputFolder(tmp_path / "out").locked():
        assert cosal("run", tree, "-o", tmp_path / "out") == 2
    assert "another job is writing" in capsys.readouterr().err
    assert cosal("run", tree, "-o", tmp_path / "out") == 0


@pytest.mark.parametrize("offline", [["launch"], ["launch", "lawn"], ["launch", "lawn", "wall"]])
def test_pictures_stay_while_their_inputs_are_offline(tree, tmp_path, capsys, offline):
    (tmp_path / "links").mkdir()
    for path in (tree / "cup").iterdir():
        (tmp_path / "links" / path.name).symlink_to(path)
    job = "run", tmp_path / "links", "-o", tmp_path / "out"
    assert cosal(*job) == 0
    before = contents(tmp_path / "out")
    for name in offline:
        (tree / f"cup/{name}.jpg").rename(tree / f"{name}.away")
    capsys.readouterr()
    assert cosal(*job) == 1
    assert capsys.readouterr().err.count("No such file") == 1
    assert contents(tmp_path / "out/maps") == {name[5:]: data for name, data in before.items() if "maps/" in name}
    for name in offline:
        (tree / f"{name}.away").rename(tree / f"cup/{name}.jpg")
    assert cosal(*job) == 0
    assert contents(tmp_path / "out") == before


def test_pictures_stay_when_a_group_outgrows_its_limit(tree, out, monkeypatch, capsys):
    before = contents(out / "maps")
    monkeypatch.setattr(folder_job, "MAX_JOB_GROUP_SIZE", 2)
    assert cosal("run", tree, "-o", out) == 1
    assert capsys.readouterr().err.count("at most 2 images") == 1
    assert contents(out / "maps") == before


def fail_in_python():
    raise MemoryError


def fail_in_torch():
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("run_out", [fail_in_python, fail_in_torch])
@pytest.mark.parametrize(("module", "step"), [(reading, "read_draft"), (pictures, "binary_mask")])
def test_running_out_of_memory_costs_only_that_photo(tree, out, monkeypatch, run_out, module, step):
    real = getattr(module, step)

    def short_of_memory(first, *others):
        return run_out() if "wall" in str(getattr(first, "original", first)) else real(first, *others)

    before = contents(out / "maps")
    monkeypatch.setattr(module, step, short_of_memory)
    assert cosal("run", tree, "-o", out, "--save", "maps,masks") == 1
    assert [row["status"] for row in index_rows(out).values()] == ["ok", "ok", "failed: out of memory", "ok", "ok"]
    assert contents(out / "maps") == before
    assert len(contents(out / "masks")) == 4


def test_only_pictures_that_cosal_wrote_are_skipped(tree, tmp_path):
    assert cosal("run", tree / "cup", "-o", tree / "kitten", "--save", "maps,cutouts", "--export", "yolo") == 0
    (tree / "kitten/index.csv").unlink()
    (tree / "disk").symlink_to(tmp_path / "unplugged")
    assert cosal("run", tree, "-o", tmp_path / "out") == 1
    statuses = {name: row["status"][:6] for name, row in index_rows(tmp_path / "out").items()}
    assert statuses.pop("disk") == "failed"
    assert list(statuses.values()) == ["ok"] * 5
    assert cosal("run", tree / "kitten/cutouts", "-o", tmp_path / "again") == 0
