"""Passes one agent's request upstream, and streams the reply back."""

import asyncio
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import aiohttp
from aiohttp import web
from yarl import URL

from cmux_team.store.routes import Route
from cmux_team.trace.metering import Metering
from cmux_team.trace.network import Network
from cmux_team.trace.observer import Observer, may_cost
from cmux_team.trace.recorder import Recorder
from cmux_team.trace.wire.encoding import readable_encodings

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


class Relay:
    def __init__(
        self, session: aiohttp.ClientSession, network: Network, metering: Metering, recorder: Recorder
    ) -> None:
        self._session, self._network, self._metering, self._recorder = session, network, metering, recorder
        self._unsettled: dict[Observer, Route] = {}
        self._is_stopping = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        target = _TARGET.fullmatch(request.raw_path)
        route = self._metering.routes().get(target[1]) if target else None
        if not (target and route):
            return _refusal(403, "this is not the base URL of a running agent.")
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return _refusal(426, "use HTTP; WebSockets are not traced.")  # Codex falls back at once on 426
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the request is larger than the limit of {MAX_REQUEST:,} bytes.")
        if may_cost(request.method, target[2]):
            await self._metering.admit(route)

        observer = Observer(route, request.method, target[2], request.headers, body)
        self._unsettled[observer] = route
        with self._metering.in_flight(route):
            try:
                return await self._forward(request, route, target, body, observer)
            except asyncio.CancelledError:
                self._settle(observer, "the proxy stopped" if self._is_stopping else "the agent hung up")
                raise
            finally:
                self._settle(observer)

    def stop(self) -> None:
        self._is_stopping = True

    async def _forward(
        self, request: web.Request, route: Route, target: re.Match[str], body: bytes, observer: Observer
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
            self._settle(observer, failure)
            return _refusal(502, failure)
        async with upstream:  # leaving early closes the connection, which stops the model
            return await self._stream(request, route, upstream, observer)

    async def _stream(
        self, request: web.Request, route: Route, upstream: aiohttp.ClientResponse, observer: Observer
    ) -> web.StreamResponse:
        observer.begin(upstream.status, upstream.headers)
        headers = _end_to_end(upstream.headers)
        response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
        try:
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                with _never_failing_the_request():
                    observer.feed(data)
                self._metering.note_activity(route)
                if observer.reply.is_complete or upstream.content.at_eof():
                    self._settle(observer)  # before the agent can send its next request
                await response.write(data)
        except _UPSTREAM_ERRORS as error:
            transport = request.transport
            if transport and not transport.is_closing():
                self._settle(observer, f"the upstream broke off: {_explain(error)}")
                transport.close()  # with no last chunk, so that the agent sees the reply as cut off
            self._settle(observer, "the agent hung up")
        return response

    def _settle(self, observer: Observer, failure: str = "") -> None:
        """Charge and record a request, the first time that its outcome is known."""
        if route := self._unsettled.pop(observer, None):
            with _never_failing_the_request():
                exchange = observer.finish(failure)
                self._metering.charge(exchange)
                self._recorder.add(exchange)
                if until := observer.limit_end():
                    self._metering.limit(route, exchange.model, until)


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
