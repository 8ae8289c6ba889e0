"""Output folders that releases 0.1.0 and 0.2.0 wrote open and resume without loss."""

import json
import shutil

import pytest
from PIL import Image

import cosal_torch as ct
from support import ROOT, contents, index_rows, outputs, yolo_images

LABELLING = {"method": "appearance", "save": "masks", "export": "coco,yolo"}


@pytest.fixture
def first(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/job-v1", tmp_path / "first")


@pytest.fixture
def second(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/job-v2", tmp_path / "second")


def test_format_1_is_brought_up_to_date(first, tmp_path):
    assert len(ct.jobs.run(first, tmp_path / "parent", method="appearance").rows) == 3
    assert not ct.jobs.run(first / "in", first / "out", method="appearance").edited
    ct.jobs.run(first / "in", tmp_path / "fresh", method="appearance", save="maps,masks")
    assert outputs(first / "out") == outputs(tmp_path / "fresh")


def test_format_1_knows_its_kind_of_job_and_its_inputs_names(first):
    before = contents(first)
    for job in (
        lambda: ct.jobs.run(first / "in", first / "wide", method="appearance"),
        lambda: ct.jobs.run(first / "in/cup", first / "out", method="appearance"),
    ):
        with pytest.raises(FileExistsError, match="holds the results of"):
            job()
    assert contents(first) == before
    ct.jobs.crop(first / "in", first / "wide")
    assert [len(set(Image.open(path).size)) for path in (first / "wide").rglob("*.png")] == [1, 1, 1]


def test_format_2_becomes_what_a_fresh_job_writes(second, tmp_path):
    assert not ct.jobs.run(second / "in", second / "out", method="appearance", save="masks").edited
    ct.jobs.run(second / "in", tmp_path / "fresh", **LABELLING)
    assert contents(second / "out") == contents(tmp_path / "fresh")


def test_format_2_knows_its_inputs_and_its_object(second):
    other = shutil.copytree(second / "in", second / "other")
    for path in other.rglob("*.jpg"):
        Image.open(path).rotate(180).save(path)
    before = contents(second)
    for inputs, out in (other, "out"), (second / "in", "found"):
        with pytest.raises(FileExistsError, match="holds the results of"):
            ct.jobs.run(inputs, second / out, method="appearance")
    assert contents(second) == before
    assert ct.jobs.find(second / "cup.safetensors", second / "in", second / "found").counts == {"written": 3}


def without_last_image(text):
    stored = json.loads(text)
    return json.dumps(stored | {"images": stored["images"][:-1], "annotations": stored["annotations"][:-1]})


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("data.yaml", lambda text: text.replace("val: images", "val: mine")),
        ("data.yaml", lambda text: text.replace("cup", "mug")),
        ("annotations.json", lambda text: text.replace('"iscrowd": 0', '"iscrowd": 1', 1)),
        ("annotations.json", lambda text: text.replace('"name": "cup"', '"name": "mug"')),
        ("annotations.json", lambda text: text.replace('"name": "cup"', '"name": "cup", "supercategory": "ware"')),
        ("index.csv", lambda text: text.replace(",ok,", ",rejected,", 1)),
        ("index.csv", lambda text: "".join(text.splitlines(keepends=True)[:-1])),
        ("annotations.json", without_last_image),
        ("index.csv", lambda text: text.replace("confidence", "confidence,my notes")),
        ("index.csv", lambda text: text.replace(",ok,0.", ",ok,1.", 1)),
    ],
)
def test_an_edit_to_format_2_stays(second, name, change):
    path = second / "out" / name
    path.write_text(edited := change(path.read_text()))
    assert ct.jobs.run(second / "in", second / "out", **LABELLING).edited == {name}
    assert {path.read_text()[0] for path in (second / "out/labels").iterdir()} == {"0"}
    assert path.read_text() == edited


def test_an_edited_label_of_format_2_stays_and_goes_with_its_copy(second):
    out, mine = second / "out", "0 0.1 0.1 0.9 0.1 0.5 0.9\n"
    (out / "labels/cup/wall.txt").write_text(mine)
    Image.new("L", (4, 4)).save(out / "masks/cup/lawn.png")
    for size in 128, 64:
        assert {"labels/cup__wall.txt", "masks/cup/lawn.png"} <= ct.jobs.run(
            second / "in", out, method="appearance", size=size
        ).edited
        assert (out / "labels/cup/wall.txt").read_text() == (out / "labels/cup__wall.txt").read_text() == mine
    assert Image.open(out / "masks/cup/lawn.png").size == (4, 4)
    assert len(yolo_images(out)) == 3


def test_an_input_that_left_before_the_upgrade_is_no_longer_listed(second):
    (second / "in/cup/wall.jpg").unlink()
    ct.jobs.run(second / "in", second / "out", **LABELLING)
    assert [path.stem for path in yolo_images(second / "out")] == ["cup__launch", "cup__lawn"]
    assert (second / "out/masks/cup/wall.png").exists()
    assert (
        b"cosal_torch" not in (second / "out/images/cup/wall.jpg").read_bytes()
    )  # a comment, which goes with its tags


def test_an_index_that_a_spreadsheet_only_saved_again_is_unchanged(second):
    index = second / "out/index.csv"
    index.write_text(index.read_text().replace(",", ";"), encoding="utf-8-sig")
    assert "index.csv" not in ct.jobs.run(second / "in", second / "out", method="appearance").edited
    assert len(index_rows(second / "out")) == 3
