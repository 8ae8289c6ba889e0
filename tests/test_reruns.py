"""The rule of ownership, as someone meets it who corrects labels and runs again."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import cosal_torch as ct
from cosal_torch.jobs import plan
from support import contents, cosal, index_rows, outputs, pixels, yolo_images

LABELLING = {"method": "appearance", "export": "coco,yolo", "save": "masks"}


@pytest.fixture
def cups(small_tree):
    return small_tree / "cup"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def listed(out):
    """The images of the index, of the COCO export and of the YOLO export, by their stems."""
    in_index = [name for name, row in index_rows(out).items() if row["status"] == "ok"]
    in_coco = [image["input"] for image in json.loads((out / "annotations.json").read_text())["images"]]
    in_yolo = [path.name.replace("__", "/") for path in yolo_images(out)]
    assert sorted(in_index) == sorted(in_coco) == sorted(in_yolo)
    return {name.removesuffix(".jpg") for name in in_index}


def paint_over(path):
    """As an editor does that keeps a picture's text."""
    with Image.open(path) as image:
        text = PngImagePlugin.PngInfo()
        for key, value in image.text.items():
            text.add_text(key, value)
        Image.fromarray(255 - np.array(image)).save(path, pnginfo=text)


def edit(path):
    paint_over(path) if path.suffix == ".png" else path.write_bytes(path.read_bytes() + b"\n")


def turn_over(folder):
    for path in folder.rglob("*.jpg"):
        Image.open(path).rotate(180).save(path)


@pytest.mark.parametrize(
    "name", ["labels/lawn.txt", "data.yaml", "annotations.json", "masks/wall.png", "index.csv", "images/lawn.jpg"]
)
def test_an_edit_stays_and_is_named_while_the_rest_is_finished(door, cups, out, tmp_path, name):
    door(cups, out, **LABELLING)
    edit(out / name)
    edited = (out / name).read_bytes()
    assert f"written: {name};" in door(cups, out, **LABELLING)
    assert f"written: {name};" in door(cups, out, **LABELLING, size=64)
    door(cups, tmp_path / "fresh", **LABELLING, size=64)
    assert outputs(out) == outputs(tmp_path / "fresh") | {name: edited}
    assert "kept" not in door(cups, out, **LABELLING, size=64, overwrite=True)
    assert outputs(out) == outputs(tmp_path / "fresh")


@pytest.mark.parametrize("name", ["masks/wall.png", "labels/wall.txt", "images/wall.jpg", "index.csv"])
def test_a_foreign_file_stops_the_job_before_it_writes(door, cups, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    with pytest.raises(FileExistsError, match="was not written by cosal"):
        door(cups, out, **LABELLING)
    assert contents(out) == {name: b"mine"}
    door(cups, out, **LABELLING, overwrite=True)
    assert (out / name).read_bytes() != b"mine"


def test_the_exports_follow_inputs_that_are_removed_or_renamed(door, cups, out):
    door(cups, out, **LABELLING)
    (cups / "wall.jpg").unlink()
    (cups / "lawn.jpg").rename(cups / "grass.jpg")
    door(cups, out)
    assert listed(out) == {"grass", "launch"}
    assert set(contents(out / "images")) == {"grass.jpg", "launch.jpg"}
    assert set(contents(out / "labels")) == {"grass.txt", "launch.txt"}
    assert set(contents(out / "masks")) == {"grass.png", "launch.png", "lawn.png", "wall.png"}


def test_an_input_that_moves_to_another_class_leaves_the_old_one(door, small_tree, out):
    door(small_tree, out, **LABELLING)
    (small_tree / "cup/wall.jpg").rename(small_tree / "kitten/wall.jpg")
    door(small_tree, out, **LABELLING)
    assert listed(out) == {"cup/launch", "cup/lawn", "kitten/gravel", "kitten/lawn", "kitten/wall"}
    assert not list(out.glob("*/cup__wall.*"))


def test_an_edited_label_outlives_its_input(door, cups, out):
    door(cups, out, **LABELLING)
    (out / "labels/wall.txt").write_text("")
    (cups / "wall.jpg").unlink()
    assert "labels/wall.txt" in door(cups, out, **LABELLING)
    assert listed(out) == {"launch", "lawn"}
    assert (out / "labels/wall.txt").exists()


def test_an_empty_mount_deletes_nothing(door, small_tree, out, tmp_path):
    shutil.copytree(small_tree / "kitten", small_tree / "twin")
    door(small_tree, out, **LABELLING)
    before = outputs(out)
    (small_tree / "twin").rename(tmp_path / "away")
    (small_tree / "twin").mkdir()
    assert "no longer listed in the exports: 2" in door(small_tree, out, **LABELLING)
    assert not any(name.startswith("twin") for name in listed(out))
    assert outputs(out).keys() >= before.keys()
    (tmp_path / "away").replace(small_tree / "twin")
    door(small_tree, out, **LABELLING)
    assert outputs(out) == before


def test_a_job_on_a_subset_deletes_nothing(cups, out):
    ct.jobs.run(cups, out, **LABELLING)
    before = outputs(out)
    ct.jobs.run([cups / "lawn.jpg", cups / "wall.jpg"], out, method="appearance")
    assert listed(out) == {"lawn", "wall"}
    with pytest.warns(UserWarning, match="no longer listed"):
        ct.cosaliency([cups / "launch.jpg", cups / "wall.jpg"], "appearance").save(out, ["masks"])
    assert listed(out) == {"launch", "wall"}
    assert ct.jobs.run(cups / "wall.jpg", out, method="appearance").counts == {"skipped": 1}
    assert outputs(out).keys() >= before.keys()


def test_labels_of_an_input_that_is_out_of_reach_stay_in_the_exports(cups, out, tmp_path):
    (cups / "wall.jpg").rename(tmp_path / "wall.jpg")
    (cups / "wall.jpg").symlink_to(tmp_path / "wall.jpg")
    ct.jobs.run(cups, out, **LABELLING)
    before = outputs(out)
    (tmp_path / "wall.jpg").unlink()
    assert ct.jobs.run(cups, out, **LABELLING).counts == {"up to date": 2, "failed": 1}
    assert outputs(out) | {"index.csv": b""} == before | {"index.csv": b""}


def test_every_kind_in_the_folder_is_kept_up_to_date(door, cups, out, tmp_path):
    door(cups, out, save="maps,masks,cutouts")
    shutil.rmtree(out / "cutouts")
    door(cups, out, save="maps", method="paper", size=64)
    door(cups, tmp_path / "fresh", save="maps,masks", method="paper", size=64)
    assert outputs(out) == outputs(tmp_path / "fresh")


def test_other_photos_under_the_same_paths_are_another_job(door, cups, out):
    door(cups, out)
    before = contents(out)
    turn_over(cups)
    with pytest.raises(FileExistsError, match="a job on other inputs"):
        door(cups, out)
    assert contents(out) == before
    shutil.rmtree(out / "maps")
    door(cups, out)


def test_an_object_is_known_by_its_content(door, small_tree, cups, out, tmp_path):
    thing = tmp_path / "thing.safetensors"
    ct.jobs.fit(cups, thing, method="appearance")
    door(cups, out, thing=thing)
    door(cups, out, thing=shutil.copy(thing, tmp_path / "renamed.safetensors"))
    before = contents(out)
    ct.jobs.fit(small_tree / "kitten", thing, method="appearance", overwrite=True)
    with pytest.raises(FileExistsError, match="a search for another object"):
        door(cups, out, thing=thing)
    assert contents(out) == before
    door(cups, out, thing=thing, overwrite=True)
    assert all(float(row["presence"]) < 0.9 for row in index_rows(out).values())


def test_a_folder_holds_one_discoverys_objects(small_tree, out, tmp_path):
    assert len(ct.jobs.discover(small_tree, out, count=2, size=112).objects) == 2
    (small_tree / "cup/wall.jpg").write_bytes(b"")
    assert cosal("discover", small_tree, "-o", out, "--count", 1, "--set", "size=112") == 1
    assert [path.name for path in sorted(out.glob("object-*"))] == ["object-1", "object-1.safetensors"]
    shutil.rmtree(small_tree / "cup")
    for folder in out, tmp_path / "fresh":
        ct.jobs.discover(small_tree, folder, count=1, size=112)
    assert outputs(out).items() >= outputs(tmp_path / "fresh").items()


def test_saliency_into_a_runs_folder_is_another_job(door, cups, out, tmp_path):
    door(cups, out, save="maps,masks", export="yolo")
    before = contents(out)
    assert cosal("saliency", cups, "-o", out) == 2
    with pytest.raises(FileExistsError, match="another kind of job, run"):
        ct.jobs.saliency(cups, out)
    assert contents(out) == before
    for folder in out, tmp_path / "fresh":
        ct.jobs.saliency(cups, folder, overwrite=True)
    assert outputs(out) == outputs(tmp_path / "fresh")
    with pytest.raises(FileExistsError, match="another kind of job, saliency"):
        door(cups, out)


@pytest.mark.parametrize("through_shell", [False, True])
def test_an_image_that_is_now_skipped_has_no_labels(small_tree, out, through_shell):
    ct.jobs.run(small_tree, out, **LABELLING)
    (small_tree / "kitten/lawn.jpg").unlink()
    cosal("run", small_tree, "-o", out) if through_shell else ct.jobs.run(small_tree, out, method="appearance")
    assert index_rows(out)["kitten/gravel.jpg"]["status"].startswith("skipped")
    assert listed(out) == {"cup/launch", "cup/lawn", "cup/wall"}
    assert not list(out.glob("*/kitten__*"))


def test_a_damaged_input_is_not_listed_but_its_copy_stays(cups, out):
    ct.jobs.run(cups, out, **LABELLING)
    (cups / "wall.jpg").write_bytes(b"junk")
    assert ct.jobs.run(cups, out, method="appearance").unlisted == 1
    assert listed(out) == {"launch", "lawn"}
    assert pixels(out / "images/wall.jpg").size


def test_an_input_whose_pictures_change_their_name_keeps_no_old_ones(cups, out):
    ct.jobs.run(cups, out, **LABELLING)
    Image.open(cups / "lawn.jpg").save(cups / "wall.png")
    ct.jobs.run(cups, out, method="appearance")
    assert set(contents(out / "masks")) == {"launch.png", "lawn.png", "wall.jpg.png", "wall.png.png"}
    assert len(contents(out / "labels")) == 4


def test_an_object_replaces_only_an_object(cups, out):
    thing, photo = ct.fit(sorted(cups.iterdir()), "appearance"), (cups / "wall.jpg").read_bytes()
    for save in thing.save, lambda path: ct.jobs.fit(cups, path, method="appearance", overwrite=True):
        with pytest.raises(FileExistsError, match="is not a saved object"):
            save(cups / "wall.jpg")
        save(out)
    assert (cups / "wall.jpg").read_bytes() == photo


def test_a_file_that_joins_a_large_group_is_the_only_one_computed(cups, out, monkeypatch):
    for name, size in ("WHOLE_GROUP_SIZE", 2), ("WHOLE_SAMPLE_SIZE", 2), ("SAMPLE_SIZE", 2):
        monkeypatch.setattr(plan, name, size)
    ct.jobs.run(cups, out, method="appearance")
    entries = [plan.Entry("", f"{stem}.jpg", "") for stem in ("launch", "lawn", "wall", *"abcdefgh")]
    outside = next(one for one in entries[3:] if one not in plan.sample_of([*entries[:3], one]))
    shutil.copy(cups / "wall.jpg", cups / outside.name)
    assert ct.jobs.run(cups, out, method="appearance").counts == {"written": 1, "up to date": 3}


def test_a_damaged_ledger_loses_no_file_and_a_later_one_is_refused(cups, out):
    ct.jobs.run(cups, out, method="appearance", save="masks")
    edit(out / "masks/wall.png")
    before = outputs(out)
    (out / ".cosal/inputs/wall.rec").write_bytes(b"")
    for _ in range(2):
        assert ct.jobs.run(cups, out, method="appearance", save="masks").edited == {"masks/wall.png"}
    assert outputs(out) == before
    (out / ".cosal/job.rec").write_text('{"version": 4}')
    with pytest.raises(ValueError, match="a later release"):
        ct.jobs.run(cups, out, method="appearance")


def test_edited_outputs_among_the_inputs_are_not_taken_for_photos(small_tree):
    ct.jobs.run(small_tree, small_tree / "out", **LABELLING)
    Image.new("L", (9, 9)).save(small_tree / "out/masks/cup/wall.png")
    assert len(ct.jobs.run(small_tree, small_tree / "out", **LABELLING).rows) == 5


MINE = "0 0.1 0.1 0.9 0.1 0.5 0.9\n"


def test_an_edited_label_goes_with_its_input_to_another_name_or_class(small_tree, cups, out):
    ct.jobs.run(cups, out, **LABELLING)
    (out / "labels/wall.txt").write_text(MINE)
    assert "labels/cup__wall.txt" in ct.jobs.run([cups, small_tree / "kitten"], out, method="appearance").edited
    assert (out / "labels/wall.txt").read_text() == (out / "labels/cup__wall.txt").read_text() == MINE
    (cups / "wall.jpg").rename(small_tree / "kitten/moved.jpg")
    assert not ct.jobs.run(small_tree, out, method="appearance").outdated
    assert (out / "labels/kitten__moved.txt").read_text() == f"1{MINE[1:]}"


def test_an_edit_that_may_no_longer_fit_is_named_as_such(door, cups, out):
    door(cups, out, **LABELLING)
    edit(out / "labels/wall.txt")
    edit(out / "annotations.json")
    assert "no longer fit" not in door(cups, out, **LABELLING)
    Image.open(cups / "wall.jpg").rotate(180).save(cups / "wall.jpg")
    assert "has changed: annotations.json, labels/wall.txt" in door(cups, out, **LABELLING)


def test_an_edited_data_file_keeps_its_class_numbers_and_its_lists(small_tree, out, tmp_path):
    (small_tree / "kitten").rename(tmp_path / "kitten")
    ct.jobs.run(small_tree, out, method="appearance", export="yolo", val=0.3)
    (out / "data.yaml").write_text((out / "data.yaml").read_text() + "  1: saucer\n")
    (tmp_path / "kitten").rename(small_tree / "kitten")
    assert ct.jobs.run(small_tree, out, method="appearance", export="yolo").outdated == {"data.yaml"}
    assert (out / "labels/kitten__lawn.txt").read_text().startswith("2 ")
    assert len(yolo_images(out)) == len(yolo_images(out, "val")) == 5


def test_a_search_is_one_class_through_every_door(small_tree, cups, out, tmp_path):
    (thing,) = ct.jobs.fit(cups, tmp_path / "mug.safetensors", method="appearance").objects
    ct.jobs.find(thing, small_tree, out, export="yolo")
    before = outputs(out)
    ct.jobs.find(loaded := ct.CommonObject.load(thing), small_tree, out)
    loaded.find(sorted(small_tree.glob("*/*"), reverse=True)).save(out, ["maps"])
    assert outputs(out)["data.yaml"] == before["data.yaml"]
    loaded.find(sorted(cups.iterdir())).save(tmp_path / "unnamed", [], export="yolo")
    assert "0: object" in (tmp_path / "unnamed/data.yaml").read_text()


def test_cutouts_that_are_kept_up_to_date_stay_trimmed(cups, out, tmp_path):
    ct.jobs.run(cups, out, method="appearance", save="cutouts", trim=True)
    ct.jobs.run(cups, out, method="appearance", save="masks", size=64)
    ct.jobs.run(cups, tmp_path / "fresh", method="appearance", save="cutouts,masks", trim=True, size=64)
    assert outputs(out) == outputs(tmp_path / "fresh")


def test_an_input_that_leaves_a_moved_folder_loses_its_label(cups, out, tmp_path):
    ct.jobs.run(cups, out, **LABELLING)
    moved = cups.rename(tmp_path / "cup")
    assert ct.jobs.run(moved, out, **LABELLING).counts == {"up to date": 3}
    (moved / "wall.jpg").unlink()
    ct.jobs.run(moved, out, method="appearance")
    assert set(contents(out / "labels")) == {"launch.txt", "lawn.txt"}


@pytest.mark.parametrize(("name", "cause"), [("labels/wall.txt", "not written by cosal"), ("masks", "is a file")])
def test_even_an_empty_file_is_not_overwritten(cups, out, name, cause):
    (out / name).parent.mkdir(parents=True)
    (out / name).touch()
    with pytest.raises(FileExistsError, match=cause):
        ct.jobs.run(cups, out, **LABELLING)
