"""Exported models, in processes that have neither this package nor, for ONNX, torch."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import cosal_torch as ct
from cosal_torch.functional import resize
from support import ROOT, cosal, gap

RUN = """
import sys
import numpy as np
model, images, out, *blocked = sys.argv[1:]
sys.modules.update(dict.fromkeys(blocked))
if model.endswith(".onnx"):
    import onnxruntime
    maps, presence = onnxruntime.InferenceSession(model).run(["maps", "presence"], {"images": np.load(images)})
else:
    import torch
    maps, presence = torch.export.load(model).module()(torch.from_numpy(np.load(images)))
np.savez(out, maps=maps, presence=presence)
"""
BLOCKED = {".onnx": ["cosal_torch", "timm", "torch"], ".pt2": ["cosal_torch", "timm"]}


@pytest.mark.usefixtures("few_iterations")
def test_both_formats_give_the_librarys_maps_for_any_batch_and_size(photos, working, tmp_path):
    ct.fit([photos[0], photos[2]], device="cpu").save(thing := tmp_path / "cup.safetensors")
    images = resize(working[[1, 3, 4]], (300, 220))
    np.save(tmp_path / "images.npy", images.numpy())
    expected, traced = ct.CommonObject.load(thing, "cpu")(images), []

    def trace_once(*arguments, real=torch.export.export, **options):
        traced.extend([] if traced else [real(*arguments, **options)])
        return traced[0]

    for suffix in ".pt2", ".onnx":
        model = tmp_path / f"cup{suffix}"
        with mock.patch("torch.export.export", trace_once):
            assert cosal("export", thing, "-o", model) == 0
        assert not any(str(folder).encode() in model.read_bytes() for folder in (ROOT, Path(torch.__file__).parent))
        arguments = model, tmp_path / "images.npy", tmp_path / "out.npz", *BLOCKED[suffix]
        subprocess.run([sys.executable, "-c", RUN, *arguments], check=True)
        found = np.load(tmp_path / "out.npz")
        assert gap(found["maps"], expected.maps) < 0.01
        assert gap(found["presence"], expected.presence) < 0.02
        assert (found["presence"] > 0.5).tolist() == [True, False, False]


def test_what_cannot_be_exported_is_named_and_no_file_is_lost(working, tmp_path, capsys):
    with pytest.raises(ValueError, match="this one is of appearance"):
        ct.fit(working[:2], "appearance").export(tmp_path / "cup.onnx")
    cup = ct.fit(working[:2], size=64)
    with pytest.raises(ValueError, match=r"must end in \.onnx or \.pt2, got 'cup\.jpg'"):
        cup.export(tmp_path / "cup.jpg")
    cup.save(tmp_path / "cup.safetensors")
    (tmp_path / "other.onnx").write_text("mine")
    assert cosal("export", tmp_path / "cup.safetensors", "-o", tmp_path / "other.onnx") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "other.onnx").read_text() == "mine"
