"""Whatever happens to a job's inputs, outputs and settings, the folder is what a fresh run gives, but for the edits."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from PIL import Image

import cosal_torch as ct
from cosal_torch.bench.scenes import scenes
from support import contents, hwc, outputs, yolo_images

PHOTOS = [Image.fromarray(hwc(image)) for image in scenes(2, 8, 32).flatten(0, 1)]
ANCHOR = "a/anchor.png"  # it is never changed, so every job is the folder's own
SUMMARIES = {"data.yaml", "images-train.txt"}

choices = st.integers(0, 999)
names = st.builds("{}/{}.{}".format, st.sampled_from("ab"), st.sampled_from("pqr"), st.sampled_from(["png", "jpg"]))


class Killed(BaseException):
    pass


def one_of(items, choice):
    return sorted(items)[choice % len(items)]


class FolderHistory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root, self.clock = Path(tempfile.mkdtemp()), count(1)
        self.inputs, self.out, self.edits = self.root / "in", self.root / "out", {}
        self.edited_lengths = set()
        self.options = {
            "method": "appearance",
            "size": 32,
            "save": ["maps"],
            "export": ["coco", "yolo"],
            "device": "cpu",
        }
        for choice, name in enumerate([ANCHOR, "a/p.jpg", "b/p.png", "b/q.jpg"]):
            self.add_or_edit_an_input(name, choice)
        self.run()

    def teardown(self):
        try:
            self.run()
        finally:
            shutil.rmtree(self.root)

    def changeable_inputs(self):
        return [path for path in self.inputs.glob("*/*") if path != self.inputs / ANCHOR]

    @rule(name=names, choice=choices)
    def add_or_edit_an_input(self, name, choice):
        (self.inputs / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTOS[choice % len(PHOTOS)].save(self.inputs / name)
        os.utime(self.inputs / name, (0, next(self.clock)))

    @precondition(changeable_inputs)
    @rule(choice=choices, name=st.none() | names)
    def move_or_remove_an_input(self, choice, name):
        path = one_of(self.changeable_inputs(), choice)
        path.replace((self.inputs / name).with_suffix(path.suffix)) if name else path.unlink()

    @rule(choice=choices, is_removed=st.booleans())
    def edit_or_remove_an_output(self, choice, is_removed):
        files = outputs(self.out)
        name = one_of([name for name in files if not name.endswith(".partial")], choice)
        self.edits.pop(name, None)
        if is_removed:
            (self.out / name).unlink()
        else:
            self.edits[name] = files[name] + b"\n"
            self.edited_lengths.add(len(self.edits[name]))
            (self.out / name).write_bytes(self.edits[name])

    @rule(size=st.sampled_from([32, 48]), kind=st.sampled_from(["maps", "masks", "overlays"]))
    def change_settings(self, size, kind):
        self.options |= {"size": size, "save": [kind]}

    @rule(steps=st.integers(0, 25))
    def run_and_be_killed(self, steps):
        """Files change only by being renamed or removed, so from some such step on, none takes place."""

        def dying(real):
            def step(path, *arguments, **options):
                if next(taken) >= steps and not str(path).endswith(".lock"):
                    raise Killed
                return real(path, *arguments, **options)

            return step

        taken = count()
        with suppress(Killed), mock.patch.multiple(os, replace=dying(os.replace), unlink=dying(os.unlink)):
            ct.jobs.run(self.inputs, self.out, **self.options)
        self.check_edits()

    @rule()
    def run(self):
        before = outputs(self.out)
        summary = ct.jobs.run(self.inputs, self.out, **self.options)
        self.check_edits()
        self.note_carried_edits(summary)
        found, fresh = outputs(self.out), self.root / f"fresh-{next(self.clock)}"
        judged = [row["file"] for row in summary.rows if row["status"] == "ok"]
        kinds = [kind for kind in ("maps", "masks", "overlays") if any(self.pictures(found, kind, judged))]
        ct.jobs.run(self.inputs, fresh, **self.options | {"save": [*self.options["save"], *kinds]})
        expected = outputs(fresh)

        assert {name for name in expected if found.get(name) != expected[name]} <= self.edits.keys() | SUMMARIES
        assert self.edits.keys() & expected.keys() <= summary.edited <= self.edits.keys()
        if self.edits.keys().isdisjoint(SUMMARIES) and judged and not any("images/" in one for one in self.edits):
            assert [path.name for path in yolo_images(self.out)] == [path.name for path in yolo_images(fresh)]
        if "annotations.json" not in self.edits:
            assert [image["input"] for image in json.loads(found["annotations.json"])["images"]] == judged
        stems = {path.relative_to(self.inputs).with_suffix("").as_posix() for path in self.inputs.glob("*/*")}
        for name in before.keys() - found.keys():
            kind, _, below = name.partition("/")
            is_renamed = below.split(".")[0] in stems
            assert kind in ("images", "labels", *SUMMARIES) or is_renamed or name.endswith(".partial")
        assert not any(name.endswith(".partial") for name in contents(self.out))

    @staticmethod
    def pictures(files, kind, inputs):
        return (f"{kind}/{name}.png" in files or f"{kind}/{name[:-4]}.png" in files for name in inputs)

    def note_carried_edits(self, summary):
        """An edit goes along to its input's new name, and a label to its new class."""
        for name in summary.edited - self.edits.keys():
            content = (self.out / name).read_bytes()
            assert content.endswith(b"\n")
            assert len(content) in self.edited_lengths
            self.edits[name] = content

    def check_edits(self):
        for name, content in self.edits.items():
            assert (self.out / name).read_bytes() == content


TestFolderHistory = FolderHistory.TestCase
TestFolderHistory.settings = settings(max_examples=int(os.environ.get("COSAL_HISTORIES", 15)), stateful_step_count=14)
