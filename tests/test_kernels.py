"""Each kernel against its plain version: on the GPU where there is one, else under Triton's interpreter."""

import json
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cosal_torch import ops
from cosal_torch.ops.regions import MEASURE_SCALE
from support import ROOT

pytest.importorskip("triton")
import cosal_kernels

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def levels(*shape, top=256):
    return torch.randint(top, shape, dtype=torch.uint8)


def superpixel_step(height, width, rows, columns, top):
    area = torch.randint(1, 9, (2, 1, rows, columns))
    centres = torch.rand(2, 5, rows, columns) * torch.tensor([top, top, top, height, width])[:, None, None]
    return levels(2, 3, height, width, top=top), torch.cat([(centres * area).long(), area], 1).int(), 2, 2


def word_count(channels, side, height, width, words, top):
    codebooks = levels(2, words, channels * side * side, top=top)
    return levels(2, channels, height, width, top=top), codebooks, torch.randint(7, (2, height, width)), 7, side


def histograms(count, bins):
    return torch.rand(2, count, bins) * (torch.rand(2, count, bins) < 0.3) / bins


def cut(height, width):
    right, down = torch.rand(2, 2, height, width) * 3
    right[:, :, -1] = down[:, -1] = 0
    return torch.randn(2, height, width), right, down, 11, 0.3


def regions(height, width):
    return torch.rand(2, 3, height, width) * 50, torch.randint(5, (2, height, width)), 5


def blobs(height, width):
    return torch.rand(2, height, width) < torch.tensor([0.3, 0.6])[:, None, None]


def outline(height, width, rows, columns):
    """Rules that are certain on either side, and depend on the colours in between."""
    rules = torch.randn(2, 4, rows, columns) / 99
    rules[..., : columns // 3] = torch.tensor([0, 0, 0, -4.0])[:, None, None]
    rules[..., columns - columns // 3 :] = torch.tensor([0, 0, 0, 4.0])[:, None, None]
    return rules, levels(2, height, width, 3).permute(0, 3, 1, 2)


def rim(height, width, step):
    cells = 2, -(-height // step), -(-width // step)
    images, nearby = levels(2, height, width, 3).permute(0, 3, 1, 2), 255 * torch.rand(2, 8, *cells[1:])
    is_rim = torch.rand(cells) < 0.5
    is_rim[0, : cells[1] // 2] = False
    return images, blobs(height, width), is_rim, nearby, step, 64.0, 4.0


# A small `top` makes ties common.
CASES = [
    ("assign_superpixels", superpixel_step, (18, 11, 2, 1, 256)),
    ("assign_superpixels", superpixel_step, (12, 15, 4, 3, 2)),
    ("assign_superpixels", superpixel_step, (1, 1, 1, 1, 256)),
    ("lloyd", lambda: (levels(2, 131, 75), levels(2, 100, 75), 3), ()),
    ("lloyd", lambda: (levels(3, 70, 9, top=2), levels(3, 17, 9, top=2), 2), ()),
    ("count_words", word_count, (3, 5, 33, 35, 100, 256)),
    ("count_words", word_count, (3, 3, 2, 19, 5, 2)),
    ("count_words", word_count, (9, 1, 1, 1, 1, 256)),
    ("chi_square_affinity", lambda: (histograms(33, 37), histograms(70, 37), 4.0), ()),
    ("chi_square_affinity", lambda: (histograms(1, 1), histograms(1, 1), 1.0), ()),
    ("gaussian_likeness", lambda: (torch.rand(2, 33, 9), torch.rand(2, 70, 9) * torch.arange(70)[:, None] / 20), ()),
    ("gaussian_likeness", lambda: (torch.rand(1, 1, 1), torch.rand(1, 1, 1)), ()),
    ("promote_peaks", lambda: (torch.rand(3, 37, 41) * torch.tensor([1, 9, 1e-6])[:, None, None],), ()),
    ("promote_peaks", lambda: (levels(2, 1, 9, top=4).float(),), ()),
    ("relax_cut", cut, (51, 99)),
    ("relax_cut", cut, (1, 5)),
    ("relax_cut", cut, (5, 1)),
    ("count_words", word_count, (3, 7, 5, 9, 256, 256)),
    ("region_statistics", regions, (19, 23)),
    ("region_statistics", regions, (1, 1)),
    ("label_pieces", lambda: (blobs(37, 41),), ()),
    ("label_pieces", lambda: (blobs(9, 1),), ()),
    ("flip_specks", lambda: (blobs(37, 41), True, 5), ()),
    ("flip_specks", lambda: (blobs(1, 30), False, 2), ()),
    ("draw_masks", outline, (70, 150, 9, 12)),
    ("draw_masks", outline, (5, 1, 9, 12)),
    ("blend_rims", rim, (41, 37, 1)),
    ("blend_rims", rim, (23, 30, 4)),
    ("blend_rims", rim, (1, 1, 1)),
]


@pytest.fixture
def _poisoned_buffers():
    """Deterministic mode fills `empty` tensors with NaN, which shows any element that a kernel fails to write."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_poisoned_buffers")
@pytest.mark.parametrize(("name", "make", "sizes"), CASES)
def test_kernel_equals_plain_version(name, make, sizes):
    arguments = make(*sizes)
    on_device = [value.to(DEVICE) if torch.is_tensor(value) else value for value in arguments]
    found, expected = getattr(cosal_kernels, name)(*on_device), ops.PLAIN_VERSIONS[name](*arguments)
    if name == "region_statistics":  # sums of fixed-point numbers, whose last bit depends on the logarithm's
        torch.testing.assert_close(found[0].cpu() / MEASURE_SCALE, expected[0] / MEASURE_SCALE, atol=1e-3, rtol=0)
        torch.testing.assert_close(found[2], expected[2], atol=1, rtol=0, check_device=False)
        found, expected = found[1], expected[1]
    torch.testing.assert_close(found, expected, check_device=False)


@given(st.integers(1, 30), st.integers(1, 30))
def test_pieces_are_scipys(height, width):
    masks = blobs(height, width)
    for mask, labels in zip(masks.numpy(), ops.label_pieces(masks).numpy()):
        for side in mask, ~mask:
            expected, count = ndimage.label(side)
            assert len(set(zip(expected[side], labels[side]))) == len(set(labels[side])) == count


@pytest.mark.parametrize(("name", "make", "sizes"), {case[0]: case for case in CASES}.values())
def test_operator_declares_its_shapes_and_has_a_cuda_kernel(name, make, sizes):
    torch.library.opcheck(getattr(ops, name), make(*sizes), test_utils=["test_schema", "test_faketensor"])
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"cosal::{name}", "CUDA")


def test_kernels_compile_once_and_fit_every_card():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["TRITON_DISABLE_LINE_INFO"] = "1"  # which only slows the compiler
    command = [sys.executable, ROOT / "tests/compile_kernels.py"]
    builds = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    defaults = [build for build in builds if build["settings"] == "default"]
    for card in 75, 80, 86, 89, 90:
        assert {build["launcher"] for build in defaults if build["card"] == card} == set(ops.PLAIN_VERSIONS)
    assert [build for build in builds if not build["fits"] or build["variants"] != 1] == []
    assert [build for build in defaults if build["spilled_bytes"] and build["card"] >= 80] == []


def test_without_a_c_compiler_the_plain_versions_are_picked(monkeypatch, tmp_path):
    assert ops.triton_can_build()
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    assert not ops.triton_can_build()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    script = "import torch; from cosal_torch import ops; print(ops.uses_kernels(torch.device('cuda')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_words_are_exact_where_onednn_is_held_to_avx2():
    script = (
        "import torch; from cosal_torch.ops.words import _nearest; "
        "words = torch.full((1, 99, 99), 100, dtype=torch.int8); words[0, 7] = 127; "
        "print(*_nearest(torch.full_like(words, 127), words).unique().tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert int(printed) == 7
