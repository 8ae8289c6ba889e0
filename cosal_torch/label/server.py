"""Serving a workspace on the loopback interface, from a thread of its own."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from aiohttp import web

from cosal_torch.label.guard import Guard, add_safety_headers
from cosal_torch.label.routes import Routes, errors_as_text
from cosal_torch.label.workspace import Workspace
from cosal_torch.runtime.checks import check_number

_LOOPBACK = "127.0.0.1"
_LAST_PORT = 65_535
_THREADS = 16  # more than two tabs have connections, so that a click never waits for a thumbnail's turn


class Addresses(NamedTuple):
    page: str
    single_use: str
    """It leads to the page once, and so may be shown to others afterwards."""


def _listening_on(port: int) -> socket.socket:
    check_number("port", port, 0, _LAST_PORT, whole=True)
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise OSError(f"cannot listen on port {port}: {cause}; choose another, or leave --port out") from None


@contextmanager
def serving(workspace: Workspace, port: int = 0) -> Iterator[Addresses]:
    """With port 0, any free one."""
    guard = Guard()
    application = web.Application(middlewares=[guard.admit, errors_as_text])
    application.on_response_prepare.append(add_safety_headers)
    application.add_routes(Routes(workspace).below(f"/{guard.token}"))
    server = web.AppRunner(application, access_log=None)

    async def start(listener: socket.socket) -> None:
        await server.setup()
        await web.SockSite(server, listener).start()

    with ExitStack() as held:
        listener, loop = held.enter_context(_listening_on(port)), asyncio.new_event_loop()
        held.callback(loop.close)
        loop.set_default_executor(held.enter_context(ThreadPoolExecutor(_THREADS, "cosal request")))
        thread = threading.Thread(target=loop.run_forever, name="cosal serving", daemon=True)
        thread.start()
        held.callback(thread.join)
        held.callback(loop.call_soon_threadsafe, loop.stop)
        asyncio.run_coroutine_threadsafe(start(listener), loop).result()
        held.callback(lambda: asyncio.run_coroutine_threadsafe(server.cleanup(), loop).result())
        origin = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        yield Addresses(f"{origin}/{guard.token}/", f"{origin}/{guard.ticket}")
