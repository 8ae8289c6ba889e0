"""The code in the manual and in `examples/` runs."""

import re
import runpy
import shlex
import sys

import pytest
from PIL import Image

from support import EXAMPLES, ROOT, contents, cosal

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


@pages_with("python")
def test_python_blocks_run(page):
    exec("\n".join(blocks(page, "python")), {})


@pages_with("sh")
def test_cosal_commands_succeed(page):
    commands = re.findall(r"\bcosal (.*)", "".join(blocks(page, "sh")))
    assert commands
    for command in commands:
        assert cosal(*shlex.split(command, comments=True)) == 0, command


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(EXAMPLES / script, run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_pseudo_masks(run_example, tree, tmp_path):
    run_example("pseudo_masks.py", tree, tmp_path / "out")
    assert len(contents(tmp_path / "out")) == 5


def test_find_strangers(run_example, tree, photos):
    Image.fromarray(photos[3][..., ::-1]).save(tree / "cup/stranger.png")
    assert [line.split("/")[-1] for line in run_example("find_strangers.py", tree)] == ["stranger.png"]


def test_training_loop(run_example, tree):
    losses = [float(line.split()[-1]) for line in run_example("train.py", tree)]
    assert len(losses) == 5
    assert all(0 < loss < 2 for loss in losses)
