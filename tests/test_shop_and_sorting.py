"""Cut-outs for a shop page, the inputs that match, and scores image by image."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import cosal_torch as ct
from cosal_torch.finishing.cutout_style import CutoutStyle
from cosal_torch.functional.saliency.crops import mask_boxes
from cosal_torch.methods.running import learn_group
from support import BLUE, EXAMPLES, RED, contents, cosal, discs, pixels, saved_as_pngs

QUICK = {"method": "appearance", "size": 64}


@pytest.fixture
def inputs(tmp_path):
    """Three red discs, and a blue one."""
    things = [(RED, 30, 30, 15), (RED, 62, 42, 16), (RED, 40, 46, 14), (BLUE, 48, 36, 15)]
    return saved_as_pngs(tmp_path / "in", [discs(seed, thing)[0] for seed, thing in enumerate(things)])


def red_block():
    rgba = torch.zeros(4, 100, 200, dtype=torch.uint8)
    rgba[[0, 3], 10:50, 20:100] = 255
    return rgba


@pytest.mark.parametrize(("canvas", "box"), [((400, 300), [160, 130, 239, 169]), ("40x60", [2, 21, 37, 38])])
def test_a_canvas_centres_with_a_margin_and_never_enlarges(canvas, box):
    placed = CutoutStyle.of(canvas=canvas).applied_to(red_block(), None)
    assert mask_boxes(placed[3] > 0).tolist() == box


def test_shrinking_leaves_no_dark_rim():
    rgba = red_block()
    rgba[:, 20:40, 33:71] = 0
    assert CutoutStyle.of(background="white", canvas=(30, 30)).applied_to(rgba, None)[0].min() == 255


def test_cutouts_take_a_background_and_a_canvas(inputs):
    result = ct.cosaliency(sorted(inputs.iterdir()), **QUICK)
    first, *_, empty = result.cutouts(background=(0, 255, 0), canvas=(60, 50))
    assert first.shape == empty.shape == (3, 50, 60)
    assert first[:, 0, 0].tolist() == empty[:, 25, 30].tolist() == [0, 255, 0]
    assert first[0, 25, 30] > 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"background": "whiteish"}, "opaque colour"),
        ({"background": "#ffffff80"}, "opaque colour"),
        ({"canvas": "2000"}, "a width and a height"),
        ({"canvas": (60_000, 60_000)}, "at most 160,000,000 pixels"),
        ({"format": "jpeg"}, "needs a background"),
        ({"format": "gif"}, "one of png, jpeg"),
        ({"background": "white", "save": "masks"}, "cutouts must be among"),
    ],
)
def test_a_bad_style_is_refused(inputs, tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        ct.jobs.run(inputs, tmp_path / "out", **{"save": "cutouts", **options})


def test_a_folder_keeps_its_style_until_another_is_asked_for(door, inputs, tmp_path):
    out = tmp_path / "out"
    door(inputs, out, save="cutouts", background="white", canvas="80x60", format="jpeg", **QUICK)
    door(inputs, out, save="masks", **QUICK | {"size": 48})
    with Image.open(out / "cutouts/0.jpg") as picture:
        assert (picture.format, picture.size, picture.getpixel((0, 0))) == ("JPEG", (80, 60), (255, 255, 255))
    door(inputs, out, save="cutouts", **QUICK | {"size": 48})
    assert sorted(contents(out / "cutouts")) == [f"{place}.png" for place in range(4)]
    assert pixels(out / "cutouts/0.png").shape == (72, 96, 4)


def test_matches_are_the_inputs_that_hold_the_object(door, inputs, tmp_path):
    out = tmp_path / "out"
    door(inputs, out, save="matches", **QUICK)
    assert contents(out / "matches") == {name: data for name, data in contents(inputs).items() if name != "3.png"}

    for place in 0, 1:  # they become strangers, and one's copy has been edited
        Image.fromarray(np.full((72, 96, 3), 90 + place, np.uint8)).save(inputs / f"{place}.png")
    Image.fromarray(discs(9, (RED, 70, 24, 14))[0]).save(inputs / "3.png")
    shutil.copy(inputs / "2.png", out / "matches/1.png")
    assert "matches/1.png" in door(inputs, out, **QUICK)
    assert sorted(contents(out / "matches")) == ["1.png", "2.png", "3.png"]


def test_a_rerun_with_matches_is_up_to_date_and_a_foreign_file_stops_it(inputs, tmp_path):
    sources = [*sorted(inputs.iterdir())[1:], (inputs / "0.png").read_bytes()]
    ct.jobs.run(sources, tmp_path / "out", save="matches", report=True, **QUICK)
    assert sorted(contents(tmp_path / "out/matches")) == ["1.png", "2.png", "3.png"]  # the last is the bytes
    assert ct.jobs.run(sources, tmp_path / "out", save="matches", **QUICK).counts == {"up to date": 4}
    saved_as_pngs(tmp_path / "mine/matches", [pixels(inputs / "0.png")])
    with pytest.raises(FileExistsError, match="not written by cosal"):
        ct.jobs.run(inputs, tmp_path / "mine", save="matches", **QUICK)


def test_eval_lists_groups_and_images_worst_first(tmp_path, capsys):
    maps = shutil.copytree(EXAMPLES / "masks", tmp_path / "maps")
    Image.open(maps / "kitten/lawn.png").rotate(180).save(maps / "kitten/lawn.png")
    assert cosal("eval", maps, EXAMPLES / "masks", "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert [(one["group"], one["images"]) for one in scores["per_group"]] == [("kitten", 2), ("cup", 3)]
    assert [one["iou"] == 1 for one in scores["per_image"]] == [False, True, True, True, True]
    assert scores["iou"] == pytest.approx(np.mean([one["iou"] for one in scores["per_image"]]))
    assert cosal("eval", maps, EXAMPLES / "masks", "--worst=1") == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("kitten/lawn.png")


@pytest.mark.parametrize(("count", "has_more"), [(1, True), (2, False)])
def test_discover_says_when_count_cut_the_list_short(inputs, tmp_path, monkeypatch, count, has_more):
    def two_things(method, images, count):
        return [learn_group(method, images, method.device)] * min(count, 2)

    for module in "common_object", "jobs.commands":
        monkeypatch.setattr(f"cosal_torch.{module}.discover_objects", two_things)
    things = ct.discover(sorted(inputs.iterdir()), count, size=64)
    summary = ct.jobs.discover(inputs, tmp_path / "out", count=count, size=64)
    assert (len(things), len(summary.objects), things.has_more) == (count, count, has_more)
    assert any("raise --count" in notice for notice in summary.notices()) == has_more
