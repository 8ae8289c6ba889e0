"""`cosal label`'s server, and what its marks and approvals mean for later jobs."""

import errno
import json
import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import cosal_torch as ct
from cosal_torch.cli import label as command
from cosal_torch.label.caches import FeatureCache
from cosal_torch.models.backbones import MobileNet
from labelling import Client, Refused, labelling
from support import BLUE, RED, contents, cosal, discs, index_rows, iou, pixels, saved_as_pngs, yolo_images

CENTRES = [((24, 24), (70, 48)), ((68, 26), (26, 46)), ((30, 48), (72, 22)), ((66, 46), (22, 26))]
SCENES = [discs(seed, (RED, *red, 15), (BLUE, *blue, 15)) for seed, (red, blue) in enumerate(CENTRES)]
REDS, BLUES = zip(*(masks for _, masks in SCENES))
CORNER = np.s_[:3, :3]


@pytest.fixture
def inputs(tmp_path):
    return saved_as_pngs(tmp_path / "discs", [image for image, _ in SCENES])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def client(inputs, out):
    with labelling(inputs, out) as client:
        yield client


@pytest.fixture
def approved(inputs, out):
    """The first image's mask: its red disc and a dab in the corner, which no method would give."""
    with labelling(inputs, out) as client:
        client.mark(0, "point", CENTRES[0][0])
        client.mark(0, "brush", (1, 1), radius=3)
        mask = client.view(0) > 0
        client.approve(0)
    assert mask[CORNER].all()
    return mask


def run(inputs, out, **options):
    return ct.jobs.run(inputs, out, **{"method": "appearance", "save": ["masks"]} | options)


def saved_mask(out, name):
    return torch.from_numpy(pixels(out / "masks" / name) > 0)


def test_a_click_is_answered_and_spreads_and_what_changed_is_marked(client):
    client.mark(0, "point", CENTRES[0][0])
    assert iou(client.view(1) > 0, REDS[1]) > 0.8
    assert not any(client.get(f"photos/{number}")["marks"] for number in (1, 2, 3))
    client.post("photos/0/clear")
    answer = client.mark(0, "box", (54, 32), (86, 64))
    assert iou(client.picture(f"photos/0/classes?version={answer['version']}") > 0, BLUES[0]) > 0.8
    assert [row["hasChanged"] for row in client.settled()["photos"]] == [False, True, True, True]
    assert iou(client.view(1) > 0, BLUES[1]) > 0.8
    assert [row["hasChanged"] for row in client.settled()["photos"]] == [False, False, True, True]


def test_an_export_has_the_masks_that_the_page_shows(client, out):
    client.mark(0, "point", CENTRES[0][0])
    client.mark(1, "eraser", (68, 0), (68, 71), radius=3)
    client.mark(3, "absent")
    shown = [client.view(number) > 0 for number in range(4)]
    assert client.view(1, "instances").max() == 2
    assert not client.export(save=["masks", "cutouts"])["hasFailed"]
    for number, mask in enumerate(shown):
        assert torch.equal(saved_mask(out, f"{number}.png"), mask)
        assert np.array_equal(pixels(out / f"cutouts/{number}.png")[..., 3] > 127, mask)
    assert [bool(mask.any()) for mask in shown] == [True, True, True, False]


def test_a_turned_photo_is_shown_and_marked_upright_and_without_its_tags(inputs, out):
    (inputs / "0.png").unlink()
    (tags := Image.Exif()).update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "the owner"})
    Image.fromarray(SCENES[0][0]).rotate(90, expand=True).save(inputs / "0.jpg", exif=tags, quality=95)
    with labelling(inputs, out) as client:
        assert client.picture("photos/0/photo").shape == SCENES[0][0].shape
        assert b"the owner" not in client.request("photos/0/photo").content
        client.mark(0, "point", CENTRES[0][1])
        assert iou(client.view(0) > 0, BLUES[0]) > 0.8


def test_a_prompt_never_runs_the_backbone_again(inputs, out, monkeypatch):
    seen, forward = [], MobileNet.forward
    monkeypatch.setattr(MobileNet, "forward", lambda self, images: seen.append(len(images)) or forward(self, images))
    with labelling(inputs, out, "lite", parameters={"size": 128}) as client:
        client.settled()
        assert sum(seen) == len(SCENES)
        client.mark(0, "point", CENTRES[0][0])
        client.mark(0, "negative", CENTRES[0][1])
        shown, cutout = client.view(0) > 0, client.view(0, "cutout")
        client.approve(0)
        client.settled()
        assert sum(seen) == len(SCENES)
        assert shown[CENTRES[0][0][::-1]]
        assert torch.equal(client.view(0, "cutout"), cutout)
    run(inputs, out, save=["masks", "cutouts"])  # by another method
    assert torch.equal(saved_mask(out, "0.png"), shown)
    assert np.array_equal(pixels(out / "cutouts/0.png"), cutout)


def test_features_are_kept_within_their_limit():
    computed = []

    def doubled(rows):
        computed.append(len(rows))
        return 2 * rows

    rows = torch.rand(10, 100)
    cached = FeatureCache(most_bytes=4 * rows[0].nbytes).around(doubled)
    assert torch.equal(cached(rows), 2 * rows)
    assert torch.equal(cached(rows.flip(0)), 2 * rows.flip(0))
    assert computed == [10, 6]


def test_the_version_that_was_seen_is_the_one_approved(client):
    client.mark(0, "point", CENTRES[0][0])
    seen, version = client.view(1), client.get("photos/1")["version"]
    client.post("photos/0/clear")
    client.mark(0, "point", CENTRES[0][1])
    assert not torch.equal(client.view(1), seen)
    client.post("approve", versions={1: version})
    assert torch.equal(client.view(1), seen)
    with pytest.raises(Refused, match="withdraw the approval"):
        client.mark(1, "point", (5, 5))
    client.post("withdraw", numbers=[1])
    assert iou(client.view(1) > 0, BLUES[1]) > 0.8


@pytest.mark.parametrize("options", [{}, {"method": "paper"}, {"prompts": {"0.png": ct.Prompt(points=[(70, 48)])}}])
def test_an_approved_mask_outlasts_any_run_and_teaches(approved, inputs, out, options):
    run(inputs, out)
    Image.new("L", (96, 72), 255).save(out / "masks/0.png")
    summary = run(inputs, out, overwrite=True, save=["masks", "maps", "overlays"], **options)
    assert torch.equal(saved_mask(out, "0.png"), approved)
    assert [row["approved"] for row in summary.rows] == ["yes", "", "", ""]
    if "method" not in options:
        assert iou(saved_mask(out, "2.png"), REDS[2]) > 0.8
        assert run(inputs, out).counts == {"up to date": 4}


def test_an_approved_mask_outlasts_a_search_and_a_saved_result(approved, inputs, out):
    paths = sorted(inputs.iterdir())
    blue = ct.fit(paths, "appearance", prompts={0: ct.Prompt(points=[CENTRES[0][1]], label="blue")})
    ct.jobs.find(blue, inputs, out, save=["masks"], export=["coco"])
    assert torch.equal(saved_mask(out, "0.png"), approved)
    ct.cosaliency(paths, "appearance").save(out, ["masks"], overwrite=True)
    assert torch.equal(saved_mask(out, "0.png"), approved)


def test_exports_say_what_was_approved_and_can_be_limited_to_it(approved, inputs, out):
    job = "run", inputs, "-o", out, "--method=appearance"
    assert cosal(*job, "--export=coco,yolo") == 0
    coco = json.loads((out / "annotations.json").read_text())
    assert [image["approved"] for image in coco["images"]] == [True, False, False, False]
    assert sum(one["area"] for one in coco["annotations"] if one["approved"]) == approved.sum()
    assert (out / "images-approved.txt").read_text() == "./images/0.png\n"

    for options in ["--export=coco,yolo", "--approved-only"], []:  # a job that names no export keeps the limit
        assert cosal(*job, *options) == 0
        assert [image["input"] for image in json.loads((out / "annotations.json").read_text())["images"]] == ["0.png"]
        assert yolo_images(out) == [out / "images/0.png"]
        assert os.listdir(out / "labels") == ["0.txt"]
        assert len(index_rows(out)) == 4
    assert cosal(*job, "--export=yolo") == 0
    assert len(yolo_images(out)) == 4


def test_approved_only_needs_an_export_and_an_approval(inputs, out):
    with pytest.raises(ValueError, match="needs an export"):
        run(inputs, out, approved_only=True)
    with pytest.raises(ValueError, match="no mask of these inputs is approved"):
        run(inputs, out, approved_only=True, export=["coco"])


def test_prompts_reads_the_marks(approved, inputs, out, tmp_path):
    run(inputs, tmp_path / "other", prompts=out / "marks.json")
    assert torch.equal(saved_mask(tmp_path / "other", "0.png"), approved)
    ct.jobs.fit(inputs, tmp_path / "red.safetensors", method="appearance", prompts=out / "marks.json")
    assert iou(ct.CommonObject.load(tmp_path / "red.safetensors").find([SCENES[1][0]]).masks()[0], REDS[1]) > 0.8


def test_marks_follow_a_photo_and_not_its_name(approved, inputs, out):
    (inputs / "0.png").rename(inputs / "renamed.png")
    Image.fromarray(SCENES[1][0][::-1]).save(inputs / "0.png")
    assert {row["file"] for row in run(inputs, out).rows if row["approved"]} == {"renamed.png"}
    assert torch.equal(saved_mask(out, "renamed.png"), approved)

    (inputs / "renamed.png").rename(away := inputs.parent / "away.png")
    assert "changed since they were marked or approved, so that no longer counts: 0.png" in next(
        run(inputs, out).notices()
    )
    with labelling(inputs, out) as client:
        client.mark(0, "absent")
    away.rename(inputs / "back.png")
    run(inputs, out)
    assert torch.equal(saved_mask(out, "back.png"), approved)


def test_classes_are_named_marked_exported_and_fitted(client, out):
    client.post("classes", group=0, old="discs", name="=red")
    client.post("classes", group=0, name="other")
    client.mark(0, "point", CENTRES[0][0], label="=red")
    client.mark(0, "point", CENTRES[0][1], label="other")
    client.approve(0)
    client.post("classes", group=0, old="other", name="<blue>")
    with pytest.raises(Refused, match="a class of that name already"):
        client.post("classes", group=0, name="=red")
    for number in 0, 2:
        assert iou(client.view(number) == 1, REDS[number]) > 0.8
        assert iou(client.view(number) == 2, BLUES[number]) > 0.8
    assert not client.export(export=["coco"])["hasFailed"]
    coco = json.loads((out / "annotations.json").read_text())
    names = {one["id"]: one["name"] for one in coco["categories"]}
    lefts = {names[one["category_id"]]: one["bbox"][0] for one in coco["annotations"] if one["approved"]}
    assert lefts["=red"] < lefts["<blue>"]

    assert set(ct.Classes.load(first := client.post("fit")).labels) == {"=red", "<blue>"}
    assert client.post("fit") == first
    client.mark(1, "negative", (5, 60))
    assert client.post("fit") != first


def test_undo_and_redo_are_saved_too(client, out):
    client.mark(0, "point", (24, 24))
    before = (out / "marks.json").read_bytes()
    client.mark(0, "absent")
    assert client.get("photos/0")["marks"] == [{"tool": "absent"}]
    after = (out / "marks.json").read_bytes()
    assert client.post("undo") == [0]
    assert (out / "marks.json").read_bytes() == before
    assert client.post("redo") == [0]
    assert (out / "marks.json").read_bytes() == after
    assert client.post("redo") == []


def test_a_large_group_is_begun_by_a_part_and_ends_as_a_job_would(inputs, out, monkeypatch):
    monkeypatch.setattr("cosal_torch.label.support.SAMPLE_SIZE", 3)
    monkeypatch.setattr("cosal_torch.label.support._FIRST_SAMPLE_SIZE", 2)
    with labelling(inputs, out) as client:
        shown = [client.view(number) > 0 for number in range(4)]
        assert not any(row["hasChanged"] for row in client.settled()["photos"])
    run(inputs, out)
    assert all(torch.equal(saved_mask(out, f"{number}.png"), mask) for number, mask in enumerate(shown))


def test_a_full_disk_is_named_and_changes_nothing(client, out, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    client.mark(0, "point", (24, 24))
    before = contents(out)
    monkeypatch.setattr(os, "fsync", full)
    for step in lambda: client.mark(0, "absent"), lambda: client.approve(0), lambda: client.post("undo"):
        with pytest.raises(Refused, match="so it was not done: No space left"):
            step()
    assert contents(out) == before
    assert client.get("photos/0")["marks"] == [{"tool": "point", "at": [[24, 24]]}]


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("photos/0/mark", {"tool": "lasso"}, "400 a mark's tool must be one of"),
        ("photos/0/mark", {"tool": "point", "at": [[96, 0]]}, "400 a mark's x must be"),
        ("photos/0/mark", {"tool": "point", "at": [5, 5]}, "400 a mark's positions must be"),
        ("photos/0/mark", {"tool": "box", "at": [[9, 9], [9, 20]]}, "400 a prompt's box is empty"),
        ("photos/0/mark", {"tool": "absent", "label": "cup"}, "400 a mark's class must be one of discs"),
        ("photos/4/mark", {"tool": "absent"}, "404 There is no photo"),
        ("approve", {"versions": {"0": 99}}, "400 .* look again"),
        ("classes", {"group": 0, "name": "two\nlines"}, "400 .* a line of text"),
        ("export", {"out": "elsewhere"}, "400 the request's out"),
    ],
)
def test_a_bad_request_is_named_and_saves_nothing(client, out, path, body, complaint):
    with pytest.raises(Refused, match=complaint):
        client.post(path, **body)
    assert not (out / "marks.json").exists()


def test_only_its_own_page_is_answered(client):
    origin = "http://" + urlsplit(client.address).netloc
    assert urlsplit(client.address).hostname == "127.0.0.1"
    for path in "/", "/folder", "/page/main.js", "/wrong/photos/0/photo", "/é/":
        assert client.request(origin + path).status_code == 403
    for headers in {"Host": "photos.example"}, {"Origin": "http://photos.example"}, {"Origin": "null"}:
        assert client.request("undo", {}, headers=headers).status_code == 403
    tunnelled = client.request("undo", {}, headers={"Host": "localhost:9", "Origin": "http://localhost:9"})
    assert tunnelled.ok
    assert "default-src 'self'" in tunnelled.headers["Content-Security-Policy"]
    for path in "photos/0.png/photo", "page/..%2Froutes.py", "marks.json":
        assert client.request(path).status_code in (403, 404)
    assert client.request(client.single_use).url == client.address
    assert client.request(client.single_use).status_code == 403


def test_it_refuses_to_start_where_work_could_be_lost(client, inputs, out, tmp_path, capsys):
    def complaint(command, folder, *options):
        assert cosal(command, inputs, "-o", folder, "--method=appearance", *options) == 2
        return capsys.readouterr().err

    assert "another job is writing" in complaint("label", out)
    assert "cannot listen on port" in complaint("label", tmp_path / "busy", "--port", urlsplit(client.address).port)
    (folder := tmp_path / "other").mkdir()
    (folder / "marks.json").write_text('{"mine": 1}')
    assert "was not written by cosal" in complaint("label", folder)
    (folder / "marks.json").write_text('{"format": "cosal marks", "version": 2}')
    assert "upgrade cosal_torch" in complaint("label", folder)
    (folder / "marks.json").write_text('{"format": "cosal ma')
    assert "is damaged" in complaint("run", folder, "--overwrite")


def test_a_lost_approved_mask_is_named_and_not_replaced_by_a_guess(approved, inputs, out):
    run(inputs, out)
    next((out / "approved").iterdir()).write_bytes(b"")
    assert "is damaged; restore it, or withdraw" in run(inputs, out, method="paper").problems["0.png"].cause
    assert torch.equal(saved_mask(out, "0.png"), approved)


def test_without_the_extra_it_names_the_command_to_run(inputs, out, monkeypatch, capsys):
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    assert cosal("label", inputs, "-o", out) == 2
    assert 'pip install ".[label]"' in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
def test_the_command_prints_its_address_and_a_kill_loses_nothing(inputs, out):
    arguments = ["-m", "cosal_torch", "label", inputs, "-o", out, "--method=appearance", "--no-browser"]
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            Client((server.stdout.readline().strip(), None)).mark(2, "point", (30, 48))
        finally:
            server.send_signal(signal.SIGKILL)
    with labelling(inputs, out) as client:
        assert client.get("photos/2")["marks"] == [{"tool": "point", "at": [[30, 48]]}]
