"""Folder jobs: their outputs, and how they resume, fail and share work."""

import errno
import inspect
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image, ImageCms

import cosal_torch as ct
from cosal_torch import methods, registry
from cosal_torch.functional import mask_boxes
from cosal_torch.io.labels import read_mask
from cosal_torch.io.originals import Original
from cosal_torch.outputs import report
from support import WEIGHT_FREE, change_times, contents, cosal, gap, hwc, index_rows, iou, outputs, pixels, rewritten

COMMAND = [sys.executable, "-m", "cosal_torch"]


def test_outputs_equal_the_functions(tree, tmp_path):
    out = tmp_path / "out"
    assert cosal("run", tree, "-o", out, "--save", "maps,masks,cutouts,overlays,weighted", "--workers", 1) == 0
    result, photo = ct.cosaliency(sorted((tree / "cup").iterdir()), "appearance"), pixels(tree / "cup/wall.jpg")
    saliency, mask = result.maps[2].cpu().numpy(), result.masks()[2].cpu().numpy()
    assert gap(pixels(out / "maps/cup/wall.png"), saliency * 255) < 0.3
    assert np.array_equal(pixels(out / "masks/cup/wall.png"), mask * 255)
    assert np.array_equal(pixels(out / "cutouts/cup/wall.png"), hwc(result.cutouts()[2]))
    assert np.array_equal(pixels(out / "overlays/cup/wall.png"), hwc(result.overlays()[2]))
    assert gap(pixels(out / "weighted/cup/wall.png"), photo * saliency[..., None]) < 0.3
    assert np.array_equal(pixels(out / "overlays/cup/wall.png")[~mask], photo[~mask] // 3)
    row = index_rows(out)["cup/wall.jpg"]
    assert np.abs(np.array(row.pop("box").split(), int) - result.boxes()[2].cpu().numpy()).max() <= 300 / 128
    assert int(row.pop("area")) == pytest.approx(mask.sum(), rel=0.03)
    scores = {"presence": f"{result.presence[2]:.3f}", "confidence": f"{result.confidence[2]:.3f}"}
    size = {"width": str(mask.shape[1]), "height": str(mask.shape[0])}
    assert row == {"group": "cup", "file": "cup/wall.jpg", "status": "ok", **scores, **size}


def test_maps_alone_decode_each_photo_once_and_get_the_same_index(tree, tmp_path, monkeypatch):
    assert cosal("run", tree, "-o", tmp_path / "all", "--save", "masks,cutouts") == 0
    monkeypatch.setattr(Original, "read", None)
    assert cosal("run", tree, "-o", tmp_path / "maps") == 0
    assert index_rows(tmp_path / "maps") == index_rows(tmp_path / "all")


@pytest.mark.parametrize("method", WEIGHT_FREE)
def test_the_indexs_box_is_within_a_working_pixel_of_the_masks(tree, tmp_path, method):
    for path in tree.rglob("*.jpg"):
        Image.open(path).resize((1280, 768)).save(path)
    assert cosal("run", tree, "-o", tmp_path / "out", "--method", method, "--save", "masks") == 0
    for name, row in index_rows(tmp_path / "out").items():
        drawn = mask_boxes(read_mask((tmp_path / "out/masks" / name).with_suffix(".png"))).numpy()
        assert (np.abs(np.array(row["box"].split(), int) - drawn) <= [10, 6, 10, 6]).all(), name


def test_trimmed_cutouts_are_the_whole_ones_cropped(tree, tmp_path):
    for name, options in ("whole", []), ("trimmed", ["--trim"]):
        assert cosal("run", tree / "cup", "-o", tmp_path / name, "--save", "cutouts", *options) == 0
    whole = Image.open(tmp_path / "whole/cutouts/lawn.png")
    assert np.array_equal(pixels(tmp_path / "trimmed/cutouts/lawn.png"), whole.crop(whole.getbbox()))


def test_the_readmes_command_finds_the_true_boxes(tree, truths, tmp_path):
    assert cosal("run", tree / "cup", "-o", tmp_path / "out", "--save", "maps,cutouts") == 0
    boxes = np.array([row["box"].split() for row in index_rows(tmp_path / "out").values()], int)
    assert np.abs(boxes - [mask_boxes(truth).tolist() for truth in truths[:3]]).max() <= 5


def test_refining_redraws_a_finished_jobs_masks_as_the_function_does(tree, truths, tmp_path):
    job = tmp_path / "out", "run", tree / "kitten", "--save", "masks"
    assert rewritten(*job) == rewritten(*job, "--refine", "sam") == {"masks/gravel.png", "masks/lawn.png"}
    expected = ct.cosaliency(sorted((tree / "kitten").iterdir()), "appearance", refine="sam").masks()[1]
    mask = read_mask(tmp_path / "out/masks/lawn.png")
    assert iou(mask, expected) > 0.9999
    assert iou(mask, truths[4]) > 0.95


def test_a_crop_is_the_box_in_the_index(tree, tmp_path):
    assert cosal("crop", tree / "cup/launch.jpg", "-o", tmp_path / "out", "--aspect", "3:4") == 0
    left, top, right, bottom = map(int, index_rows(tmp_path / "out")["launch.jpg"]["box"].split())
    assert (right - left, bottom - top, left <= 40) == (210, 280, True)
    assert np.array_equal(
        pixels(tmp_path / "out/crops/launch.png"), pixels(tree / "cup/launch.jpg")[top:bottom, left:right]
    )


@pytest.mark.parametrize(
    ("inputs", "written"),
    [
        (["kitten"], {"gravel.png", "lawn.png"}),
        (["cup/wall.jpg", "kitten/lawn.jpg"], {"wall.png", "lawn.png"}),
        (["cup/lawn.jpg", "kitten/lawn.jpg"], {"cup/lawn.png", "kitten/lawn.png"}),
        (["kitten", "cup/wall.jpg", "cup/lawn.jpg"], {"kitten/gravel.png", "kitten/lawn.png", "wall.png", "lawn.png"}),
    ],
)
def test_outputs_mirror_the_inputs(tree, tmp_path, inputs, written):
    assert cosal("run", *(tree / name for name in inputs), "-o", tmp_path / "out") == 0
    assert set(contents(tmp_path / "out/maps")) == written


def test_only_what_is_missing_or_changed_is_redone(tree, tmp_path):
    out = tmp_path / "out"
    assert len(rewritten(out, "run", tree)) == 5
    first = contents(out)
    assert rewritten(out, "run", tree) == set()
    (out / "maps/cup/wall.png").unlink()
    (out / "maps/kitten/lawn.png").write_bytes(first["maps/kitten/lawn.png"][:-20])
    damaged = bytearray(first["maps/cup/lawn.png"])
    damaged[len(damaged) // 2] ^= 1
    (out / "maps/cup/lawn.png").write_bytes(damaged)
    assert rewritten(out, "run", tree) == {"maps/cup/wall.png", "maps/cup/lawn.png", "maps/kitten/lawn.png"}
    assert contents(out) == first
    assert {name.split("/")[0] for name in rewritten(out, "run", tree, "--save", "maps,masks")} == {"masks"}
    Image.open(tree / "kitten/lawn.jpg").rotate(90).save(tree / "kitten/lawn.jpg")
    assert rewritten(out, "run", tree) == {
        f"{kind}/kitten/{name}.png" for kind in ("maps", "masks") for name in ("gravel", "lawn")
    }
    assert len(rewritten(out, "run", tree, "--set", "size=64")) == 10


def test_a_file_that_goes_bad_keeps_its_pictures_and_is_taken_in_once_mended(tree, tmp_path):
    out = tmp_path / "out"
    cosal("run", tree, "-o", out)
    first = contents(out)
    (tree / "cup/wall.jpg").rename(tmp_path / "wall.jpg")
    (tree / "cup/wall.jpg").touch()
    assert cosal("run", tree, "-o", out) == 1
    assert (out / "maps/cup/wall.png").read_bytes() == first["maps/cup/wall.png"]
    (tmp_path / "wall.jpg").replace(tree / "cup/wall.jpg")
    assert cosal("run", tree, "-o", out) == 0
    assert contents(out) == first


def test_finishes_after_a_full_disk(tree, tmp_path, monkeypatch, capsys):
    cosal("run", tree, "-o", tmp_path / "whole")
    save, room = Image.Image.save, iter(range(2))

    def save_while_there_is_room(image, file, *arguments, **options):
        if next(room, None) is None:
            file.write(b"half a file")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(image, file, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "save", save_while_there_is_room)
        assert cosal("run", tree, "-o", tmp_path / "out") == 2
    assert "No space left" in capsys.readouterr().err
    assert outputs(tmp_path / "out").items() < outputs(tmp_path / "whole").items()
    assert cosal("run", tree, "-o", tmp_path / "out") == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def assert_same_results(first, second):
    assert index_rows(first) == index_rows(second)
    assert contents(first).keys() == contents(second).keys()
    assert all(gap(pixels(first / name), pixels(second / name)) < 0.01 for name in change_times(first))


def test_finishes_after_a_kill(tree, tmp_path):
    for copy in range(20):
        shutil.copytree(tree / "kitten", tree / f"copy{copy}")
    job = "run", tree, "--method=appearance", "--set=size=64", "--device=cpu"  # a GPU could finish before the kill
    with subprocess.Popen([*COMMAND, *job, "-o", tmp_path / "out"]) as process:
        while process.poll() is None and not change_times(tmp_path / "out"):
            time.sleep(0.01)
        process.kill()
    assert 0 < len(rewritten(tmp_path / "out", *job)) < 45
    cosal(*job, "-o", tmp_path / "whole")
    assert_same_results(tmp_path / "out", tmp_path / "whole")


def test_nothing_of_the_users_is_overwritten(tree, tmp_path, capsys):
    shutil.copytree(tree, tmp_path / "maps")
    (tmp_path / "masks/cup").mkdir(parents=True)
    Image.new("L", (4, 4)).save(tmp_path / "masks/cup/wall.png")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/index.csv").write_text("my,own,table")
    before = contents(tmp_path)
    assert cosal("run", tree, "-o", tree) == 2
    assert cosal("run", tmp_path / "maps", "-o", tmp_path) == 2
    assert cosal("run", tree, "-o", tmp_path, "--save", "masks") == 2
    assert cosal("run", tree, "-o", tmp_path / "other") == 2
    assert cosal("run", tree, "-o", tmp_path / "other/index.csv") == 2
    assert contents(tmp_path) == before
    assert capsys.readouterr().err.count("cosal: error") == 5


def test_a_folder_that_cannot_be_listed_costs_only_itself(tree, tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("kitten"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert cosal("run", tree, "-o", tmp_path / "out") == 1
    assert [row["status"][:6] for row in index_rows(tmp_path / "out").values()] == ["ok", "ok", "ok", "failed"]


def test_crops_keep_their_colour_profile(photos, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(photos[0]).save(tmp_path / "photo.jpg", icc_profile=profile)
    assert cosal("crop", tmp_path / "photo.jpg", "-o", tmp_path / "out") == 0
    assert Image.open(tmp_path / "out/crops/photo.png").info["icc_profile"] == profile


def test_the_report_puts_the_doubtful_first(tree, tmp_path, photos, monkeypatch):
    Image.fromarray(photos[0][..., ::-1]).save(tree / "kitten/stranger.png")
    monkeypatch.setattr(report, "IMAGES_PER_PAGE", 4)
    assert cosal("run", tree, "-o", tmp_path / "out", "--report") == 0
    first, second = ((tmp_path / "out" / name).read_text() for name in ("report.html", "report-2.html"))
    assert first.index('class="doubtful"') < first.index("stranger") < first.index("gravel") < first.index("<h2>cup")
    shown = [float(one) for one in re.findall(r"confidence (\d\.\d+)", first + second)]
    assert [shown[:3], shown[3:]] == [sorted(shown[:3]), sorted(shown[3:])]
    assert (first.count("<img"), second.count("<img")) == (4, 2)
    assert len(contents(tmp_path / "out/thumbnails")) == 6


@pytest.mark.parametrize("mistake", [["--set", "theta=1"], ["--set", "size=7"], ["--device", "tpu"]])
def test_a_bad_option_is_an_error_without_a_traceback(tree, tmp_path, capsys, mistake):
    assert cosal("run", tree, "-o", tmp_path / "out", *mistake) == 2
    assert capsys.readouterr().err.startswith("cosal: error:")


def test_help_imports_no_tensor_library_yet_lists_every_method():
    imported = subprocess.run([COMMAND[0], "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "usage: cosal" in imported.stdout
    assert not {"torch", "numpy"} & set(imported.stderr.split())
    for name, entry in registry.METHODS.items():
        assert entry.parameters == tuple(inspect.signature(methods.METHODS[name]).parameters)


def test_help_and_errors_list_a_methods_parameters(tree, tmp_path, capsys):
    assert cosal("run", tree, "-o", tmp_path / "out", "--set", "sise=64") == 2
    assert "its parameters are size, exemplars" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        cosal("run", "--help")
    assert "patch_sizes" in capsys.readouterr().out
