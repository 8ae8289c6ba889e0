"""Who may talk to the server: a page of its own, in a browser that was given the token."""

import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_TOKEN_BYTES = 24
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _is_loopback(host: str) -> bool:
    """On any port, since a tunnel's may differ from the server's."""
    name, _, port = host.rpartition(":")
    return (name if port.isdecimal() else host).lower() in _LOOPBACK_NAMES


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    """The token is the first part of every path. A cookie would also be sent to every other port of the machine."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(_TOKEN_BYTES)
        self.ticket: str | None = secrets.token_urlsafe(_TOKEN_BYTES)
        """Leads to the token, once. It is for a browser's command line, which other users can read."""

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, first_part = request.headers.get("Host", ""), request.path.removeprefix("/").partition("/")[0]
        if not _is_loopback(host) or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="This server answers only its own page, at 127.0.0.1 or localhost.")
        if self.ticket and _is_same(first_part, self.ticket):
            self.ticket = None
            raise web.HTTPFound(f"/{self.token}/")
        if not _is_same(first_part, self.token):
            raise web.HTTPForbidden(text="Open the address that cosal label printed. It is new at every start.")
        if request.path == f"/{self.token}":
            raise web.HTTPFound(f"/{self.token}/")
        return await handler(request)


async def add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
