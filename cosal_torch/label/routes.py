"""The page's requests. Each is parsed here, and carried out by the workspace in a thread."""

import base64
from asyncio import to_thread
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

from aiohttp import web

from cosal_torch.label.guard import Handler
from cosal_torch.label.spreading import cause_of
from cosal_torch.label.views import View
from cosal_torch.label.workspace import Look, Workspace
from cosal_torch.outputs.marks_file import mark_fields

_PAGE = Path(__file__).with_name("page")
_KEPT_BY_BROWSER = {"Cache-Control": "private, max-age=3600"}  # their addresses change when they do
_EXPORT_OPTIONS: Mapping[str, Any] = {
    "save": list,
    "export": list,
    "val": int | float,
    "approved_only": bool,
    "trim": bool,
    "background": str | None,
    "canvas": str | None,
    "format": str,
    "overwrite": bool,
}
"""The keywords of `jobs.run` that the page may give."""


def _checked(name: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"the request's {name} cannot be {value!r}")
    return value


def _place_in(items: Sized, number: object) -> int:
    if not isinstance(number, int) or not 0 <= number < len(items):
        raise web.HTTPNotFound(text=f"There is no photo or group of the number {number}.")
    return number


async def _body(request: web.Request) -> dict[str, Any]:
    return _checked("body", await request.json(), dict)


def _look_response(look: Look) -> web.Response:
    height, width = look.marked.photo.size
    fields = {"version": look.version, "isSettled": look.is_settled, "width": width, "height": height}
    marks = {"marks": list(map(mark_fields, look.marked.marks)), "isApproved": bool(look.marked.approval)}
    preview = f"data:image/png;base64,{base64.b64encode(look.preview).decode()}"
    return web.json_response({**fields, **marks, "preview": preview})


@web.middleware
async def errors_as_text(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except Exception as error:  # the page shows it as it is
        status = web.HTTPBadRequest if isinstance(error, ValueError) else web.HTTPInternalServerError
        raise status(text=cause_of(error).encode(errors="backslashreplace").decode()) from None


class Routes:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._board = workspace, workspace.board

    def below(self, top: str) -> list[web.AbstractRouteDef]:
        photo = rf"{top}/photos/{{number:\d+}}"
        return [
            web.get(f"{top}/", self._index),
            web.static(f"{top}/page", _PAGE),
            web.get(f"{top}/folder", self._folder),
            web.get(f"{top}/changes", self._changes),
            web.get(photo, self._look),
            web.get(f"{photo}/photo", self._photo),
            web.get(f"{photo}/thumbnail", self._thumbnail),
            web.get(f"{photo}/{{view:{'|'.join(View)}}}", self._view),
            web.post(f"{photo}/mark", self._mark),
            web.post(f"{photo}/clear", self._clear),
            web.post(f"{top}/approve", self._approve),
            web.post(f"{top}/withdraw", self._withdraw),
            web.post(f"{top}/classes", self._name_class),
            web.post(f"{top}/undo", self._undo),
            web.post(f"{top}/redo", self._redo),
            web.post(f"{top}/export", self._export),
            web.post(f"{top}/fit", self._fit),
        ]

    def _number(self, request: web.Request) -> int:
        return _place_in(self._board.photos, int(request.match_info["number"]))

    async def _index(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(_PAGE / "index.html")

    async def _folder(self, request: web.Request) -> web.Response:
        board = self._board
        return web.json_response(
            {
                "out": str(self._workspace.root.absolute()),
                "groups": [group.found.name for group in board.groups],
                "photos": [[photo.name, photo.group] for photo in board.photos],
                "unmarked": board.marks.outdated({photo.name for photo in board.photos}),
            }
        )

    async def _changes(self, request: web.Request) -> web.Response:
        history, job = self._workspace.history, self._workspace.exporter.state
        changes = await to_thread(self._board.changes, int(request.query.get("since", 0)))
        export = {
            "isRunning": job.is_running,
            "hasFailed": job.has_failed,
            "lines": job.lines,
            **job.progress._asdict(),
        }
        return web.json_response(changes | {"canUndo": history.can_undo, "canRedo": history.can_redo, "export": export})

    async def _look(self, request: web.Request) -> web.Response:
        return _look_response(await to_thread(self._workspace.look, self._number(request)))

    async def _photo(self, request: web.Request) -> web.Response:
        content = await to_thread(self._workspace.photo, self._number(request))
        return web.Response(body=content, content_type="image/jpeg", headers=_KEPT_BY_BROWSER)

    async def _thumbnail(self, request: web.Request) -> web.Response:
        content = await to_thread(self._workspace.thumbnail, self._number(request))
        return web.Response(body=content, content_type="image/jpeg", headers=_KEPT_BY_BROWSER)

    async def _view(self, request: web.Request) -> web.Response:
        view, version = View(request.match_info["view"]), int(request.query.get("version", -1))
        content = await to_thread(self._workspace.view, self._number(request), view, version)
        return web.Response(body=content, content_type="image/png")

    async def _mark(self, request: web.Request) -> web.Response:
        return _look_response(await to_thread(self._workspace.mark, self._number(request), await _body(request)))

    async def _clear(self, request: web.Request) -> web.Response:
        return _look_response(await to_thread(self._workspace.clear, self._number(request)))

    async def _approve(self, request: web.Request) -> web.Response:
        body = await _body(request)
        versions = {
            _place_in(self._board.photos, int(number)): _checked("version", version, int)
            for number, version in _checked("versions", body.get("versions"), dict).items()
        }
        await to_thread(self._workspace.approve, versions, bool(body.get("joinsLastStep")))
        return web.json_response({})

    async def _withdraw(self, request: web.Request) -> web.Response:
        numbers = _checked("numbers", (await _body(request)).get("numbers"), list)
        await to_thread(self._workspace.withdraw, [_place_in(self._board.photos, number) for number in numbers])
        return web.json_response({})

    async def _name_class(self, request: web.Request) -> web.Response:
        body = await _body(request)
        group, name = _place_in(self._board.groups, body.get("group")), _checked("name", body.get("name"), str)
        await to_thread(self._workspace.name_class, group, name, body.get("old"))
        return web.json_response({})

    async def _undo(self, request: web.Request) -> web.Response:
        return web.json_response(await to_thread(self._workspace.undo))

    async def _redo(self, request: web.Request) -> web.Response:
        return web.json_response(await to_thread(self._workspace.redo))

    async def _export(self, request: web.Request) -> web.Response:
        given = await _body(request)
        options = {name: _checked(name, value, _EXPORT_OPTIONS.get(name, ())) for name, value in given.items()}
        self._workspace.exporter.start({"save": [], **options})
        return web.json_response({})

    async def _fit(self, request: web.Request) -> web.Response:
        group = (await _body(request)).get("group")
        only_group = None if group is None else _place_in(self._board.groups, group)
        return web.json_response(str((await to_thread(self._workspace.save_fitted, only_group)).absolute()))
