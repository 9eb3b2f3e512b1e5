"""The proxy's HTTP server: it forwards each request to its upstream, and streams the reply back."""

import asyncio
import ipaddress
import logging
import os
import re
import signal
import ssl
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from socket import socket

import aiohttp
import truststore
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from cmux_team.store.log import log
from cmux_team.store.routes import Route
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
from cmux_team.trace.budget import BudgetEnforcer
from cmux_team.trace.exchange import HUNG_UP, ExchangeObserver, readable_encodings
from cmux_team.trace.loops import LoopWatch
from cmux_team.trace.prices import load_price_table
from cmux_team.trace.recording import Recorder
from cmux_team.trace.upstream import CA_BUNDLES, network_environment
from cmux_team.trace.wire.content import Api, api_of, error_body, may_cost

GRACE_SECONDS = 0.1
MAX_REQUEST = 128 * 1024 * 1024
MAX_HEADER = 64 * 1024
CONNECT_SECONDS = 30
# Node's `fetch` gives up on a reply after five minutes, and says only "fetch failed". So a held request
# to Chat Completions or Gemini is answered before then, with the reason.
MAX_HOLD_SECONDS = 240
HOLD_RETRY_SECONDS = 5
_TARGET = re.compile(r"/t/(?P<secret>[\w-]+)(?P<path>/[^?]*|)(?:\?(?P<query>.*))?")
_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
}
_UPSTREAM_ERRORS = (aiohttp.ClientError, OSError, ValueError)


class Network:
    """How to reach an upstream. aiohttp's `trust_env` would miss Claude Code's settings, and use ~/.netrc."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._env: Mapping[str, str] = network_environment(team, os.environ)

    def proxy_for(self, url: URL) -> str | None:
        exemptions = self._variable("no_proxy").replace(",", " ").split()
        if any(_exempts(entry, url) for entry in exemptions):
            return None
        schemes = ("https", "http", "all") if url.scheme == "https" else ("http", "all")
        for scheme in schemes:
            if address := self._variable(f"{scheme}_proxy"):
                return address if "://" in address else f"http://{address}"
        return None

    def tls_for(self, url: URL) -> ssl.SSLContext | bool:
        """aiohttp's `ssl` argument. Certificates are slow to load, so plain HTTP does without them."""
        is_needed = url.scheme == "https" or (self.proxy_for(url) or "").startswith("https:")
        return self._tls if is_needed else True

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the system's roots: on macOS, the keychain
        if self._env.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        for name in self._env.keys() & {*CA_BUNDLES, "SSL_CERT_DIR", "CLAUDE_CODE_CLIENT_CERT"}:
            try:
                self._load_certificates(context, name)
            except OSError as error:
                log(self._team, "certificate_unreadable", variable=name, reason=error)
        return context

    def _load_certificates(self, context: ssl.SSLContext, name: str) -> None:
        env = self._env
        if name == "CLAUDE_CODE_CLIENT_CERT":
            passphrase = env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
            context.load_cert_chain(env[name], env.get("CLAUDE_CODE_CLIENT_KEY"), passphrase)
        elif name == "SSL_CERT_DIR":
            context.load_verify_locations(capath=env[name])
        else:
            context.load_verify_locations(cafile=env[name])

    def _variable(self, name: str) -> str:
        return self._env.get(name) or self._env.get(name.upper(), "")


def _exempts(entry: str, url: URL) -> bool:
    """Whether one entry of `NO_PROXY` names this host, a domain above it, or a network that it is in."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.lower().lstrip("*.")
    hosts = (url.host or "", f"{url.host}:{url.port}")
    return any(host == name or host.endswith(f".{name}") for host in hosts)


def _upstream_session() -> aiohttp.ClientSession:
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
        self, team: Team, session: aiohttp.ClientSession, budget: BudgetEnforcer, recorder: Recorder
    ) -> None:
        self._team = team
        self._session = session
        self._network = Network(team)
        self._budget = budget
        self._recorder = recorder
        self._loops = LoopWatch(team)
        self._unfinished: set[ExchangeObserver] = set()
        self._is_stopping = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        target = _TARGET.fullmatch(request.raw_path)
        route = self._budget.routes().get(target["secret"]) if target else None
        if not (target and route):
            return _refusal(request, 403, "this is not the base URL of a running agent.")
        if request.headers.get("Upgrade", "").lower() == "websocket":
            # On this status, Codex switches to HTTP at once.
            return _refusal(request, 426, "use HTTP; WebSockets are not traced.")
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _refusal(request, 413, f"the request is larger than the limit of {MAX_REQUEST:,} bytes.")
        path = target["path"]
        if may_cost(request.method, path) and (cap := await self._hold(route, path)):
            reason = f'the budget is spent. Raise "budget.{cap}" in team.json to go on.'
            return _refusal(request, 429, reason, HOLD_RETRY_SECONDS)

        url_key = request.query.get("key", "")
        observer = ExchangeObserver(route, request.method, path, request.headers, body, url_key)
        self._unfinished.add(observer)
        with self._budget.in_flight(route):
            try:
                return await self._forward(request, target, body, observer)
            except asyncio.CancelledError:
                self._finish(observer, "the proxy stopped" if self._is_stopping else HUNG_UP)
                raise
            finally:
                self._finish(observer)

    def stop(self) -> None:
        self._is_stopping = True

    async def _hold(self, route: Route, path: str) -> str | None:
        """Wait while a cap is reached. Returns the cap if the client cannot wait any longer."""
        has_time_limit = path.endswith("/chat/completions") or api_of(path) is Api.GOOGLE
        seconds = MAX_HOLD_SECONDS if has_time_limit else None
        try:
            async with asyncio.timeout(seconds):
                await self._budget.wait_for_budget(route)
        except TimeoutError:
            return self._budget.reached_cap(route)
        return None

    async def _forward(
        self, request: web.Request, target: re.Match[str], body: bytes, observer: ExchangeObserver
    ) -> web.StreamResponse:
        route = observer.route
        base_url, headers = route.upstream, _request_headers(request)
        if route.workspace and "/responses" in target["path"]:  # Codex routes nothing else there
            base_url = route.workspace.upstream or base_url
            headers += route.workspace.headers.items()
        try:
            url = _upstream_url(base_url, target["path"], target["query"])
            upstream = await self._session.request(
                request.method,
                url,
                headers=headers,
                data=body or None,
                allow_redirects=False,
                proxy=self._network.proxy_for(url),
                ssl=self._network.tls_for(url),
            )
        except _UPSTREAM_ERRORS as error:
            failure = f"the upstream did not answer: {_explain(error)}"
            observer.begin_reply(502, {})
            self._finish(observer, failure)
            return _refusal(request, 502, failure)
        async with upstream:  # leaving early closes the connection, which stops the model
            return await self._stream(request, upstream, observer)

    async def _stream(
        self, request: web.Request, upstream: aiohttp.ClientResponse, observer: ExchangeObserver
    ) -> web.StreamResponse:
        observer.begin_reply(upstream.status, upstream.headers)
        headers = _without_hop_by_hop(upstream.headers)
        response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
        try:
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                with _logging_errors():
                    observer.feed(data)
                self._budget.note_activity(observer.route)
                if observer.reply.has_ended or upstream.content.at_eof():
                    self._finish(observer)  # charged before the agent can send its next request
                await response.write(data)
        except _UPSTREAM_ERRORS as error:
            transport = request.transport
            if transport and not transport.is_closing():
                self._finish(observer, f"the upstream broke off: {_explain(error)}")
                transport.close()  # with no last chunk, so that the agent sees the reply as cut off
            self._finish(observer, HUNG_UP)
        return response

    def _finish(self, observer: ExchangeObserver, failure: str = "") -> None:
        """Charge and record a request. Only the first call for a request has any effect."""
        if observer not in self._unfinished:
            return
        self._unfinished.remove(observer)
        with _logging_errors():
            exchange = observer.finish(live_settings(self._team).settings.prices, failure)
            self._budget.charge(exchange)
            self._recorder.add(exchange)
            self._budget.note_windows(observer.route, observer.usage_windows())
            if observer.shows_no_subscription(exchange):
                self._budget.forget_windows(observer.route)
            if limit := observer.usage_limit(exchange.model):
                self._budget.add_limit(observer.route, limit)
            # A side request, such as for a title, has no tools, and says nothing about the turn.
            if exchange.has_tools and may_cost(exchange.method, exchange.path):
                self._budget.note_reply(observer.route, observer.last_reply(exchange))
                if exchange.route.task_id and exchange.status == 200 and not exchange.error:
                    loop = self._loops.observe(exchange, observer.reply.content())
                    self._budget.note_loop(observer.route, loop)


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Log an error and go on: a bug in reading a reply must not keep the reply from the agent."""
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
        for name, value in _without_hop_by_hop(request.headers)
    ]


def _without_hop_by_hop(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


def _explain(error: Exception) -> str:
    """Say why the upstream failed.

    Only some of aiohttp's messages are used, as others can quote a password.
    """
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy answered {error.status}"
    return type(error).__name__


def _refusal(
    request: web.Request, status: int, reason: str, retry_seconds: int | None = None
) -> web.Response:
    body = error_body(api_of(request.path), status, f"cmux-team proxy: {reason}", retry_seconds)
    headers = {"Retry-After": str(retry_seconds)} if retry_seconds else {}
    return web.json_response(body, status=status, headers=headers)


async def serve(team: Team, listener: socket, stop_signals: Collection[int]) -> None:
    stopped = asyncio.Event()
    for number in stop_signals:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    with closing(BudgetEnforcer(team)) as budget, closing(Recorder(team)) as recorder:
        async with _upstream_session() as session, asyncio.TaskGroup() as tasks:
            handler = ProxyHandler(team, session, budget, recorder)
            runner = await _start(handler, listener)
            publishing = tasks.create_task(budget.publish())
            threading.Thread(target=load_price_table, name="load prices", daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
            await stopped.wait()
            signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
            handler.stop()
            await runner.cleanup()
            publishing.cancel()
        await (
            asyncio.get_running_loop().shutdown_default_executor()
        )  # so that the last snapshot is written last


async def _start(handler: ProxyHandler, listener: socket) -> web.AppRunner:
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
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


def _is_safe_to_log(entry: logging.LogRecord) -> bool:
    """False for aiohttp's report of a malformed request, which quotes a line that may hold a key."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError))
