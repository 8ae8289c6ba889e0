import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cosal_torch.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
WEIGHT_FREE = ["appearance", "paper"]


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


def cosal(*arguments):
    return main([str(argument) for argument in arguments])


def cosal_on_ranks(count, *arguments):
    """MKL is put in its reproducible mode: on some CPUs its last bit depends on the threads and on alignment."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, f"--nproc-per-node={count}", "-m", "cosal_torch", *arguments]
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
