"""Training labels, read back as their trainers read them."""

import io
import json
import shutil

import cv2
import numpy as np
import pycocotools.mask
import pytest
import skimage
import supervision
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from pycocotools.coco import COCO
from torchvision.datasets import CocoDetection

import cosal_torch as ct
from cosal_torch.bench.scenes import scenes
from cosal_torch.io.containers import without_metadata
from cosal_torch.io.images import read_image
from cosal_torch.outputs import split
from cosal_torch.outputs.annotations import polygon
from cosal_torch.outputs.names import Listing, class_names, name_outputs
from support import contents, cosal, gap, hwc, index_rows, iou, pixels, yolo_images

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


@given(masks)
def test_one_polygon_holds_every_piece_and_hole(mask):
    assert np.array_equal(filled(polygon(mask, 0.05), mask.shape), mask)


def test_coco_labels_are_the_instances(tree, tmp_path):
    Image.new("RGB", (30, 20)).save(tree / "cup/blank.png")
    assert cosal("run", tree, "-o", tmp_path / "out", *JOB) == 0
    labels = COCO(tmp_path / "out/annotations.json")
    assert [image["input"] for image in labels.imgs.values()] == list(index_rows(tmp_path / "out"))
    assert labels.getAnnIds(1) == []
    found = ct.cosaliency(sorted((tree / "kitten").iterdir()), "appearance").instances()[1]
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
    images = list((out / data["train"]).glob("*"))
    assert len(images) == 6
    for path in images:
        name = path.relative_to(out / "images")
        number, *shares = (out / "labels" / name).with_suffix(".txt").read_text().split()
        height, width, _ = cv2.imread(str(path)).shape
        mask = filled(np.array(shares, float).reshape(-1, 2) * [width, height], (height, width))
        group, _, stem = path.stem.partition("__")
        assert data["names"][int(number)] == group
        assert iou(torch.from_numpy(mask), torch.from_numpy(pixels(out / "masks" / group / f"{stem}.png") > 0)) > 0.995


def test_labels_survive_resuming_and_added_groups(tree, tmp_path):
    out = tmp_path / "out"
    assert cosal("run", tree, "-o", out, *JOB) == 0
    whole = contents(out)
    for name in "annotations.json", "labels/cup__wall.txt", "instances/kitten/lawn.png", "images/cup__lawn.jpg":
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


@pytest.mark.parametrize("name", ["annotations.json", "data.yaml", "labels/cup__wall.txt"])
def test_the_users_own_labels_are_not_replaced(tree, tmp_path, name):
    (tmp_path / "out/labels").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    assert cosal("run", tree, "-o", tmp_path / "out", *JOB) == 2
    assert contents(tmp_path / "out") == {name: b"mine"}


SECRET = "a secret owner"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def tags(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, SECRET
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = SECRET.encode()
    return {"exif": exif, "icc_profile": PROFILE, "xmp": SECRET.encode(), "comment": SECRET}


@pytest.fixture
def phone_photos(photos, truths, tmp_path):
    """A folder of cups with tags, as cameras save them, and each one's true mask by its name."""
    folder, text = tmp_path / "in/images", PngImagePlugin.PngInfo()
    folder.mkdir(parents=True)
    text.add_text("Author", SECRET)
    launch, lawn, wall = (Image.fromarray(photo) for photo in photos[:3])
    launch.save(folder / "plain.jpg", quality=90, **tags())
    with open(folder / "plain.jpg", "ab") as file:
        file.write(f"a motion photo's video, by {SECRET}".encode())
    lawn.save(folder / "progressive.JPEG", progressive=True, quality=90, **tags())
    wall.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.jpg", quality=95, **tags(6))
    wall.save(folder / "lossless.png", pnginfo=text, **tags())
    launch.transpose(Image.Transpose.ROTATE_270).save(folder / "sideways.webp", lossless=True, **tags(8))
    pytest.importorskip("pillow_heif").register_heif_opener()
    lawn.transpose(Image.Transpose.ROTATE_90).save(
        folder / "phone.heic", quality=90, **tags(6) | {"exif": tags(6)["exif"].tobytes()}
    )
    names = "plain", "progressive", "turned", "lossless", "sideways", "phone"
    return folder, {name: truths[place] for name, place in zip(names, [0, 1, 2, 2, 0, 1])}


def test_copies_are_upright_and_carry_only_their_colour_profile(door, phone_photos, tmp_path):
    folder, out = phone_photos[0], tmp_path / "out"
    door(folder, out, export="coco,yolo")
    assert not any(SECRET.encode() in data for data in contents(out).values())
    for source in folder.iterdir():
        (path,) = (out / "images").glob(f"{source.stem}.*")
        with Image.open(path) as copy:
            assert not copy.getexif()
            assert set(copy.info) <= {
                "icc_profile",
                "jfif",
                "jfif_version",
                "jfif_unit",
                "jfif_density",
                "progressive",
                "progression",
            }
            assert copy.info["icc_profile"] == PROFILE
            must_be_encoded = source.stem in ("turned", "phone")
            assert gap(np.array(copy), hwc(read_image(source))) <= (2 if must_be_encoded else 0)
    assert (out / "images/plain.jpg").read_bytes()[-5000:] in (folder / "plain.jpg").read_bytes()


@given(st.sampled_from(["L", "RGB"]), st.booleans(), st.integers(0, 3), st.binary(max_size=30))
def test_a_jpeg_without_its_metadata_has_the_same_pixels(photos, mode, progressive, restarts, junk):
    options = {"progressive": progressive, "restart_marker_rows": restarts, "comment": b"\xff\xd9\xff\xda" + junk}
    Image.fromarray(photos[0][:40, :50]).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    bare = without_metadata(file.getvalue() + junk)
    assert np.array_equal(pixels(io.BytesIO(bare)), pixels(file))
    assert "comment" not in Image.open(io.BytesIO(bare)).info


def test_every_image_loads_with_its_labels_on_the_right_pixels(door, phone_photos, tmp_path):
    (folder, truths), out = phone_photos, tmp_path / "out"
    (folder / "below").mkdir()
    for name in "plain.jpg", "turned.jpg":
        shutil.copy(folder / name, folder / "below")
    door(folder.parent, out, export="coco,yolo")
    loaded = []
    for annotations in "annotations.json", "annotations/instances_default.json":
        dataset = CocoDetection(out / "images", out / annotations)
        for number, (image, objects) in zip(dataset.ids, dataset):
            mask = sum(map(dataset.coco.annToMask, objects))
            loaded.append((dataset.coco.imgs[number]["file_name"], np.array(image), mask))
    for dataset in (
        supervision.DetectionDataset.from_coco(out / "images", out / "annotations.json", force_masks=True),
        supervision.DetectionDataset.from_yolo(out / "images", out / "labels", out / "data.yaml", force_masks=True),
    ):
        loaded += [(path, image, found.mask.sum(0)) for path, image, found in dataset]
    assert len(loaded) == 4 * 8
    for name, image, mask in loaded:
        truth = truths[name.rpartition(".")[0].split("/")[-1].split("__")[-1]]
        assert image.shape[:2] == truth.shape
        assert iou(torch.from_numpy(mask > 0), truth) > 0.9, name
    for path in yolo_images(out):  # as Ultralytics finds a label
        assert (out / "labels").samefile("/labels/".join(str(path).rsplit("/images/", 1)).rpartition("/")[0])


def test_editors_find_polygons_where_they_look(small_tree, tmp_path):
    ct.jobs.run(small_tree, tmp_path, method="appearance", export="coco")
    stored = json.loads((tmp_path / "annotations/instances_default.json").read_text())
    assert [len(one["segmentation"]) for one in stored["annotations"]] == [1] * 5
    ct.jobs.run(small_tree, tmp_path, method="appearance", export="coco", val=0.4)
    assert sorted(contents(tmp_path / "annotations")) == ["instances_train.json", "instances_val.json"]


def test_one_class_in_two_splits_is_one_class(door, small_tree, tmp_path):
    for side in "train", "val":
        shutil.copytree(small_tree / "cup", tmp_path / "set" / side / "can")
    door(tmp_path / "set", tmp_path / "out", export="coco,yolo")
    assert [one["name"] for one in COCO(tmp_path / "out/annotations.json").cats.values()] == ["can"]
    assert {path.read_text()[0] for path in (tmp_path / "out/labels").iterdir()} == {"0"}


@pytest.mark.parametrize(
    ("groups", "classes"),
    [
        (["Train2017/can", "valid/can", "test/train"], ["can", "can", "train"]),
        (["can/train", "can/val", "cup/train"], ["can", "can", "cup"]),
        (["train_data/can", "dev/can", "eval/can"], ["can"] * 3),
        (["vehicles/train", "vehicles/car", "train"], ["vehicles/train", "vehicles/car", "train"]),
        (["shoes/red", "bags/red"], ["shoes/red", "bags/red"]),
    ],
)
def test_only_the_folders_of_splits_are_left_out_of_a_class(groups, classes):
    assert class_names(groups) == classes


def test_exported_names_are_distinct_short_and_on_one_line():
    groups = {".": ["a__b.jpg"], "a": ["a/b.jpg", "a/B.png", "a/two\nlines.jpg"], "c" * 250: ["c" * 250 + "/d.jpg"]}
    folders = name_outputs([Listing(name, [f"/in/{one}" for one in names], names) for name, names in groups.items()])
    exported = [entry.exported for folder in folders for entry in folder.entries]
    assert len({name.casefold().rpartition(".")[0] for name in exported}) == 5
    assert all(name.isprintable() and len(name) < 250 for name in exported)


def sides(out):
    return {path.stem: side for side in ("train", "val") for path in yolo_images(out, side)}


def add_scenes(folder, count, seed):
    folder.mkdir(parents=True, exist_ok=True)
    for place, image in enumerate(scenes(1, count, 48, seed)[0]):
        Image.fromarray(np.roll(hwc(image), 7 * place, (0, 1))).save(folder / f"{seed}-{place}.png")


def test_a_split_is_within_each_class_and_lasts_and_keeps_near_copies_together(door, tmp_path):
    inputs, out = tmp_path / "in", tmp_path / "out"
    add_scenes(inputs / "a", 20, seed=1)
    door(inputs, out, export="coco,yolo", val=0.2, size=32)
    first = sides(out)
    assert list(first.values()).count("val") == 4
    in_coco = COCO(out / "annotations/instances_val.json").imgs.values()
    assert [
        out / "images" / one["file_name"] for one in sorted(in_coco, key=lambda one: one["file_name"])
    ] == yolo_images(out, "val")

    for path in list((inputs / "a").iterdir()):
        Image.open(path).resize((60, 60), box=(1, 0, 48, 47)).save(path.with_name(f"{path.stem}-copy.jpg"))
    add_scenes(inputs / "a", 10, seed=2)
    door(inputs, out, export="coco,yolo", val=0.2, size=32)
    second = sides(out)
    assert all(second[name] == second[f"{name}-copy"] == side for name, side in first.items())
    assert list(second.values()).count("val") == 10


def test_each_class_is_on_both_sides(tmp_path):
    for seed, count in enumerate([2, 5, 10]):
        add_scenes(tmp_path / f"in/{count}", count, seed)
    ct.jobs.run(tmp_path / "in", tmp_path / "out", method="appearance", export="yolo", val=0.2, size=32)
    assert sorted(path.name.split("__")[0] for path in yolo_images(tmp_path / "out", "val")) == ["10", "10", "2", "5"]
    ct.jobs.run(tmp_path / "in", tmp_path / "out", method="appearance", size=48)
    assert len(yolo_images(tmp_path / "out", "val")) == 4


def test_a_set_of_nothing_but_copies_says_that_it_has_no_validation(photos, tmp_path):
    with pytest.warns(UserWarning, match="no image could be held out"):
        assert ct.cosaliency([photos[0]] * 4, "appearance").save(tmp_path, [], export="yolo", val=0.5).held_out == 0


def test_near_copies_are_found_in_a_set_too_large_to_compare_whole(monkeypatch):
    monkeypatch.setattr(split, "_CELL", 50)
    originals = torch.randn(400, 64) * 20
    signatures = torch.cat([originals, originals + 3 * torch.randn(400, 64)]).to(torch.int8)
    sets = split.near_copy_sets(signatures, torch.zeros(800))
    assert np.array_equal(sets[:400], sets[400:])
    assert len(set(sets)) == 400
