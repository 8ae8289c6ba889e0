"""Training labels, read back as their trainers read them."""

import shutil

import cv2
import numpy as np
import pycocotools.mask
import pytest
import skimage
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import cosal_torch as ct
from cosal_torch.outputs.annotations import packed, polygon, run_lengths
from support import contents, cosal, index_rows, iou, pixels

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

JOB = "--export", "coco,yolo", "--save", "masks"
masks = st.builds(
    lambda seed, height, width, filled: np.random.default_rng(seed).random((height, width)) < filled,
    st.integers(0, 99),
    st.integers(1, 20),
    st.integers(1, 20),
    st.floats(0.1, 1),
).filter(np.any)


def filled(points, shape):
    """By the even-odd rule at the pixels' centres."""
    centres = np.indices(shape).reshape(2, -1).T[:, ::-1] + [0.5001, 0.5003]
    return skimage.measure.points_in_poly(centres, points).reshape(shape)


@given(masks, st.integers(0, 2), st.integers(0, 900))
def test_run_lengths_are_pycocotools(crop, top, left):
    mask = np.pad(crop, ((top, top), (left, 0)))
    expected = pycocotools.mask.encode(np.asfortranarray(mask))["counts"].decode()
    assert packed(run_lengths(crop, left, top, *mask.shape)) == expected


@given(masks)
def test_one_polygon_holds_every_piece_and_hole(mask):
    assert np.array_equal(filled(polygon(mask, 0.05), mask.shape), mask)


def test_coco_labels_are_the_instances(tree, tmp_path):
    Image.new("RGB", (30, 20)).save(tree / "cup/blank.png")
    assert cosal("run", tree, "-o", tmp_path / "out", *JOB) == 0
    labels = COCO(tmp_path / "out/annotations.json")
    assert [image["file_name"] for image in labels.imgs.values()] == list(index_rows(tmp_path / "out"))
    assert labels.getAnnIds(1) == []
    found = ct.cosaliency(sorted((tree / "kitten").iterdir())).instances()[1]
    (annotation,) = labels.loadAnns(labels.getAnnIds(6))
    assert labels.cats[annotation["category_id"]]["name"] == "kitten"
    assert np.array_equal(labels.annToMask(annotation), found["masks"][0, 0].cpu())
    assert annotation["bbox"] == pycocotools.mask.toBbox(annotation["segmentation"]).tolist()
    assert annotation["area"] == found["masks"].sum()


def test_yolo_labels_lie_on_their_images(tree, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(tree / "cup/lawn.jpg").transpose(Image.Transpose.ROTATE_90).save(tree / "cup/lawn.jpg", exif=exif)
    Image.open(tree / "cup/wall.jpg").save(tree / "cup/wall.bmp")
    shutil.move(tree / "kitten", tree / 'no: "kitten" é')
    out = tmp_path / "out"
    assert cosal("run", tree, "-o", out, *JOB) == 0
    data = yaml.safe_load((out / "data.yaml").read_text(encoding="utf-8"))
    assert data["names"] == {0: "cup", 1: 'no: "kitten" é'}
    images = list((out / data["train"]).glob("*/*"))
    assert len(images) == 6
    for path in images:
        name = path.relative_to(out / "images")
        number, *shares = (out / "labels" / name).with_suffix(".txt").read_text().split()
        height, width, _ = cv2.imread(str(path)).shape
        mask = filled(np.array(shares, float).reshape(-1, 2) * [width, height], (height, width))
        assert data["names"][int(number)] == path.parent.name
        assert (
            iou(torch.from_numpy(mask), torch.from_numpy(pixels((out / "masks" / name).with_suffix(".png")) > 0))
            > 0.995
        )


def test_labels_survive_resuming_and_added_groups(tree, tmp_path):
    out = tmp_path / "out"
    assert cosal("run", tree, "-o", out, *JOB) == 0
    whole = contents(out)
    for name in "annotations.json", "labels/cup/wall.txt", "instances/kitten/lawn.png", "images/cup/lawn.jpg":
        (out / name).unlink()
    assert cosal("run", tree, "-o", out, *JOB) == 0
    assert contents(out) == whole
    shutil.copytree(tree / "cup", tree / "a first")
    assert cosal("run", tree, "-o", out, *JOB) == 0
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == {0: "cup", 1: "kitten", 2: "a first"}
    assert len(COCO(out / "annotations.json").imgs) == 8


def test_a_lone_folders_class_is_named_after_it(tree, tmp_path):
    assert cosal("run", tree / "kitten", "-o", tmp_path / "out", *JOB) == 0
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {0: "kitten"}
    assert COCO(tmp_path / "out/annotations.json").cats == {1: {"id": 1, "name": "kitten"}}


@pytest.mark.parametrize("name", ["annotations.json", "data.yaml", "labels/cup/wall.txt"])
def test_the_users_own_labels_are_not_replaced(tree, tmp_path, name):
    (tmp_path / "out/labels/cup").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    assert cosal("run", tree, "-o", tmp_path / "out", *JOB) == 2
    assert contents(tmp_path / "out") == {name: b"mine"}
