"""The files and tensors that users bring, through every interface that takes them."""

import io
import pickle
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import cosal_torch as ct
from cosal_torch.io.images import read_image
from cosal_torch.io.labels import read_mask
from cosal_torch.io.opening import UnreadableImageError
from cosal_torch.io.originals import read_shrunk
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.runtime.checks import MAX_GROUP_SIZE
from support import EXAMPLES, WEIGHT_FREE, contents, cosal, gap, index_rows, pixels

each_method = pytest.mark.parametrize("method", WEIGHT_FREE)


def rotated(image, orientation):
    """The pixels and EXIF with which a camera would store this upright image."""
    undo = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 8: "ROTATE_270"}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    return image.transpose(Image.Transpose[undo]), {"exif": exif}


def saved_forms(image):
    """File name -> what to save, how, and the RGB image that it must be read as."""
    grey, palette = image.convert("L"), image.quantize(64)
    deep = np.array(grey).astype(np.uint16) * 257
    hidden, shown = np.array(image.convert("RGBA")), np.array(image)
    hidden[:30], shown[:30] = (255, 0, 255, 0), 128
    keyed = np.where(np.array(palette)[..., None] == 0, 128, np.array(palette.convert("RGB"))).astype(np.uint8)
    return {
        "plain.BMP": (image, {}, image),
        "two words é猫.WebP": (image, {"lossless": True}, image),
        "plain ppm.ppm": (image, {}, image),
        "32-bit.tif": (grey.convert("I"), {}, grey),
        "grey.png": (grey, {}, grey),
        "grey alpha.png": (grey.convert("LA"), {}, grey),
        "palette.gif": (palette, {}, palette),
        "cmyk.tif": (image.convert("CMYK"), {}, image),
        "16-bit.png": (Image.fromarray(deep), {}, grey),
        "16-bit big-endian.tiff": (Image.fromarray(deep.astype(">u2")), {}, grey),
        "hidden.png": (Image.fromarray(hidden), {}, Image.fromarray(shown)),
        "keyed.png": (palette, {"transparency": 0}, Image.fromarray(keyed)),
        "turned 6.png": (*rotated(image, 6), image),
        "turned 5.webp": (rotated(image, 5)[0], {**rotated(image, 5)[1], "lossless": True}, image),
        "turned 8.tif": (*rotated(image, 8), image),
    }


@pytest.fixture(scope="module")
def forms(photos, tmp_path_factory):
    """A folder of files as users save them, and one of their clean copies."""
    root = tmp_path_factory.mktemp("forms")
    for folder in "saved", "clean":
        (root / folder).mkdir()
    for name, (image, options, clean) in saved_forms(Image.fromarray(photos[0]).resize((120, 84))).items():
        image.save(root / "saved" / name, **options)
        clean.convert("RGB").save((root / "clean" / name).with_suffix(".png"))
    return sorted((root / "saved").iterdir()), sorted((root / "clean").iterdir())


def test_saved_forms_through_functions_and_datasets(forms):
    saved, clean = forms
    for path, copy in zip(saved, clean):
        assert torch.equal(read_image(path), read_image(copy)), path.name
    expected = ct.cosaliency(clean, "appearance")
    encoded = [path.read_bytes() for path in saved]
    for sources in saved, [Image.open(path) for path in saved], encoded, map(io.BytesIO, encoded):
        result = ct.cosaliency(sources, "appearance")
        assert all(map(torch.equal, [*result.maps, *result.masks()], [*expected.maps, *expected.masks()]))
    item = ct.data.GroupFolder(saved[0].parent, size=128)[0]
    assert torch.equal(item.images, expected.working.images)
    assert item.sizes == expected.sizes


@pytest.mark.parametrize(("command", "kind"), [("run", "maps"), ("saliency", "maps"), ("crop", "crops")])
def test_saved_forms_through_the_shell(forms, tmp_path, command, kind):
    for paths in forms:
        assert cosal(command, paths[0].parent, "-o", tmp_path / paths[0].parent.name) == 0
    for path in forms[1]:
        saved, clean = (read_image(tmp_path / folder / kind / path.name) for folder in ("saved", "clean"))
        assert torch.equal(saved, clean), path.name


@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_a_large_rotated_jpeg_is_upright_at_its_true_size(photos, tmp_path, orientation):
    upright = Image.fromarray(photos[0]).resize((2001, 1403))
    stored, options = rotated(upright, orientation)
    stored.save(tmp_path / "photo.JPG", quality=95, **options)
    shrunk, original = read_shrunk(tmp_path / "photo.JPG", 128)
    assert original.size == (1403, 2001)
    assert gap(shrunk, read_shrunk(upright, 128)[0]) < 1


@pytest.mark.parametrize("form", [bytes, bytearray, io.BytesIO])
def test_bytes_and_file_objects_go_wherever_a_path_does(tree, truths, tmp_path, form):
    paths, mask = sorted((tree / "cup").iterdir()), EXAMPLES / "masks/cup/launch.png"
    images, prompts = [form(path.read_bytes()) for path in paths], {0: ct.Prompt(mask=form(mask.read_bytes()))}
    expected = ct.fit(paths, "appearance", prompts={0: ct.Prompt(mask=mask)}).find(paths).cutouts()
    assert all(map(torch.equal, ct.fit(images, "appearance", prompts=prompts).find(images).cutouts(), expected))

    expected, masks = ct.cosaliency(paths, "appearance").cutouts(), [form(mask.read_bytes())] * 3
    ((batch, result),) = ct.data.predict(
        ct.CoSaliency("appearance"), pickle.loads(pickle.dumps(ct.data.GroupList([images], [masks], size=128)))
    )
    assert all(map(torch.equal, result.cutouts(), expected))
    assert batch.masks.any()
    assert ct.jobs.run(images, tmp_path / "out", method="appearance", save="cutouts", export="yolo").counts == {
        "written": 3
    }
    assert torch.equal(torch.from_numpy(pixels(tmp_path / "out/cutouts/2.png")).permute(2, 0, 1), expected[2].cpu())
    assert ct.jobs.run(images, tmp_path / "out", method="appearance", save="cutouts").counts == {"up to date": 3}

    with pytest.raises(TypeError, match="not one image"):
        ct.cosaliency(images[0], "appearance")
    with pytest.raises(UnreadableImageError, match="an image of 4 bytes: it is damaged"):
        ct.cosaliency([images[0], form(b"junk")], "appearance")
    with open(paths[0]) as text, pytest.raises(TypeError, match='open it with "rb"'):
        ct.cosaliency([text, images[0]], "appearance")


def test_arrays_and_tensors_in_any_layout_are_read_alike(photos):
    photo, expected = photos[0], read_image(photos[0])
    frozen = photo.copy()
    frozen.flags.writeable = False
    arrays = [photo / 255, photo.astype(np.uint16) * 257, frozen, photo[::-1].copy()[::-1], np.asfortranarray(photo)]
    for source in [*arrays, expected / 255, (expected / 255).half(), (expected / 255).requires_grad_()]:
        assert torch.equal(read_image(source), expected)
    assert torch.equal(read_image(photo[..., 0]), read_image(expected[:1]))


@each_method
def test_any_size_gets_a_map_of_its_own_size(photos, tmp_path, method):
    sizes = [(1, 1), (8, 2000), (2000, 8), (33, 47)]
    for height, width in sizes:
        Image.fromarray(photos[0]).resize((width, height)).save(tmp_path / f"{height}.png")
    result = ct.cosaliency([tmp_path / f"{height}.png" for height, _ in sizes], method)
    assert [one.shape for one in result.maps] == [one.shape for one in result.masks()] == sizes
    assert all(one.isfinite().all() for one in result.maps)
    assert ct.CoSaliency(method)(torch.rand(1, 2, 3, 1, 1)).masks().shape == (1, 2, 1, 1)

    kinds = ["maps", "masks", "cutouts", "overlays", "weighted"]
    assert (
        cosal("run", tmp_path, "-o", tmp_path / "out", "--method", method, "--save", ",".join(kinds), "--report") == 0
    )
    assert all(pixels(tmp_path / f"out/{kind}/{size[0]}.png").shape[:2] == size for kind in kinds for size in sizes)


def test_a_50_megapixel_photo(photos, tmp_path):
    Image.fromarray(photos[0]).resize((8660, 5774), Image.Resampling.NEAREST).save(tmp_path / "large.jpg")
    result = ct.cosaliency([tmp_path / "large.jpg", photos[1]], "appearance")
    assert result.maps[0].shape == result.masks()[0].shape == (5774, 8660)


@each_method
@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (37, 201, 90)])
def test_a_flat_image_has_a_zero_map_and_an_empty_mask(photos, method, colour):
    flat = np.full((70, 90, 3), colour, np.uint8)
    for group in [flat, flat], [flat, photos[0]], [flat, *photos[:2]]:
        result = ct.cosaliency(group, method, size=64)
        assert not result.maps[0].any()
        assert not result.masks()[0].any()
        assert all(one.isfinite().all() for one in [*result.maps, result.presence])
    assert not ct.reference.cosaliency([flat, photos[0]], method, size=64)[0].any()


@pytest.mark.parametrize("method", SINGLE_IMAGE_METHODS)
def test_flat_and_two_colour_single_images(method):
    images = torch.tensor([37, 201, 90], dtype=torch.uint8)[:, None, None].repeat(2, 1, 70, 90)
    images[1, :, :, 45:] = 0
    maps = ct.saliency(images, method)
    assert maps.isfinite().all()
    assert not maps[0].any()
    assert not ct.reference.saliency(images[0].permute(1, 2, 0).numpy(), method).any()


@each_method
def test_identical_images_show_their_object_and_not_noise(photos, truths, method):
    result = ct.cosaliency([photos[4], photos[4]], method)
    assert gap(*result.maps) < 1e-4
    assert result.maps[0][truths[4]].mean() > 3 * result.maps[0][~truths[4]].mean()
    assert result.presence.min() > 0.9
    assert gap(result.maps[0], ct.reference.cosaliency([photos[4], photos[4]], method)[0]) < 1e-4


def test_a_group_of_one_points_to_saliency(photos, tree, tmp_path, capsys):
    for call in (
        lambda images: ct.cosaliency(images, "appearance"),
        lambda images: ct.fit(images, "appearance"),
        ct.reference.cosaliency,
        lambda _: ct.CoSaliency("appearance")(torch.rand(2, 1, 3, 8, 8)),
    ):
        with pytest.raises(ValueError, match="use saliency"):
            call(photos[:1])
    (tree / "kitten/lawn.jpg").unlink()
    assert cosal("run", tree, "-o", tmp_path / "out") == 0
    assert index_rows(tmp_path / "out")["kitten/gravel.jpg"]["status"].startswith("skipped")
    assert cosal("run", tree / "kitten/gravel.jpg", "-o", tmp_path / "one") == 1
    assert "use saliency" in capsys.readouterr().err


def test_clutter_and_the_output_folder_are_ignored(tree):
    for name in ".DS_Store", "cup/._wall.jpg", "cup/Thumbs.db", "cup/notes.txt":
        (tree / name).write_text("not an image")
    (tree / "cup/loop").symlink_to(tree)
    assert ct.data.GroupFolder(tree).lengths == [3, 2]
    for out in "out", "out", "other":
        assert cosal("run", tree, "-o", tree / out) == 0
        assert len(index_rows(tree / out)) == 5
    assert cosal("run", *(tree / "cup").glob("*.*"), "-o", tree / "named") == 0


def test_names_that_would_collide_keep_their_extension(photos, tmp_path):
    for name, photo in zip(["a.jpg", "a.png", "a.jpg.png", "b.jpg", "B.bmp"], photos):
        Image.fromarray(photo).save(tmp_path / name)
    assert cosal("saliency", tmp_path, "-o", tmp_path / "out") == 0
    assert set(contents(tmp_path / "out/maps")) == {"a.jpg.png", "a.png.png", "a.jpg.png.png", "b.jpg.png", "B.bmp.png"}


def png_that_claims(width, height):
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + file.getvalue()[24:29]
    return file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"", "empty"),
        (lambda whole: b"<html>404</html>", "none of the formats"),
        (lambda whole: png_that_claims(13_000, 13_000), "160,000,000"),
        (lambda whole: png_that_claims(90_000, 90_000), "160,000,000"),
    ],
)
def test_a_bad_file_is_named_and_costs_only_itself(tree, tmp_path, capsys, damage, cause):
    bad = tree / "cup/bad.jpg"
    bad.write_bytes(damage((tree / "cup/wall.jpg").read_bytes()))
    with pytest.raises(UnreadableImageError, match=f"bad.jpg: .*{cause}"):
        ct.cosaliency([bad, tree / "cup/wall.jpg"], "appearance")
    loader = DataLoader(ct.data.GroupFolder(tree), batch_size=2, collate_fn=ct.data.collate)
    with pytest.warns(UserWarning, match=f"bad.jpg: .*{cause}"):
        assert [len(result) for _, result in ct.data.predict(ct.CoSaliency("appearance"), loader)] == [5]
    assert cosal("run", tree, "-o", tmp_path / "out") == 1
    assert "bad.jpg" in capsys.readouterr().err
    assert cause in index_rows(tmp_path / "out")["cup/bad.jpg"]["status"]
    assert len(contents(tmp_path / "out/maps")) == 5


def test_a_missing_file_is_named(photos, tmp_path, capsys):
    with pytest.raises(FileNotFoundError, match="absent"):
        ct.cosaliency([photos[0], tmp_path / "absent.jpg"], "appearance")
    assert cosal("run", tmp_path / "absent.jpg", "-o", tmp_path / "out") == 2
    assert "absent.jpg" in capsys.readouterr().err


def test_an_oversized_group_is_refused_before_any_reading():
    paths = ["absent.jpg"] * (MAX_GROUP_SIZE + 1)
    with pytest.raises(ValueError, match="at most 20,000"):
        ct.cosaliency(paths, "appearance")
    assert "at most 20,000" in ct.data.GroupList([paths])[0].failures[0].cause


def test_file_names_stay_text(tree, tmp_path):
    folder = shutil.move(tree / "kitten", tree / '=1+1 <img src=x> "#%')
    assert cosal("run", tree, "-o", tmp_path / "out", "--report") == 0
    assert index_rows(tmp_path / "out")[f"'{folder.name}/lawn.jpg"]["group"] == f"'{folder.name}"
    page = (tmp_path / "out/report.html").read_text()
    assert "<img src=x>" not in page
    assert "thumbnails/%3D1%2B1%20%3Cimg%20src%3Dx%3E%20%22%23%25/lawn.png" in page


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda images: images * 255, "divide 0..255"),
        (lambda images: (images - 0.45) / 0.22, "normalisation"),
        (lambda images: images.index_fill(2, torch.tensor(3), torch.nan), "NaN"),
        (lambda images: images.movedim(1, -1), "channels"),
        (lambda images: (images * 255).long(), "uint8"),
    ],
)
def test_wrong_tensors_get_an_error_that_names_the_cause(working, corrupt, cause):
    images, fitted = corrupt(working / 255), ct.fit(working[:2], "appearance")
    mix = ct.transforms.SaliencyMix(5)
    calls = [ct.cosaliency, ct.saliency, fitted, fitted.find, lambda batch: ct.CoSaliency("appearance")(batch[None])]
    calls += [lambda batch: ct.transforms.SalientCrop()(batch[0]), lambda batch: mix(batch, torch.arange(5))]
    for call in calls:
        with pytest.raises((ValueError, TypeError), match=cause):
            call(images)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_float_tensor_works_and_is_left_untouched(working, device, dtype):
    images = (working[:2] / 255).to(device, dtype).mT.contiguous().mT.requires_grad_()
    before, model = images.detach().clone(), ct.CoSaliency("appearance")
    with torch.autocast(device):
        result, single = model(images[None]), ct.saliency(images, "sism")
        assert result.masks().any()
    assert result.maps.dtype == single.dtype == torch.float32
    assert not result.maps.requires_grad
    assert gap(result.maps, model(working[None, :2]).maps) < 0.02
    assert gap(single, ct.saliency(working[:2], "sism")) < 0.02
    assert torch.equal(images, before)


@each_method
def test_an_empty_batch(method):
    result = ct.CoSaliency(method)(torch.zeros(0, 2, 3, 20, 30))
    assert result.maps.shape == result.masks().shape == (0, 2, 20, 30)
    assert (result.presence.shape, result.boxes().shape) == ((0, 2), (0, 2, 4))
    assert ct.saliency(torch.zeros(0, 3, 20, 30)).shape == (0, 20, 30)


def test_every_form_of_a_mask_is_the_same_mask(truths, tmp_path, capsys):
    truth = truths[0].numpy()
    ones = truth.astype(np.uint8)
    palette = Image.fromarray(ones, "P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    soft = np.where(truth, 255, 0) + np.where(truth != np.roll(truth, 1, 0), np.where(truth, -90, 90), 0)
    arrays = [truth, ones, ones * 255, ones.astype(np.uint16), soft.astype(np.uint8), np.dstack([ones * 255] * 3)]
    arrays += [np.dstack([ones * 0] * 3 + [ones * 255]), np.dstack([ones * 0 + 255] * 3 + [ones * 255])]
    for folder in "masks", "maps":
        (tmp_path / folder).mkdir()
    for index, image in enumerate([*map(Image.fromarray, arrays), palette]):
        image.save(tmp_path / f"masks/{index}.png")
        Image.fromarray(ones * 255).save(tmp_path / f"maps/{index}.png")
        assert torch.equal(read_mask(tmp_path / f"masks/{index}.png"), truths[0]), index
    assert all(torch.equal(read_mask(source), truths[0]) for source in [*arrays, truths[0], truths[0].float()])
    assert cosal("eval", tmp_path / "maps", tmp_path / "masks") == 0
    assert "iou         1.0" in capsys.readouterr().out
    assert not read_mask(ones * 0).any()
    assert read_mask(ones * 0 + 255).all()


def test_class_numbers_are_the_object_and_void_is_not():
    labels = np.array([[0, 255, 1, 1, 2, 2]], np.uint8)
    assert read_mask(labels).tolist() == [[False, False, True, True, True, True]]


def test_bicubic_overshoot_and_another_default_dtype_do_no_harm(working):
    enlarged = torch.nn.functional.interpolate(working[:2] / 255, scale_factor=1.5, mode="bicubic")
    assert enlarged.min() < -0.02
    expected = ct.CoSaliency("appearance")(enlarged.clamp(0, 1)[None]).masks()
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(ct.CoSaliency("appearance")(enlarged[None]).masks(), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def on_cuda(images):
    return ct.cosaliency(images, "appearance", device="cuda")


def test_cuda_in_a_worker_says_what_to_do(working):
    with pytest.raises(RuntimeError, match="compute in the main process"):
        next(iter(DataLoader(working, batch_size=2, collate_fn=on_cuda, num_workers=1, multiprocessing_context="fork")))
