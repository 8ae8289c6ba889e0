import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

ROOT = Path(__file__).parents[1]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photos():
    """The example images as HWC arrays. The first two are a pair."""
    paths = sorted((ROOT / "examples/images").glob("*/*.jpg"))
    return [np.array(Image.open(path)) for path in paths]


@pytest.fixture(scope="session")
def labelled_data():
    folder = Path(os.environ.get("COSAL_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the labelled image sets are not distributed; set COSAL_DATA to their folder")
    return folder
