"""The proxy's HTTP server: it forwards each request to its upstream, and streams the reply back."""

import asyncio
import logging
import re
import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from socket import socket

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from cmux_team.store.routes import Route
from cmux_team.store.team import Team
from cmux_team.trace.budget import BudgetEnforcer
from cmux_team.trace.exchange import ExchangeObserver, may_cost, readable_encodings
from cmux_team.trace.network import Network
from cmux_team.trace.prices import price
from cmux_team.trace.recording import Recorder
from cmux_team.trace.wire.content import Usage

GRACE_SECONDS = 0.1
MAX_REQUEST = 128 * 1024 * 1024
MAX_HEADER = 64 * 1024
CONNECT_SECONDS = 30
_TARGET = re.compile(r"/t/([\w-]+)(/[^?]*|)(?:\?(.*))?")
_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
}
_UPSTREAM_ERRORS = (aiohttp.ClientError, OSError, ValueError)


def upstream_session() -> aiohttp.ClientSession:
    """A client that adds nothing of its own, and leaves it to the agent how long a reply may take."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
        max_field_size=MAX_HEADER,
    )


class ProxyHandler:
    def __init__(
        self, session: aiohttp.ClientSession, network: Network, budget: BudgetEnforcer, recorder: Recorder
    ) -> None:
        self._session, self._network, self._budget, self._recorder = session, network, budget, recorder
        self._unfinished: dict[ExchangeObserver, Route] = {}
        self._is_stopping = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        target = _TARGET.fullmatch(request.raw_path)
        route = self._budget.routes().get(target[1]) if target else None
        if not (target and route):
            return _refusal(403, "this is not the base URL of a running agent.")
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return _refusal(426, "use HTTP; WebSockets are not traced.")  # Codex falls back at once on 426
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the request is larger than the limit of {MAX_REQUEST:,} bytes.")
        if may_cost(request.method, target[2]):
            await self._budget.wait_for_budget(route)

        observer = ExchangeObserver(route, request.method, target[2], request.headers, body)
        self._unfinished[observer] = route
        with self._budget.in_flight(route):
            try:
                return await self._forward(request, route, target, body, observer)
            except asyncio.CancelledError:
                self._finish(observer, "the proxy stopped" if self._is_stopping else "the agent hung up")
                raise
            finally:
                self._finish(observer)

    def stop(self) -> None:
        self._is_stopping = True

    async def _forward(
        self,
        request: web.Request,
        route: Route,
        target: re.Match[str],
        body: bytes,
        observer: ExchangeObserver,
    ) -> web.StreamResponse:
        try:
            url = _upstream_url(route.upstream, target[2], target[3])
            upstream = await self._session.request(
                request.method,
                url,
                headers=_request_headers(request),
                data=body or None,
                allow_redirects=False,
                proxy=self._network.proxy_for(url),
                ssl=self._network.tls_for(url),
            )
        except _UPSTREAM_ERRORS as error:
            failure = f"the upstream did not answer: {_explain(error)}"
            observer.begin(502, {})
            self._finish(observer, failure)
            return _refusal(502, failure)
        async with upstream:  # leaving early closes the connection, which stops the model
            return await self._stream(request, route, upstream, observer)

    async def _stream(
        self, request: web.Request, route: Route, upstream: aiohttp.ClientResponse, observer: ExchangeObserver
    ) -> web.StreamResponse:
        observer.begin(upstream.status, upstream.headers)
        headers = _end_to_end(upstream.headers)
        response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
        try:
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                with _never_failing_the_request():
                    observer.feed(data)
                self._budget.note_activity(route)
                if observer.reply.is_complete or upstream.content.at_eof():
                    self._finish(observer)  # before the agent can send its next request
                await response.write(data)
        except _UPSTREAM_ERRORS as error:
            transport = request.transport
            if transport and not transport.is_closing():
                self._finish(observer, f"the upstream broke off: {_explain(error)}")
                transport.close()  # with no last chunk, so that the agent sees the reply as cut off
            self._finish(observer, "the agent hung up")
        return response

    def _finish(self, observer: ExchangeObserver, failure: str = "") -> None:
        """Charge and record a request, the first time that its outcome is known."""
        if route := self._unfinished.pop(observer, None):
            with _never_failing_the_request():
                exchange = observer.finish(failure)
                self._budget.charge(exchange)
                self._recorder.add(exchange)
                if limit := observer.usage_limit(exchange.model):
                    self._budget.add_limit(route, limit)


@contextmanager
def _never_failing_the_request() -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.exception("A reply was passed on, but could not be read for the record.")


def _upstream_url(upstream: str, path: str, query: str | None) -> URL:
    base, _, own_query = str(URL(upstream)).partition("?")
    queries = "&".join(filter(None, (own_query, query)))
    return URL(base.rstrip("/") + path + (f"?{queries}" if queries else ""), encoded=True)


def _request_headers(request: web.Request) -> list[tuple[str, str]]:
    return [
        (name, readable_encodings(value) if name.lower() == "accept-encoding" else value)
        for name, value in _end_to_end(request.headers)
    ]


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


def _explain(error: Exception) -> str:
    """aiohttp's other messages can quote a URL with its password, or the headers."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy answered {error.status}"
    return type(error).__name__


def _refusal(status: int, reason: str) -> web.Response:
    """In the shape that the clients of both APIs show to their user."""
    error = {"type": "api_error", "message": f"cmux-team proxy: {reason}"}
    return web.json_response({"type": "error", "error": error}, status=status)


async def serve(team: Team, listener: socket, stop_signals: Collection[int]) -> None:
    stopped = asyncio.Event()
    for number in stop_signals:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    with closing(BudgetEnforcer(team)) as budget, closing(Recorder(team)) as recorder:
        async with upstream_session() as session, asyncio.TaskGroup() as tasks:
            handler = ProxyHandler(session, Network(team), budget, recorder)
            runner = await _start(handler, listener)
            publishing = tasks.create_task(budget.publish())
            threading.Thread(target=price, args=("", Usage()), name="load prices", daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
            await stopped.wait()
            signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
            handler.stop()
            await runner.cleanup()
            publishing.cancel()
        await asyncio.get_running_loop().shutdown_default_executor()  # no older snapshot may land last


async def _start(handler: ProxyHandler, listener: socket) -> web.AppRunner:
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    app = web.Application(client_max_size=MAX_REQUEST)
    app.router.add_route("*", "/{path:.*}", handler.handle)
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        max_field_size=MAX_HEADER,
        shutdown_timeout=GRACE_SECONDS,
    )
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    return runner


def _quotes_no_request(entry: logging.LogRecord) -> bool:
    """aiohttp reports a malformed request with the offending line, which may hold a key."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError))
