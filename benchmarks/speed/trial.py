"""What the CPU's tables share: the photos, and timing calls in turns."""

import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import redirect_stderr
from io import StringIO
from itertools import chain, cycle, islice
from pathlib import Path

import torch
from PIL import Image

from cosal_torch.cli import main as cosal
from cosal_torch.io.folders import image_folders
from cosal_torch.io.originals import read_shrunk

CPU = torch.device("cpu")
WEIGHT_FREE = ("paper", "appearance")
PAIRS = 16
SMALL, TWELVE_MEGAPIXELS = (200, 200), (4000, 3000)
SPIN_SECONDS = 0.3  # for which a library's idle threads keep a core busy


class Trial:
    """The photos to time on, and how to time. With one thread the clock is CPU time, which other programs move less."""

    def __init__(self, arguments, scratch):
        folders = image_folders(arguments.photos)
        self.groups = [[arguments.photos / folder / name for name in names] for folder, names in folders if names[1:]]
        self.one_thread, self.earlier, self.scratch = arguments.one_thread, arguments.earlier, scratch
        self.clock = time.process_time if self.one_thread else time.perf_counter

    def pairs(self, count, side):
        paths = chain.from_iterable(group[:2] for group in islice(cycle(self.groups), count))
        return torch.stack([read_shrunk(path, side)[0] for path in paths]).unflatten(0, (count, 2))

    def group(self, count, side):
        return torch.stack([read_shrunk(path, side)[0] for path in islice(cycle(chain(*self.groups)), count)])[None]

    def pair_files(self, size):
        """The first pair, as JPEGs of that size in a folder of their own."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for place, photo in enumerate(self.groups[0][:2]):
            Image.open(photo).convert("RGB").resize(size).save(folder / f"{place}.jpg", quality=90)
        return sorted(folder.iterdir())

    def shell(self, command, folder, *options):
        with tempfile.TemporaryDirectory() as output, redirect_stderr(StringIO()) as complaints:
            if cosal([command, str(folder), "-o", output, "--device", "cpu", *options]):
                raise RuntimeError(complaints.getvalue())

    def race(self, calls, rounds=7, clock=None):
        """The median milliseconds of each named call, after a round to warm up."""
        clock, seconds = clock or self.clock, defaultdict(list)
        for _ in range(1 + rounds):
            for name, call in calls.items():
                time.sleep(0 if self.one_thread else SPIN_SECONDS)
                started = clock()
                call()
                seconds[name].append(clock() - started)
        return {name: statistics.median(times[1:]) * 1e3 for name, times in seconds.items()}


def arrays(images):
    return list(images.movedim(1, -1).contiguous().numpy())


def ratio_row(work, taken, yardstick, allowed):
    return {"work": work, "ms": taken, "against": yardstick, "its_ms": allowed, "ratio": taken / allowed}
