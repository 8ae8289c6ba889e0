"""`cosal label`."""

import os
import sys
import threading
import time
import webbrowser
from argparse import Namespace
from importlib.util import find_spec

_EXTRA = ("aiohttp", "cachetools")
_SCREEN_SETTINGS = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
_NAP_SECONDS = 3600


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, _SCREEN_SETTINGS))


def main(arguments: Namespace) -> int:
    if not all(map(find_spec, _EXTRA)):
        raise ImportError('the labelling page needs its extra: pip install ".[label]"')
    from cosal_torch.label.server import serving
    from cosal_torch.label.workspace import Workspace

    settings = arguments.method, dict(arguments.set), arguments.tiles, arguments.device, arguments.memory
    with (
        Workspace.opened(arguments.inputs, arguments.out, *settings) as workspace,
        serving(workspace, arguments.port) as addresses,
    ):
        print(addresses.page, flush=True)
        print(f"cosal: open that address. Every step is saved in {workspace.root}; Ctrl-C stops", file=sys.stderr)
        if not arguments.no_browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=[addresses.single_use], daemon=True).start()
        while True:
            time.sleep(_NAP_SECONDS)  # unlike waiting on a lock, Ctrl-C ends this on Windows too
