import csv
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import cosal_torch as ct
from cosal_torch.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
WEIGHT_FREE = ["appearance", "paper"]
QUICKEST = {"method": "appearance"}


def known_miss(reason):
    """For a bar that the shipped weights do not reach, and that is slow to measure. `--runxfail` runs it."""
    return pytest.mark.xfail(reason=reason, run=False)


def hwc(image):
    return image.permute(1, 2, 0).cpu().numpy()


def gap(first, second):
    """The mean absolute difference."""
    first, second = (torch.as_tensor(one).double().cpu() for one in (first, second))
    assert first.shape == second.shape
    return (first - second).abs().mean().item()


def iou(first, second):
    first, second = first.cpu(), second.cpu()
    return ((first & second).sum() / (first | second).sum()).item()


def cosal_as_typed(*arguments):
    return main([str(argument) for argument in arguments])


def cosal(command, *arguments):
    """By `appearance`, which is the quickest, unless the arguments name a method."""
    quickest = ["--method=appearance"] if command in ("run", "fit", "bench") else []
    return cosal_as_typed(command, *quickest, *arguments)


def launch_ranks(count, *arguments):
    """MKL is put in its reproducible mode: on some CPUs its last bit depends on the threads and on alignment."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, f"--nproc-per-node={count}", *arguments] if count > 1 else [sys.executable, *arguments]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "MKL_CBWR": "COMPATIBLE"}
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


def change_times(folder):
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in folder.glob("*/**/*.png")}


def rewritten(folder, *command):
    """Run a job again, and return the pictures that it wrote."""
    before = change_times(folder)
    assert cosal(*command, "-o", folder) == 0
    return {name for name, changed in change_times(folder).items() if before.get(name) != changed}


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def index_rows(folder):
    with open(folder / "index.csv", encoding="utf-8", newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outputs(folder):
    """Its contents, less the ledgers."""
    return {name: data for name, data in contents(folder).items() if not name.startswith(".cosal/")}


def yolo_images(folder, side="train"):
    """The files that `data.yaml` names, as a folder or in a list."""
    named = folder / yaml.safe_load((folder / "data.yaml").read_text(encoding="utf-8"))[side]
    return sorted(named.iterdir() if named.is_dir() else map(folder.joinpath, named.read_text().splitlines()))


RED, BLUE, GREEN = (220, 40, 40), (40, 60, 220), (40, 190, 60)


def discs(seed, *things, size=(72, 96)):
    """A grainy grey HWC image with a disc for each (colour, x, y, radius), and the discs' masks."""
    rows, columns = np.indices(size)
    generator = np.random.default_rng(seed)
    clouds = np.array(Image.fromarray(generator.uniform(110, 150, (6, 6)).astype("float32")).resize(size[::-1]))
    image, masks = clouds[..., None].repeat(3, 2), []
    for colour, x, y, radius in things:
        masks.append(torch.from_numpy(np.hypot(columns - x, rows - y) <= radius))
        image[masks[-1].numpy()] = colour
    return (image + generator.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8), masks


def saved_as_pngs(folder, images):
    folder.mkdir(parents=True)
    for place, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{place}.png")
    return folder


def through_the_shell(capsys, inputs, out, thing=None, **options):
    """Like the other doors, it returns what the user was told, and raises an error if the job is refused."""
    flags = []
    for name, value in options.items():
        flags += [f"--{name}"] if value is True else [f"--set=size={value}" if name == "size" else f"--{name}={value}"]
    capsys.readouterr()
    things = thing if isinstance(thing, list) else [thing]
    status = cosal(*(["find", *things] if thing else ["run"]), inputs, "-o", out, *flags)
    told = capsys.readouterr().err
    if status == 2:
        raise FileExistsError(told)
    return told


def through_jobs(capsys, inputs, out, thing=None, **options):
    summary = ct.jobs.find(thing, inputs, out, **options) if thing else ct.jobs.run(inputs, out, **QUICKEST | options)
    return "\n".join(summary.notices())


def through_a_result(capsys, inputs, out, thing=None, save="maps", export=(), val=0, overwrite=False, **options):
    """The images of the tree are one group here."""
    paths = sorted(path for path in inputs.rglob("*") if path.is_file())
    style = {name: options.pop(name) for name in ("trim", "background", "canvas", "format") if name in options}
    if isinstance(thing, list):
        result = ct.Classes({path.stem: ct.CommonObject.load(path) for path in thing}).find(paths, **options)
    else:
        result = (
            ct.CommonObject.load(thing).find(paths, **options) if thing else ct.cosaliency(paths, **QUICKEST | options)
        )
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", UserWarning)
        result.save(out, save, export=export, val=val, overwrite=overwrite, **style)
    return "\n".join(str(one.message) for one in told)


DOORS = {"shell": through_the_shell, "jobs": through_jobs, "result": through_a_result}
