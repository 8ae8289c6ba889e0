"""Prompts as people make them: painted in any colours, in shares, a little outside, and under any spelling."""

import json
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import cosal_torch as ct
from cosal_torch.io.labels import read_mask
from cosal_torch.io.painted import read_painted_mask
from support import cosal, iou

WHITE, BLACK, RED = (255, 255, 255), (0, 0, 0), (237, 28, 36)


def painted(truth, paper, *paints):
    """With a soft edge, and each further paint on a further stripe of the object."""
    columns = np.flatnonzero(truth.any(0))
    stripes = np.interp(np.arange(truth.shape[1]), columns[[0, -1]], [0, len(paints) - 0.01]).astype(int)
    layer = Image.fromarray(np.broadcast_to(np.uint8(paints)[stripes], (*truth.shape, len(paper))).copy())
    soft = Image.fromarray(truth.numpy()).convert("L").filter(ImageFilter.GaussianBlur(0.5))
    return Image.composite(layer, Image.new(layer.mode, layer.size, paper), soft)


MASKS = {
    "red on white.png": (WHITE, RED),
    "red on white.jpg": (WHITE, RED),
    "red on white.gif": (WHITE, RED),
    "black on white.png": (WHITE, BLACK),
    "highlighter on white.jpg": (WHITE, (255, 255, 140)),
    "red on green.png": ((0, 160, 0), RED),
    "white and navy on black.png": (BLACK, WHITE, (0, 0, 90)),
    "two greys on black.jpg": (BLACK, (80, 80, 80), (200, 200, 200)),
    "black and yellow on white.png": (WHITE, BLACK, (255, 220, 0)),
    "white and charcoal on black.png": (BLACK, WHITE, (30, 30, 30)),
    "two layers of paint.png": ((0, 0, 0, 0), (*RED, 255), (0, 0, 255, 100)),
    "dark cut-out.png": ((9, 9, 9, 0), (5, 5, 5, 255), (240, 240, 240, 255), (30, 20, 10, 255)),
    "thin paint on a clear layer.png": ((255, 255, 255, 0), (*RED, 90)),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_its_painted_part(truths, tmp_path, name):
    painted(truths[0], *MASKS[name]).save(tmp_path / name)
    forms = [tmp_path / name, np.array(Image.open(tmp_path / name).convert("RGBA"))]
    assert min(iou(read_painted_mask(form), truths[0]) for form in forms) > 0.97


def test_paper_is_found_past_a_clear_pixel_a_thin_frame_or_more_bits(truths):
    on_white = np.array(painted(truths[0], (*WHITE, 255), (*RED, 255)))
    framed, chipped = on_white[..., :3].copy(), on_white.copy()
    framed[[0, -1]], chipped[:, 0] = 0, 0
    deep = Image.fromarray(np.where(truths[0], 0, 65535).astype(np.uint16))
    assert min(iou(read_painted_mask(one), truths[0]) for one in (framed, chipped, deep)) > 0.93
    for erased in (~truths[0]).float(), np.dstack([on_white[..., :3] * 0, np.where(truths[0], 0, 255).astype("uint8")]):
        with pytest.raises(ValueError, match="either of its parts"):
            read_painted_mask(erased)


@pytest.mark.parametrize("numbers", [(1, 2), (1, 50), (7, 300)])
def test_every_class_number_is_object(truths, numbers):
    labels = truths[0] * torch.where(torch.arange(400) < 120, *numbers)
    assert torch.equal(read_painted_mask(labels), truths[0])


def test_masks_that_programs_make_are_read_as_before(truths):
    close_up = ~truths[0]
    for mask in close_up, close_up.numpy().astype(np.uint8), close_up.int() * 700:
        assert torch.equal(read_painted_mask(mask), close_up)
    feathered = Image.fromarray(truths[0].numpy()).convert("L").filter(ImageFilter.GaussianBlur(12))
    assert iou(read_painted_mask(feathered), read_mask(feathered)) > 0.98


@pytest.fixture(params=["shell", "jobs", "result"])
def mask_from(request, tree, tmp_path, capsys):
    """Prompts the cup's first photo with those fields, and gives the mask that is saved for its last."""

    def run(**fields):
        out, file = tmp_path / "out", tmp_path / "prompts.json"
        file.write_text(json.dumps({"launch.jpg": fields}, default=str))
        if request.param == "result":
            ct.cosaliency(sorted((tree / "cup").iterdir()), "appearance", prompts={0: ct.Prompt(**fields)}).save(
                out, ["masks"]
            )
        elif request.param == "jobs":
            ct.jobs.run(tree / "cup", out, method="appearance", save="masks", prompts=file)
        elif cosal("run", tree / "cup", "-o", out, "--save", "masks", "--prompts", file):
            raise ValueError(capsys.readouterr().err)
        return read_mask(out / "masks/wall.png")

    return run


@pytest.mark.parametrize(
    "name", ["red on white.png", "black on white.png", "white and navy on black.png", "dark cut-out.png"]
)
def test_a_painted_mask_finds_its_object(mask_from, truths, tmp_path, name):
    painted(truths[0], *MASKS[name]).save(tmp_path / name)
    assert iou(mask_from(mask=tmp_path / name), truths[2]) > 0.9


def test_a_mask_that_could_be_either_or_is_a_photo_is_refused(mask_from, photos, tmp_path):
    either = Image.new("RGB", (400, 280), WHITE)
    either.paste(BLACK, (100, 100, 300, 280))
    for cause, mask in ("either of its parts", either), ("looks like a photo", Image.fromarray(photos[0])):
        mask.save(tmp_path / "mask.png")
        with pytest.raises(ValueError, match=cause):
            mask_from(mask=tmp_path / "mask.png")


@pytest.mark.parametrize(
    "fields",
    [
        {"box": [0.1, 0.25, 0.5, 0.8]},
        {"box": [0, 0, 1, 1]},
        {"box": [-0.01, 0.2, 1.003, 0.9]},
        {"points": [[0.3, 0.5]]},
        {"points": [[120, 140]], "negatives": [[0.9, 0.1]]},
    ],
)
def test_shares_of_the_image_are_refused_with_the_cause(mask_from, fields):
    with pytest.raises(ValueError, match=r"in shares of the image.*multiply x by 400"):
        mask_from(**fields)


def test_a_box_just_past_the_edge_is_clipped_and_a_corner_may_be_clicked(mask_from):
    clipped = mask_from(box=[0, 0, 210, 280], negatives=[[0, 0]])
    assert torch.equal(mask_from(box=[-0.4, -0.9, 210, 280.7], negatives=[[0, 0]]), clipped)
    with pytest.raises(ValueError, match="outside its image"):
        mask_from(box=[-1.5, 0, 210, 280])


@pytest.fixture(params=["shell", "jobs"])
def run_with(request, tree, tmp_path, capsys):
    """Runs the tree with that text as its prompts file, and gives the names of the prompted images."""

    def run(text):
        (tmp_path / "prompts.json").write_text(text, encoding="utf-8-sig")
        if request.param == "shell" and cosal("run", tree, "-o", tmp_path / "out", "--prompts", "~/prompts.json"):
            raise ValueError(capsys.readouterr().err)
        rows = ct.jobs.run("~/in", "~/out", method="appearance", prompts="~/prompts.json").rows
        return [row["file"] for row in rows if row["presence"] == "1.000"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        yield run


@pytest.mark.parametrize("second", ["cup/wall.jpg", r"cup\\wall.jpg", "./cup/wall.jpg"])
def test_a_key_twice_is_refused(run_with, second):
    with pytest.raises(ValueError, match=r"wall.jpg'? twice"):
        run_with(f'{{"cup/wall.jpg": {{"points": [[9, 9]]}}, "{second}": {{"points": [[140, 180]]}}}}')


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize(("key", "mask"), [(r"café\wall.jpg", r"tracé\é.png"), ("~/in/café/wall.jpg", "~/tracé/é.png")])
def test_paths_are_found_however_they_are_spelt(run_with, tree, truths, tmp_path, on_disk, typed, key, mask):
    folder, drawn = (unicodedata.normalize(on_disk, name) for name in ("café", "tracé/é.png"))
    (tree / "cup").rename(tree / folder)
    (tmp_path / drawn).parent.mkdir()
    Image.fromarray(truths[2].numpy()).save(tmp_path / drawn)
    text = unicodedata.normalize(typed, json.dumps({key: {"mask": mask}}, ensure_ascii=False))
    assert run_with(text) == [f"{folder}/wall.jpg"]
