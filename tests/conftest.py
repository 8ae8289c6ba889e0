import gc
import multiprocessing
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from cachetools import LRUCache
from hypothesis import settings
from PIL import Image

from cosal_torch.finishing.refining.sam import Sam
from cosal_torch.functional.regions import description, pyramid
from cosal_torch.io.files import digest
from cosal_torch.io.originals import read_shrunk
from cosal_torch.models.backbones import Dino
from support import DOORS, EXAMPLES, ROOT

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported

# For the processes that run the tests: they share the cores, and keep freed memory rather than map it anew.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("GLIBC_TUNABLES", f"glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**30}")
# huggingface_hub's client overflows on the vast timeout that some caching proxies ask for.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 3600))
multiprocessing.set_forkserver_preload(["cosal_torch.data", "cosal_torch.transforms"])  # once, for every DataLoader
gc.set_threshold(50_000)  # the imported libraries hold so many objects that each full collection is slow
if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):  # each takes its share of the cores
    os.environ["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // workers))
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On a machine that is offline on purpose, a test that needs a download is skipped."""
    try:
        return (yield)
    except OSError as error:
        if os.environ.get("HF_HUB_OFFLINE") == "1" and "needs to reach huggingface.co" in str(error):
            pytest.skip("its model has not been downloaded, and HF_HUB_OFFLINE is set")
        raise


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photos():
    """The example images as HWC arrays: three of a cup, then two of a kitten."""
    return [np.array(Image.open(path)) for path in sorted(EXAMPLES.glob("images/*/*.jpg"))]


@pytest.fixture(scope="session")
def truths():
    return [torch.from_numpy(np.array(Image.open(path))) for path in sorted(EXAMPLES.glob("masks/*/*.png"))]


@pytest.fixture(scope="session")
def working(photos):
    """The same as a (5, 3, 128, 128) batch."""
    return torch.stack([read_shrunk(photo, 128)[0] for photo in photos])


@pytest.fixture
def tree(tmp_path):
    """A copy of the example images that a test may change."""
    return shutil.copytree(EXAMPLES / "images", tmp_path / "in")


@pytest.fixture
def small_tree(tree):
    """The same at a quarter of the size, for tests that run many jobs."""
    for path in tree.rglob("*.jpg"):
        Image.open(path).reduce(4).save(path, quality=90)
    return tree


@pytest.fixture(params=DOORS)
def door(request, capsys):
    """Each way to write an output folder."""
    return partial(DOORS[request.param], capsys)


@pytest.fixture(scope="session")
def labelled_data():
    folder = Path(os.environ.get("COSAL_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the labelled image sets are not distributed; set COSAL_DATA to their folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _remembering_features():
    """DINOv2 and SAM's encoder take seconds, and many tests show them the same few photos."""

    def remembering(compute, identity):
        def call(network, images):
            if type(images) is not torch.Tensor or not images.is_cpu or torch.compiler.is_compiling():
                return compute(network, images)
            rows = []
            for image in images:
                if (key := (identity(network), digest(image.numpy().tobytes()))) not in kept:
                    with torch.inference_mode(False), torch.no_grad():
                        kept[key] = compute(network, image[None].clone())
                rows.append(kept[key])
            return type(rows[0])(map(torch.cat, zip(*rows)))

        kept = LRUCache(64)
        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Dino, "forward", remembering(Dino.forward, lambda dino: (dino.side, float(dino.model.norm.weight.sum())))
        )
        patch.setattr(Sam, "embed", remembering(Sam.embed, id))
        yield


@pytest.fixture(scope="session", autouse=True)
def _quick_interpreter():
    """Triton's interpreter checks for overflow and drops the result, and patches its language anew in every call."""
    with suppress(ImportError):
        from triton.runtime import interpreter

        def launch(executor, *arguments, real=interpreter.GridExecutor.__call__, **options):
            with mock.patch.object(interpreter, "_patch_lang", cache(interpreter._patch_lang)):
                return real(executor, *arguments, **options)

        builder = interpreter.interpreter_builder
        builder.options, interpreter.GridExecutor.__call__ = replace(builder.options, sanitize_overflow=False), launch


@pytest.fixture
def few_iterations(monkeypatch):
    """For tests that trace or interpret every operator. Further iterations would run the same code again."""
    for module in description, pyramid:
        monkeypatch.setattr(module, "superpixels", partial(module.superpixels, iterations=1))
    for rounds in "candidates._SETTLING_ROUNDS", "patches._CLUSTER_ROUNDS":
        monkeypatch.setattr(f"cosal_torch.models.{rounds}", 1)
