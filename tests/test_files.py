"""Files of more bits, other profiles and odd metadata, and masks in other palettes."""

import io
import json
import struct
import sys

import cv2
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

import cosal_torch as ct
from cosal_torch.io.images import read_image
from cosal_torch.io.labels import read_mask
from cosal_torch.io.opening import UnreadableImageError
from cosal_torch.io.originals import read_shrunk
from support import ROOT, cosal, gap, index_rows, iou, pixels


@pytest.fixture(scope="module")
def photo(photos):
    return np.array(Image.fromarray(photos[0]).resize((60, 42)))


def deepened(levels, bits):
    return np.round(levels * ((2**bits - 1) / 255)).astype(np.uint16)


WRITERS = {
    "colour.png": lambda path, deep: cv2.imwrite(str(path), deep[..., ::-1]),
    "colour.ppm": lambda path, deep: cv2.imwrite(str(path), deep[..., ::-1]),
    "colour.tif": tifffile.imwrite,
    "big-endian.tif": lambda path, deep: tifffile.imwrite(path, deep, byteorder=">"),
    "packed.tif": lambda path, deep: tifffile.imwrite(path, deep, compression="zlib"),
    "packed big-endian.tif": lambda path, deep: tifffile.imwrite(path, deep, byteorder=">", compression="zlib"),
    "alpha.png": lambda path, deep: cv2.imwrite(str(path), np.dstack([deep[..., ::-1], deep[..., :1] | 65535])),
    "grey.png": lambda path, deep: Image.fromarray(deep[..., 0]).save(path),
    "grey.pgm": lambda path, deep: cv2.imwrite(str(path), deep[..., 0]),
    "grey.tif": lambda path, deep: tifffile.imwrite(path, deep[..., 0]),
    "grey 32-bit.tif": lambda path, deep: tifffile.imwrite(path, deep[..., 0].astype(np.uint32)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_deep_samples_equal_their_8_bit_copy(photo, tmp_path, name):
    for bits in 10, 12, 14, 16:
        WRITERS[name](tmp_path / name, deepened(photo, bits))
        expected = read_image(photo[..., 0] if "grey" in name else photo)
        assert torch.equal(read_image(tmp_path / name), expected), bits
        assert torch.equal(read_image(Image.open(tmp_path / name)), expected), bits
        assert torch.equal(read_image(deepened(photo, bits)), read_image(photo))


def test_12_bit_photos_get_their_masks_through_every_interface(photos, tmp_path):
    for place, one in enumerate(photos[:2]):
        tifffile.imwrite(tmp_path / f"{place}.tif", deepened(one, 12))
    expected = list(ct.cosaliency(photos[:2], "appearance", device="cpu").masks())
    for sources in (
        sorted(tmp_path.iterdir()),
        [torch.from_numpy(deepened(one, 12)).permute(2, 0, 1) for one in photos[:2]],
    ):
        assert all(map(torch.equal, ct.cosaliency(sources, "appearance", device="cpu").masks(), expected))
    assert cosal("run", tmp_path, "-o", tmp_path / "out", "--save", "masks", "--device", "cpu") == 0
    assert np.array_equal(pixels(tmp_path / "out/masks/1.png") > 0, expected[1])


def test_a_declared_depth_is_believed(photo, tmp_path):
    dark, chunks = photo[..., 0] // 8, PngImagePlugin.PngInfo()
    chunks.add(b"sBIT", b"\x0e")
    Image.fromarray(deepened(dark, 14)).save(tmp_path / "unscaled.png", pnginfo=chunks)
    Image.fromarray(deepened(photo[..., 0], 16)).save(tmp_path / "scaled.png", pnginfo=chunks)
    tifffile.imwrite(tmp_path / "dark.tif", deepened(dark, 14), extratags=[(281, "H", 1, 2**14 - 1)])
    (tmp_path / "dark.pgm").write_bytes(b"P5 60 42 16383\n" + deepened(dark, 14).astype(">u2").tobytes())
    for name in "unscaled.png", "dark.tif", "dark.pgm":
        assert np.array_equal(read_image(tmp_path / name)[0], dark), name
    assert np.array_equal(read_image(tmp_path / "scaled.png")[0], photo[..., 0])


@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"byteorder": ">", "compression": "zlib"}], ids=str
)
def test_odd_tiffs_are_read_right_or_refused_with_the_cause(photo, tmp_path, options):
    deep = deepened(photo, 16)
    forms = [deepened(photo, 12).astype(np.int16), (deep.astype(int) - 2**15).astype(np.int16), deep * np.uint32(65537)]
    forms += [(photo / 255).astype(kind) for kind in (np.float16, np.float32, np.float64)] + [photo.astype(np.float32)]
    forms += [(photo.astype(int) - 128).astype(np.int8)]
    cases = [(one, {}) for one in forms] + [(one[..., 0], {}) for one in forms]
    cases += [(np.moveaxis(one, 2, 0), {"planarconfig": "separate", "photometric": "rgb"}) for one in (deep, photo)]
    cases += [(65535 - deep[..., 0], {"photometric": "miniswhite"})]
    for samples, layout in cases:
        tifffile.imwrite(
            tmp_path / "odd.tif", samples, **{"photometric": "rgb" if samples.ndim == 3 else None} | layout, **options
        )
        try:
            found = read_image(tmp_path / "odd.tif")
        except UnreadableImageError as error:
            assert any(cause in error.cause for cause in ("unsupported", "must lie in")), error.cause  # noqa: PT017
        else:
            assert torch.equal(found, read_image(photo if samples.ndim == 3 else photo[..., 0])), (
                samples.dtype,
                layout,
            )


def test_phone_and_camera_files_are_read_or_named(tree, tmp_path):
    for name in "phone.HEIC", "camera.hif":
        (tree / "cup" / name).write_bytes((ROOT / "tests/stored/turned.heic").read_bytes())
    wall = Image.open(tree / "cup/wall.jpg")
    wall.save(tree / "cup/old.jpe", "JPEG")
    wall.save(tree / "cup/stereo.mpo", "MPO", save_all=True, append_images=[wall.rotate(90)])
    wall.save(tree / "cup/raw.NEF", "TIFF")
    (tree / "cup/new.jxl").write_bytes(b"\xff\x0a")
    upright = read_image(Image.open(tree / "cup/lawn.jpg").resize((120, 80)))
    assert gap(read_image(tree / "cup/phone.HEIC"), upright) < 6
    assert cosal("run", tree / "cup", "-o", tmp_path / "out") == 1
    statuses = {name: row["status"] for name, row in index_rows(tmp_path / "out").items()}
    assert {statuses[name] for name in ("phone.HEIC", "camera.hif", "old.jpe", "stereo.mpo")} == {"ok"}
    assert "raw format is unsupported" in statuses["raw.NEF"]
    assert "JPEG XL is unsupported" in statuses["new.jxl"]


def test_without_its_extra_a_heic_is_named_with_the_command_to_run(tree, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tree / "cup/phone.heic").write_bytes((ROOT / "tests/stored/turned.heic").read_bytes())
    summary = ct.jobs.run(tree / "cup", tmp_path / "out", method="appearance")
    assert summary.counts == {"written": 3, "failed": 1}
    assert 'pip install ".[heic]"' in summary.problems["phone.heic"].cause


def test_a_raw_file_without_its_name_is_not_taken_for_its_preview(photo):
    with tifffile.TiffWriter(file := io.BytesIO()) as raw:
        raw.write(photo, subfiletype=1, subifds=1)
        raw.write(np.zeros((400, 600), np.uint16))
    with pytest.raises(UnreadableImageError, match="raw format is unsupported"):
        read_image(file.getvalue())


def exif_block(*entries):
    """Each entry is a tag, a type, a count and four bytes."""
    listed = b"".join(struct.pack(">HHI4s", *entry) for entry in entries)
    return b"Exif\0\0MM\0*\0\0\0\x08" + struct.pack(">H", len(entries)) + listed + b"\0\0\0\0"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("block", "is_turned"),
    [
        (b"Exif\0\0this is junk", False),
        (exif_block((0x112, 2, 2, b"6\0\0\0")), True),
        (exif_block((0x112, 7, 1, b"\x06\0\0\0")), True),
        (exif_block((0x112, 3, 1, b"\0\x06\0\0"), (0x11A, 2, 3, b"72\0\0"), (0x8769, 2, 2, b"x\0\0\0")), True),
        (exif_block((0x112, 3, 1, b"\0\x63\0\0")), False),
    ],
)
def test_a_bad_exif_block_does_no_harm(photo, tmp_path, kind, block, is_turned):
    Image.fromarray(photo).save(tmp_path / "plain", kind)
    Image.fromarray(photo).save(tmp_path / "odd", kind, exif=block)
    expected = read_image(tmp_path / "plain").rot90(-1 if is_turned else 0, (1, 2))
    assert torch.equal(read_image(tmp_path / "odd"), expected)
    assert read_shrunk(tmp_path / "odd", 32)[1].size == expected.shape[1:]


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.binary(max_size=40))
def test_any_junk_in_exif_leaves_a_readable_photo(photo, junk):
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + junk)
    assert sorted(read_image(Image.open(file)).shape) == [3, 42, 60]


PROPHOTO = np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0.0, 0.0, 0.8249]])
SRGB_IN_D50 = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])


def prophoto_profile():
    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))

    tags = {b"wtpt": xyz(PROPHOTO.sum(1))}
    for letter, primary in zip([b"r", b"g", b"b"], PROPHOTO.T):
        tags |= {letter + b"XYZ": xyz(primary), letter + b"TRC": b"curv\0\0\0\0\0\0\0\x01\x01\xcd\0\0"}  # gamma 1.8
    table, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, value in tags.items():
        table, data = table + name + struct.pack(">II", start + len(data), len(value)), data + value
    header = struct.pack(">I4x4s4s4s4s12x4s28x", start + len(data), b"\x02\x10\0\0", b"mntr", b"RGB ", b"XYZ ", b"acsp")
    return (header + xyz(PROPHOTO.sum(1))[8:]).ljust(128, b"\0") + table + data


def test_a_prophoto_image_is_compared_in_srgb_and_keeps_its_own_values(photos, truths, tree, tmp_path):
    levels = photos[2] / 255
    light = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    wide = np.round((light @ (np.linalg.inv(PROPHOTO) @ SRGB_IN_D50).T).clip(0, 1) ** (1 / 1.8) * 255).astype(np.uint8)
    (tree / "cup/wall.jpg").unlink()
    Image.fromarray(wide).save(tree / "cup/wall.png", icc_profile=prophoto_profile())
    result = ct.cosaliency(sorted((tree / "cup").iterdir()), "appearance")
    assert gap(result.working.images[2], read_shrunk(photos[2], 128)[0]) < 1 < gap(wide, photos[2]) / 5
    assert iou(result.masks()[2], truths[2]) > 0.98
    assert cosal("run", tree / "cup", "-o", tmp_path / "out", "--save", "cutouts") == 0
    cutout = Image.open(tmp_path / "out/cutouts/wall.png")
    assert cutout.info["icc_profile"] == prophoto_profile()
    assert cutout.getpixel((140, 180))[:3] == tuple(wide[180, 140])


def voc_palette():
    bits = np.arange(256)[:, None, None] >> (3 * np.arange(3)[:, None] + np.arange(3)) & 1
    return (bits << (7 - np.arange(3))[:, None]).sum(1).astype(np.uint8)


@pytest.mark.parametrize("number", [1, 7, 8, 15, 16, 20])
@pytest.mark.parametrize("void_rows", [0, 2, 30])
def test_pascal_voc_masks(number, void_rows, tmp_path, capsys):
    labels = np.zeros((48, 48), np.uint8)
    labels[4:12, 4:12], labels[12 : 12 + void_rows] = number, 255
    image = Image.fromarray(labels, "P")
    image.putpalette(voc_palette().tobytes())
    for form in image, image.convert("RGB"), labels:
        assert np.array_equal(read_mask(form), labels == number)
    image.save(tmp_path / "mask.png")
    Image.fromarray(labels == number).save(tmp_path / "map.png")
    for prediction in "map.png", "mask.png":
        assert cosal("eval", tmp_path / prediction, tmp_path / "mask.png", "--json") == 0
        assert json.loads(capsys.readouterr().out)["iou"] == 1


@pytest.mark.parametrize("palette", [[0, 0, 0, 255, 255, 255], [255, 255, 255, 0, 0, 0]])
def test_a_black_and_white_palette_is_read_by_its_colours(palette):
    image = Image.fromarray(np.eye(4, dtype=np.uint8), "P")
    image.putpalette(palette)
    assert np.array_equal(read_mask(image), np.array(image.convert("L")) > 0)


def test_pillows_bools_are_true_like_any_other(truths):
    clean = torch.from_numpy(truths[0].numpy().astype(np.uint8)).bool()
    assert torch.equal(ct.functional.mask_boxes(truths[0]), ct.functional.mask_boxes(clean))
    assert ct.metrics.score(clean[None], truths[0][None]).iou == 1
