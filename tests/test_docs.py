"""The code in the manual and in `examples/` runs."""

import re
import runpy
import shlex
import sys
from functools import cache

import pytest
from PIL import Image

from cosal_torch import methods
from cosal_torch.io.labels import read_mask
from cosal_torch.methods.learned import Semantic
from support import EXAMPLES, ROOT, cosal_as_typed, iou

PAGES = [ROOT / "README.md", EXAMPLES / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _with_a_small_semantic(monkeypatch):
    """For blocks that only have to run."""
    monkeypatch.setitem(Semantic.__init__.__kwdefaults__, "size", 160)
    monkeypatch.setattr(methods, "_kept_method", cache(methods._kept_method.__wrapped__))


@pytest.mark.usefixtures("_with_a_small_semantic")
@pages_with("python")
def test_python_blocks_run(page):
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.usefixtures("_with_a_small_semantic")
@pages_with("sh")
def test_cosal_commands_succeed(page):
    commands = re.findall(r"\bcosal (.*)", "".join(blocks(page, "sh")))
    assert commands
    for command in commands:
        assert cosal_as_typed(*shlex.split(command, comments=True)) == 0, command


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_pseudo_masks_are_right_and_never_empty(run_example, tree, tmp_path, photos, truths):
    Image.fromarray(photos[3][..., ::-1]).save(tree / "cup/stranger.png")
    assert run_example("pseudo_masks.py", tree, tmp_path / "out") == [f"no object in {tree / 'cup/stranger.png'}"]
    for path, truth in zip(sorted((tmp_path / "out").rglob("*.png")), truths, strict=True):
        assert iou(read_mask(path), truth) > 0.9


def test_find_strangers(run_example, tree, photos):
    Image.fromarray(photos[3][..., ::-1]).save(tree / "cup/stranger.png")
    assert [line.split("/")[-1] for line in run_example("find_strangers.py", tree)] == ["stranger.png"]


def test_the_training_loop_learns_its_classes(run_example, tree):
    *_, last = run_example("train.py", tree)
    assert last == "accuracy 1.00"
