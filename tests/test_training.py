"""Training, for a few steps on a corpus that is made from the example photos."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from cosal_torch.functional.matching.groups import BOXED, INSIDE, OUTSIDE
from cosal_torch.models.cosegmenter import CoSegmenter
from cosal_torch.models.instance_splitter import InstanceSplitter
from cosal_torch.runtime.networks import load_network
from support import EXAMPLES
from training import corpus as corpora
from training import cosegmenter, drawings, instances
from training.composing import Catalogue
from training.corpus import load_corpus
from training.episodes import KINDS, Mark, draw_batch
from training.loop import Recipe, train
from training.prompting import prompt
from training.scenes import Role, render, render_planes

CPU = torch.device("cpu")
KEPT_SIDE = 8


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Six classes of four photos, and eight photos with a person, a thing of one of two classes, and a region."""
    root, photos, classes = tmp_path_factory.mktemp("data"), sorted(EXAMPLES.glob("images/*/*.jpg")), {}
    for number in range(24):
        photo = photos[number % len(photos)]
        for kind, source in ("images", photo), ("masks", EXAMPLES / f"masks/{photo.parent.name}/{photo.stem}.png"):
            (folder := root / f"duts/{kind}/n0{number % 6 + 3}000000").mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / f"{number}{source.suffix}")
    outlines = np.zeros((128, 128, 2), np.uint8)
    outlines[20:70, 10:50, 0], outlines[40:90, 70:110, 0], outlines[96:, :, 1] = 1, 2, 1
    for kind in "images", "outlines":
        (root / "coco-boxes" / kind).mkdir(parents=True)
    for number in range(8):
        shutil.copy(photos[number % len(photos)], root / f"coco-boxes/images/{number}.jpg")
        Image.fromarray(outlines).save(root / f"coco-boxes/outlines/{number}.png")
        classes[number] = [["person", ["kite", "bench"][number % 2]], [f"region-{number % 2}"]]
    (root / "coco-boxes/classes.json").write_text(json.dumps(classes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawings, "KINDS", {kind: (draw, 2) for kind, (draw, _) in drawings.KINDS.items()})
        patch.setattr(corpora, "KEPT_SIDE", KEPT_SIDE)
        patch.setattr(corpora, "_LEAST_TO_CLUSTER", 8)
        load_corpus(root, CPU)
    return root


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_prompts_agree_with_the_scenes_of_each_kind_of_episode(data, kind):
    corpus = load_corpus(data, CPU)
    batch = draw_batch(Catalogue(corpus), 24, np.random.default_rng(0), {kind: 1}, length=3)
    _, roles, instances = render(batch.layers, corpus, 64)
    marks, marked = prompt(roles, instances, torch.from_numpy(batch.marks), torch.from_numpy(batch.has_negative))
    target, is_masked = roles == Role.TARGET, batch.marks == Mark.MASK
    assert target.any() == (kind.__name__ != "nothing_shared")
    assert not (marked & ~target).any()
    assert not target[batch.marks == Mark.ABSENT].any()
    assert torch.equal(marks[is_masked, INSIDE] > 0, target[is_masked])
    assert not (marks[:, INSIDE] * marks[:, OUTSIDE]).any()
    assert not marks[~np.isin(batch.marks, [Mark.BOX, Mark.TWO_BOXES]), BOXED].any()


def test_held_out_classes_are_never_drawn(data):
    classes = Catalogue(load_corpus(data, CPU, held_out=["kite", "n03000000"])).classes
    assert (list(classes["objects"]), len(classes["salient"])) == (["bench", "person"], 5)


@pytest.mark.parametrize("method", ["lite", "semantic"])
def test_the_command_trains_every_weight(data, tmp_path, monkeypatch, method):
    monkeypatch.setitem(cosegmenter.SIZES, method, 64 if method == "lite" else 84)
    files = f"--checkpoint={tmp_path / 'run'}", f"--out={tmp_path / 'out'}"
    cosegmenter.main([method, str(data), "--steps=2", "--batch=24", "--device=cpu", "--keep-features", *files])
    load_network(partial(CoSegmenter, method), tmp_path / "out")
    muon, adam = (state["state"].values() for state in torch.load(tmp_path / "run")["states"][2:])
    moments = [one["momentum"] for one in muon] + [one["exp_avg"] for one in adam]
    assert len(moments) == len(list(CoSegmenter(method).parameters()))
    assert all(one.isfinite().all() and one.any() for one in moments)


def test_the_instance_splitters_command_writes_weights_that_load(data, tmp_path):
    instances.main([str(data), "--steps=2", "--batch=2", "--device=cpu", f"--out={tmp_path / 'out'}"])
    assert all(weight.isfinite().all() for weight in load_network(InstanceSplitter, tmp_path / "out").parameters())


def test_kept_features_are_laid_out_as_the_pixels_are(data):
    corpus = load_corpus(data, CPU)
    batch = draw_batch(Catalogue(corpus), 24, np.random.default_rng(1))
    untinted = [one._replace(colours=np.eye(3, 4, dtype="float32") + 0 * one.colours) for one in batch.layers]
    pixels = nn.functional.avg_pool2d(render(untinted, corpus, 128).images.float(), 4)
    planes = nn.functional.avg_pool2d(corpus.photos.permute(0, 3, 1, 2).float(), 4).permute(0, 2, 3, 1)
    assert (render_planes(untinted, corpus, planes, 32) - pixels).abs().mean() < 6


def test_a_run_that_is_resumed_gives_the_same_weights(tmp_path, monkeypatch):
    def losses_of(network, batch, fails_after=None):
        if fails_after is not None and len(seen) == fails_after:
            raise KeyboardInterrupt
        seen.append(batch)
        return {"loss": (network(torch.from_numpy(batch).float()) - torch.rand(4, 1)).square().mean()}

    monkeypatch.setattr("training.loop._REPORT_SECONDS", -1)
    seen, run = [], partial(train, partial(nn.Linear, 3, 1), lambda random: random.normal(size=(4, 3)))
    resumed = Recipe(steps=6, batch=4, rate=0.1, out=tmp_path / "resumed", checkpoint=tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        run(partial(losses_of, fails_after=3), resumed)
    run(losses_of, resumed)
    assert len(seen) == 6
    run(losses_of, resumed._replace(out=tmp_path / "whole", checkpoint=None))
    torch.testing.assert_close(*(safetensors.torch.load_file(tmp_path / name) for name in ("resumed", "whole")))
