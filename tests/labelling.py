"""Running `cosal label` for a test or a benchmark, and driving it as its page does."""

import io
import shutil
import time
from contextlib import contextmanager

import numpy as np
import requests
import torch
from PIL import Image

from cosal_torch.label.server import serving
from cosal_torch.label.workspace import Workspace

_PATIENCE = 120  # seconds
_QUIET_CHROMIUM = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Refused(Exception):
    pass


class Client:
    def __init__(self, addresses):
        self.address, self.single_use = addresses
        self._http = requests.Session()
        self._http.trust_env = False  # no proxy

    def request(self, path="", body=None, **options):
        url = path if path.startswith("http") else self.address + path
        return self._http.request("GET" if body is None else "POST", url, json=body, **options)

    def _answer(self, path, body=None):
        if not (response := self.request(path, body)).ok:
            raise Refused(f"{response.status_code} {response.text}")
        return response

    def get(self, path):
        return self._answer(path).json()

    def post(self, path, **body):
        return self._answer(path, body).json()

    def picture(self, path):
        return torch.from_numpy(np.array(Image.open(io.BytesIO(self._answer(path).content))))

    def settled(self):
        """-> the changes since the start, once nothing is being found or exported."""
        deadline, changes = time.monotonic() + _PATIENCE, self.get("changes")
        while changes["due"] or changes["export"]["isRunning"]:
            assert time.monotonic() < deadline, changes
            time.sleep(0.05)
            changes = self.get(f"changes?since={changes['revision']}")
        return self.get("changes")

    def mark(self, number, tool, *at, **fields):
        return self.post(f"photos/{number}/mark", tool=tool, at=at, **fields)

    def view(self, number, view="classes"):
        self.settled()
        return self.picture(f"photos/{number}/{view}?version={self.get(f'photos/{number}')['version']}")

    def approve(self, *numbers):
        rows = self.settled()["photos"]
        self.post("approve", versions={number: rows[number]["version"] for number in numbers})

    def export(self, **options):
        self.post("export", **options)
        return self.settled()["export"]


@contextmanager
def labelling(inputs, out, method="appearance", **options):
    with Workspace.opened([inputs], out, method, **options) as workspace, serving(workspace) as addresses:
        yield Client(addresses)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET_CHROMIUM)


def point_on_page(page, x, y):
    """Where that pixel of the open photo is in the window."""
    photo = page.locator("#photo")
    page.evaluate("new Promise(requestAnimationFrame)")
    box, width = photo.bounding_box(), photo.evaluate("photo => photo.offsetWidth")
    return box["x"] + (x + 0.5) * box["width"] / width, box["y"] + (y + 0.5) * box["width"] / width
