"""Serves the page: connects its routes to aiohttp, and tells open pages when the team changes."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from anyio import to_thread
from yarl import URL

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.ui.cli.output import echo, echo_err
from cmux_team.ui.web import actions, pages
from cmux_team.ui.web.access import SECURITY_HEADERS, Access, is_loopback
from cmux_team.ui.web.rendering import Visit, describe_error, render_error
from cmux_team.views.status import change_token
from cmux_team.views.team import Team, published_address

MAX_REQUEST_BYTES = 4 * 1024 * 1024  # a task's text of 1 MB, once it is URL-encoded
WATCH_SECONDS = 0.1
TICK_SECONDS = 1.0

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def serve(
    team: Team, caller: Caller, *, host: str, port: int, is_read_only: bool, public_url: str | None
) -> None:
    caller.require(Permission.ADMIN)
    if public_url and not _is_bare_url(public_url):
        raise TeamError(f"{public_url!r} is not an address such as https://desk.example. Give it no path.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        remedy = "Choose another --host or --port; `--port 0` picks a free one."
        raise TeamError(f"Cannot listen on {host}, port {port}: {error.strerror}. {remedy}") from None
    address, port = listener.getsockname()[:2]
    shown_host = socket.gethostname() if address in ("0.0.0.0", "::") else host
    url = URL(public_url).origin() if public_url else URL.build(scheme="http", host=shown_host, port=port)
    access = Access(url, is_loopback_only=is_loopback(address), is_read_only=is_read_only)
    with listener, published_address(team, str(url)):
        echo(f"{url}/?token={access.token}")
        if not is_loopback(address):
            echo_err(
                f"Warning: other machines can reach {host}, and the page is not encrypted. Whoever sees its "
                "link or its traffic can run commands as you. Use it on a private network only."
            )
        asyncio.run(_Site(team, caller, access).run(listener))


def _is_bare_url(text: str) -> bool:
    with suppress(ValueError):
        url = URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and url.path_qs == "/"
    return False


class _Site:
    def __init__(self, team: Team, caller: Caller, access: Access) -> None:
        self._team, self._caller, self._access = team, caller, access
        self._changed = asyncio.Event()
        self._open_pages = 0

    async def run(self, listener: socket.socket) -> None:
        app = web.Application(middlewares=[self._access.middleware()], client_max_size=MAX_REQUEST_BYTES)
        app.on_response_prepare.append(_add_headers)
        app.cleanup_ctx.append(self._watching)
        app.router.add_static("/static", Path(__file__).with_name("static"))
        app.router.add_get("/events", self._stream_events)
        app.router.add_post("/do/{action}", self._act)
        for path, page in pages.ROUTES.items():
            app.router.add_get(path, self._handler_for(page))
        # No access log, since the first request holds the token.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        interrupted = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
        await interrupted.wait()
        await runner.cleanup()

    def _visit(self, request: web.Request, values: dict[str, str]) -> Visit:
        values = values | dict(request.match_info)
        return Visit(self._team, self._caller, request.path, values, self._access.is_read_only)

    def _handler_for(self, page: Callable[[Visit], str]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            visit = self._visit(request, dict(request.query))
            try:
                return _html(await to_thread.run_sync(page, visit))
            except (TeamError, OSError) as error:
                return _html(render_error(describe_error(error)), status=404)

        return handle

    async def _act(self, request: web.Request) -> web.Response:
        form = await request.post()
        fields = {name: text.replace("\r\n", "\n") for name, text in form.items() if isinstance(text, str)}
        try:
            toast = await to_thread.run_sync(actions.carry_out, self._visit(request, fields))
        except (TeamError, OSError) as error:
            return web.json_response({"message": describe_error(error)}, status=409)
        return web.json_response(toast._asdict())

    async def _stream_events(self, request: web.Request) -> web.StreamResponse:
        """A `tick` also shows the page that the connection is alive."""
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        self._open_pages += 1
        changed, event = self._changed, b"change"
        try:
            with suppress(ConnectionError):
                while True:
                    await stream.write(b"data: %s\n\n" % event)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), TICK_SECONDS)
                    changed, event = self._changed, b"change" if changed.is_set() else b"tick"
        finally:
            self._open_pages -= 1
        return stream

    async def _watching(self, _: web.Application) -> AsyncIterator[None]:
        watcher = asyncio.create_task(self._watch())
        yield
        watcher.cancel()

    async def _watch(self) -> None:
        last = None
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self._open_pages and (token := await to_thread.run_sync(change_token, self._team)) != last:
                self._changed.set()
                self._changed, last = asyncio.Event(), token


def _html(text: str, status: int = 200) -> web.Response:
    body = text.encode(errors="replace")  # a file's name may not be UTF-8
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
