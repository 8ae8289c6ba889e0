"""`cosal fit`, `find` and `discover`, and prompts on the command line."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import cosal_torch as ct
from cosal_torch.io.labels import read_mask
from cosal_torch.jobs import plan
from support import contents, cosal, index_rows, iou, pixels, rewritten


@pytest.fixture
def cup(tree, tmp_path):
    """The file of an object that was fitted on two of the cup's three photos."""
    assert cosal("fit", tree / "cup/launch.jpg", tree / "cup/lawn.jpg", "-o", tmp_path / "cup.safetensors") == 0
    return tmp_path / "cup.safetensors"


def test_the_commands_give_what_the_functions_do(cup, tree, truths, tmp_path):
    paths, out = sorted(tree.rglob("*.jpg")), tmp_path / "out"
    assert cosal("find", cup, tree, "-o", out, "--save", "masks,cutouts", "--trim", "--export", "yolo") == 0
    expected = ct.fit(paths[:2], "appearance").find(paths)
    assert iou(read_mask(out / "masks/cup/wall.png"), truths[2]) > 0.9
    for path, mask in zip(sorted((out / "masks").rglob("*.png")), expected.masks(), strict=True):
        assert torch.equal(read_mask(path), mask.cpu())
    assert [row["presence"] for row in index_rows(out).values()] == [f"{one:.3f}" for one in expected.presence]
    assert pixels(out / "cutouts/cup/wall.png").shape[:2] == expected.cutouts(trim=True)[2].shape[1:]
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == {0: "cup"}


def test_find_redoes_only_the_images_that_changed(cup, tree, tmp_path):
    out = tmp_path / "out"
    assert len(rewritten(out, "find", cup, tree)) == 5
    assert rewritten(out, "find", cup, tree) == set()
    Image.open(tree / "kitten/lawn.jpg").rotate(90).save(tree / "kitten/lawn.jpg")
    (out / "maps/cup/wall.png").unlink()
    assert rewritten(out, "find", cup, tree) == {"maps/kitten/lawn.png", "maps/cup/wall.png"}


def test_a_search_for_another_object_replaces_no_picture_unless_asked(cup, tree, tmp_path, capsys):
    out, kitten = tmp_path / "out", tmp_path / "kitten.safetensors"
    assert cosal("fit", tree / "kitten", "-o", kitten) == cosal("find", cup, tree, "-o", out) == 0
    before = contents(out)
    assert cosal("find", kitten, tree, "-o", out) == cosal("run", tree, "-o", out) == 2
    assert "a search for another object" in capsys.readouterr().err
    assert contents(out) == before
    assert len(rewritten(out, "find", kitten, tree, "--overwrite")) == 5


def test_fit_replaces_only_an_object_and_only_if_asked(cup, tree, capsys):
    before = contents(cup.parent)
    assert cosal("fit", tree / "kitten", "-o", cup) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert cosal("fit", tree / "kitten", "-o", tree / "cup/wall.jpg", "--overwrite") == 2
    assert contents(cup.parent) == before


def test_fit_names_a_bad_file_and_learns_from_the_rest(cup, tree, tmp_path, capsys):
    (tree / "cup/wall.jpg").write_bytes(b"")
    assert cosal("fit", tree / "cup", "-o", tmp_path / "rest.safetensors") == 1
    assert "wall.jpg: the file is empty" in capsys.readouterr().err
    assert (tmp_path / "rest.safetensors").read_bytes() == cup.read_bytes()
    (tree / "cup/lawn.jpg").unlink()
    assert cosal("fit", tree / "cup", "-o", tmp_path / "none.safetensors") == 2
    assert "one with a prompt" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "cause"), [("cup", "is a folder"), ("cup/wall.jpg", "not a saved"), ("absent", "No such file")]
)
def test_find_says_why_a_file_is_no_object(tree, tmp_path, capsys, name, cause):
    assert cosal("find", tree / name, tree, "-o", tmp_path / "out") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def sections(out):
    """Each heading of the page, with the pictures below it."""
    parts = re.split("<h2>(.*)</h2>", (out / "report.html").read_text())[1:]
    return {heading: sorted(re.findall('src="(.*?)"', text)) for heading, text in zip(parts[::2], parts[1::2])}


def test_discover_shows_and_saves_each_thing(tree, truths, tmp_path):
    out, job = tmp_path / "out", ("discover", tree, "--set", "size=224", "--count", 2)
    Image.new("RGB", (40, 30), "grey").save(tree / "blank.png")
    assert cosal(*job, "-o", out) == 0
    assert [row["object"] for row in index_rows(out).values()] == ["", "1", "1", "1", "2", "2"]
    assert sections(out) == {
        "object-1.safetensors, in 3 images": [f"object-1/cup/{name}.png" for name in ("launch", "lawn", "wall")],
        "object-2.safetensors, in 2 images": [f"object-2/kitten/{name}.png" for name in ("gravel", "lawn")],
        "In none of them": ["thumbnails/blank.png"],
    }
    assert all((out / name).is_file() for names in sections(out).values() for name in names)
    found = ct.CommonObject.load(out / "object-2.safetensors").find([tree / "kitten/lawn.jpg"])
    assert iou(found.masks()[0], truths[4]) > 0.85


def test_discover_says_when_nothing_recurs_and_still_names_bad_files(tmp_path):
    (tmp_path / "empty.jpg").touch()
    for colour in "red", "blue":
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"{colour}.png")
    assert cosal("discover", tmp_path, "--set", "size=224", "-o", tmp_path / "out") == 1
    assert [row["status"] for row in index_rows(tmp_path / "out").values()] == ["ok", "failed: the file is empty", "ok"]
    assert "Nothing recurs" in (tmp_path / "out/report.html").read_text()
    assert not list(tmp_path.rglob("*.safetensors"))


def disc(x, y, radius):
    return np.hypot(*(np.indices((120, 160)) - np.array([y, x])[:, None, None])) < radius


SMALL_DISCS = [disc(125, 35 + 15 * place, 17) for place in range(3)]
SMALL_DISC_PROMPTS = {
    "box": {"box": [107, 17, 143, 53]},
    "click": {"points": [[125, 35]]},
    "clicks": {"points": [[125, 35]], "negatives": [[55, 60]]},
    "mask": {"mask": "masks/toys/0.png"},
}


@pytest.fixture
def toys(tmp_path):
    """A tree whose images all hold a large red disc and a small blue one, with a folder of one mask of the latter."""
    for folder in "in/toys", "masks/toys":
        (tmp_path / folder).mkdir(parents=True)
    for place, small in enumerate(SMALL_DISCS):
        image = np.full((120, 160, 3), 235 - 40 * place, np.uint8)
        image[disc(55 + 5 * place, 60, 35)], image[small] = (210, 30, 30), (30, 60, 200)
        Image.fromarray(image).save(tmp_path / f"in/toys/{place}.png")
    Image.fromarray(SMALL_DISCS[0]).save(tmp_path / "masks/toys/0.png")
    return tmp_path / "in"


def prompts_file(folder, prompts):
    (folder / "prompts.json").write_text(json.dumps(prompts))
    return folder / "prompts.json"


def small_disc_ious(out):
    masks = map(read_mask, sorted((out / "masks").rglob("*.png")))
    return [iou(mask, torch.from_numpy(small)) for mask, small in zip(masks, SMALL_DISCS, strict=True)]


@pytest.mark.parametrize("kind", ["folder", *SMALL_DISC_PROMPTS])
def test_a_prompt_on_one_image_decides_its_groups_object(toys, tmp_path, kind):
    job, out = ("run", toys, "--save", "masks"), tmp_path / "out"
    prompts = (
        tmp_path / "masks" if kind == "folder" else prompts_file(tmp_path, {"toys/0.png": SMALL_DISC_PROMPTS[kind]})
    )
    assert cosal(*job, "-o", out) == 0
    assert max(small_disc_ious(out)) < 0.3
    assert len(rewritten(out, *job, "--prompts", prompts)) == 3
    assert min(small_disc_ious(out)) > 0.9
    assert rewritten(out, *job, "--prompts", prompts) == set()


def test_a_prompt_redoes_no_other_group(toys, tmp_path):
    shutil.copytree(toys / "toys", toys / "others")
    job = tmp_path / "out", "run", toys, "--prompts", tmp_path / "masks"
    assert len(rewritten(*job)) == 6
    Image.fromarray(disc(55, 60, 35)).save(tmp_path / "masks/toys/0.png")
    assert rewritten(*job) == {f"maps/toys/{place}.png" for place in range(3)}


def test_a_prompt_decides_a_streamed_groups_object(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "WHOLE_GROUP_SIZE", 2)
    assert cosal("run", toys, "-o", tmp_path / "out", "--prompts", tmp_path / "masks", "--save", "masks") == 0
    assert min(small_disc_ious(tmp_path / "out")) > 0.9


def test_one_image_with_a_prompt_is_enough_to_fit(toys, tmp_path):
    thing = tmp_path / "small.safetensors"
    assert cosal("fit", toys / "toys/0.png", "-o", thing, "--prompts", tmp_path / "masks/toys") == 0
    assert cosal("find", thing, toys, "-o", tmp_path / "out", "--save", "masks") == 0
    assert min(small_disc_ious(tmp_path / "out")) > 0.9


@pytest.mark.parametrize(
    ("prompts", "cause"),
    [
        ({"0.png": {"points": [[5, 5]]}}, "which is no input; they are named like toys/0.png"),
        ({"toys/0.png": {"box": [0, 0, 500, 50]}}, "outside its image of 160x120"),
        ({"toys/0.png": {"bbox": [0, 0, 9, 9]}}, "may have mask, box, boxes, points"),
        ({"toys/0.png": {"mask": "absent.png"}}, "absent.png"),
        ({"toys/0.png": {}}, "a prompt is empty"),
        ([], "must map paths to prompts"),
        ({}, "no prompts"),
    ],
)
def test_a_bad_prompt_stops_the_job_before_it_starts(toys, tmp_path, capsys, prompts, cause):
    assert cosal("run", toys, "-o", tmp_path / "out", "--prompts", prompts_file(tmp_path, prompts)) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
