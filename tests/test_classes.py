"""Several classes: labelled prompts, `Classes`, and the outputs that carry them."""

import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import cosal_torch as ct
from cosal_torch.finishing.classes import combine_classes
from cosal_torch.methods.appearance import Appearance
from cosal_torch.methods.interface import Findings
from support import BLUE, GREEN, RED, contents, cosal, discs, index_rows, iou, pixels, saved_as_pngs

QUICK = {"method": "appearance", "size": 64}
FLAGS = "--method=appearance", "--set=size=64"
SCENES = [
    [(RED, 26, 28, 15), (BLUE, 68, 44, 15)],
    [(RED, 62, 34, 15), (BLUE, 33, 38, 15)],  # they touch
    [(BLUE, 50, 30, 16)],
]


@pytest.fixture(scope="module")
def images():
    return [discs(seed, *things)[0] for seed, things in enumerate(SCENES)]


@pytest.fixture(scope="module")
def truths():
    """Label maps, in which red is 1 and blue is 2."""
    maps = [torch.zeros(72, 96, dtype=torch.uint8) for _ in SCENES]
    for label_map, things in zip(maps, SCENES):
        for (colour, *_), mask in zip(things, discs(0, *things)[1]):
            label_map[mask] = 1 + (colour == BLUE)
    return maps


@pytest.fixture(scope="module")
def prompts(truths):
    return {0: [ct.Prompt(mask=truths[0] == 1, label="red"), ct.Prompt(mask=truths[0] == 2, label="blue")]}


@pytest.fixture(scope="module")
def classes(images, prompts):
    return ct.fit(images[:1], prompts=prompts, **QUICK)


def assert_like(found, truth, numbers=(1, 2)):
    found = torch.as_tensor(found)
    assert found.dtype == torch.uint8
    for own, number in zip(numbers, (1, 2)):
        assert iou(found == own, truth == number) > 0.8 if (truth == number).any() else not (found == own).any()


def test_labelled_prompts_give_each_pixel_one_class(images, truths, prompts):
    result = ct.cosaliency(images, prompts=prompts, **QUICK)
    assert result.labels == ("red", "blue")
    for label_map, mask, objects, truth in zip(result.label_maps(), result.masks(), result.instances(), truths):
        assert_like(label_map, truth)
        assert torch.equal(label_map > 0, mask)
        assert torch.equal((objects["masks"][:, 0] * objects["labels"][:, None, None]).sum(0), label_map.long())
    assert (result.class_presence > 0.5).tolist() == [[True, True], [True, True], [False, True]]
    assert not torch.equal(*(result.overlays()[1][:, 36, x] - torch.from_numpy(images[1][36, x]) for x in (33, 62)))


def test_each_image_is_described_once(classes, images, monkeypatch):
    described, describe = [], Appearance.describe
    monkeypatch.setattr(Appearance, "describe", lambda *given: described.append(len(given[1])) or describe(*given))
    classes.find(images)
    assert sum(described) == len(images)


def test_classes_save_load_and_take_batches(classes, images, truths, tmp_path):
    classes.save(tmp_path / "both")
    loaded, batch = ct.Classes.load(tmp_path / "both"), torch.from_numpy(np.stack(images)).movedim(3, 1)
    assert (loaded.labels, loaded.digest) == (("red", "blue"), classes.digest)
    assert (list(loaded), len(loaded)) == (["red", "blue"], 2)
    assert_like(loaded(batch).label_maps()[1], truths[1])
    assert loaded(batch[:0]).label_maps().shape == (0, 72, 96)
    assert loaded.find([]).labels == ("red", "blue")
    assert_like(ct.Classes({"b": loaded["blue"], "r": loaded["red"]}).find(images).label_maps()[1], truths[1], (2, 1))
    with pytest.raises(ValueError, match=r"several classes; read it with Classes\.load"):
        ct.CommonObject.load(tmp_path / "both")


def test_classes_must_be_fitted_alike(classes, images):
    with pytest.raises(ValueError, match="'red' has the size 64, and 'small' has 32"):
        ct.Classes({"red": classes["red"], "small": ct.fit(images, "appearance", size=32)})
    with pytest.raises(ValueError, match="1 to 254 classes, got 0"):
        ct.Classes({})


def test_an_object_that_two_classes_claim_goes_to_one_whole():
    sure, unsure = torch.zeros(2, 1, 32, 32)
    sure[:, 8:20, 8:20] = 0.9
    unsure[:, 7:21, 7:21] = 0.6
    unsure[:, 10:13, 10:13] = 0.99
    each = [Findings(unsure, torch.tensor([0.9])), Findings(sure, torch.tensor([0.9]))]
    found, classes = combine_classes(each, ["unsure", "sure"])
    assert torch.equal(found.maps > 0.5, sure > 0.5)
    assert (classes.places == 1).all()
    assert (classes.presence > 0.5).tolist() == [[False, True]]


def test_several_objects_are_classes_in_every_output(door, classes, images, truths, tmp_path):
    things, out = [tmp_path / "red.safetensors", tmp_path / "=blue: <b>.safetensors"], tmp_path / "out"
    for path, label in zip(things, classes.labels):
        classes[label].save(path)
    inputs, names = saved_as_pngs(tmp_path / "in", images), ["red", "=blue: <b>"]
    door(inputs, out, things, save="classes,overlays", export="coco,yolo", val=0.4)
    assert_like(pixels(out / "classes/1.png"), truths[1])
    assert (index_rows(out)["2.png"]["class"], index_rows(out)["2.png"]["presence-red"] < "0.5") == (
        "'=blue: <b>",
        True,
    )
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == dict(enumerate(names))
    coco = json.loads((out / "annotations.json").read_text())
    assert [one["name"] for one in coco["categories"]] == names
    pairs = sorted((one["image_id"], one["category_id"]) for one in coco["annotations"])
    assert pairs == [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2)]
    lines = [(out / f"labels/{place}.txt").read_text().splitlines() for place in (1, 2)]
    assert [sorted(line[0] for line in own) for own in lines] == [["0", "1"], ["1"]]
    before = contents(out)
    door(inputs, out, things, save="classes")
    assert contents(out) == before


def test_a_job_numbers_classes_across_groups_and_keeps_labels_as_text(images, truths, tmp_path):
    saved_as_pngs(tmp_path / "in/plain", [discs(seed, (GREEN, 30 + 30 * seed, 36, 15))[0] for seed in range(2)])
    saved_as_pngs(tmp_path / "in/toys", images)
    boxes = {"../<red>": [10, 12, 42, 44], "blue": [52, 28, 84, 60]}
    listed = {"toys/0.png": [{"box": box, "label": label} for label, box in boxes.items()]}
    (tmp_path / "prompts.json").write_text(json.dumps(listed))
    guided = *FLAGS, "--prompts", tmp_path / "prompts.json"
    assert cosal("run", tmp_path / "in", "-o", tmp_path / "out", *guided, "--save=classes", "--report") == 0
    assert pixels(tmp_path / "out/classes/plain/0.png").max() == 1
    assert_like(pixels(tmp_path / "out/classes/toys/1.png"), truths[1], (2, 3))
    assert "../&lt;red&gt;" in (tmp_path / "out/report.html").read_text()

    assert cosal("fit", tmp_path / "in", "-o", tmp_path / "toys.safetensors", *guided) == 0
    summary = ct.jobs.find(tmp_path / "toys.safetensors", tmp_path / "in/toys", tmp_path / "found")
    assert summary.rows[2]["class"] == "blue"


def test_a_streamed_group_has_the_same_classes(images, truths, prompts, tmp_path, monkeypatch):
    monkeypatch.setattr("cosal_torch.jobs.plan.WHOLE_GROUP_SIZE", 2)
    inputs = saved_as_pngs(tmp_path / "in", images)
    ct.jobs.run(inputs, tmp_path / "out", prompts={"0.png": prompts[0]}, save="classes", **QUICK)
    for place, truth in enumerate(truths):
        assert_like(pixels(tmp_path / f"out/classes/{place}.png"), truth)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_mask_in_two_colours_is_two_classes_where_those_are_wanted(images, truths, tmp_path, suffix):
    painted = np.array([(255, 255, 255), (255, 0, 0), (0, 0, 255)], np.uint8)[truths[0].numpy()]
    (tmp_path / "masks").mkdir()
    Image.fromarray(painted).save(mask := tmp_path / f"masks/0.{suffix}", quality=90)
    named = ct.Prompt.by_colour(mask, {"red": "cup", "#0000ff": "saucer"})
    assert {one.label: iou(one.mask, truths[0] == 1) > 0.9 for one in named} == {"cup": True, "saucer": False}
    with pytest.raises(ValueError, match="has no label"):
        ct.Prompt.by_colour(mask, {"red": "cup"})

    inputs = saved_as_pngs(tmp_path / "in", images)
    assert "class" not in ct.jobs.run(inputs, tmp_path / "one", prompts=mask.parent, **QUICK).rows[0]
    ct.jobs.run(inputs, tmp_path / "two", prompts=mask.parent, save="classes", **QUICK)
    found = pixels(tmp_path / "two/classes/1.png")
    assert_like(found, truths[1], (found[34, 62], 3 - found[34, 62]))


def test_class_numbers_in_a_mask_are_its_classes(truths):
    assert [one.label for one in ct.Prompt.by_colour(truths[0], {1: "cup", "2": "saucer"})] == ["cup", "saucer"]
