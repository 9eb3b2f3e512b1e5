"""One request and its reply: read as they pass through the proxy, then counted and priced."""

import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import zstandard

from cmux_team.model.settings import Price
from cmux_team.model.spend import LastReply, Spend, UsageLimit, UsageWindow, local_day
from cmux_team.store.routes import Route
from cmux_team.trace.limits import error_kind, is_from_subscription, read_limit, read_windows
from cmux_team.trace.prices import Cost, cost_of
from cmux_team.trace.wire.content import ContentKind, Usage, api_of, estimate_tokens, may_cost, model_in_path
from cmux_team.trace.wire.reply import ParsedReply
from cmux_team.trace.wire.request import estimate_input_tokens, has_tools, requested_model

MAX_RECORDED_REPLY = 64 * 1024 * 1024
MAX_FIELD = 1000
HUNG_UP = "the agent hung up"
_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie")
_SHORTEST_KEY = 8
_READABLE_ENCODINGS = ("gzip", "deflate", "zstd", "identity")
_DECODING_ERRORS = (zlib.error, zstandard.ZstdError)


@dataclass(frozen=True)
class Exchange:
    """One request and its reply. Of the headers it has only the session's id, so it holds no key.

    `status` is 0 if no reply began. With `is_estimate`, the price or the token counts are estimated.
    """

    route: Route
    time: float
    request: bytes = b""
    response: bytes = b""
    method: str = "POST"
    path: str = "/v1/messages"
    session: str = ""
    model: str = ""
    status: int = 200
    error: str = ""
    first_byte_ms: int | None = None
    duration_ms: int = 0
    usage: Usage = field(default_factory=Usage)
    cost_usd: float = 0.0
    is_estimate: bool = False

    @property
    def has_tools(self) -> bool:
        return has_tools(self.request)

    @property
    def day(self) -> str:
        """The day on which it ended, which is when its cost became known."""
        return local_day(self.time + self.duration_ms / 1000)

    @property
    def spend(self) -> Spend:
        estimated = (self.model,) if self.is_estimate else ()
        return Spend(self.cost_usd, self.usage.tokens, requests=1, estimated=estimated)


class ExchangeObserver:
    """Reads a copy of one request and its reply. What the proxy forwards stays as it came."""

    def __init__(
        self, route: Route, method: str, path: str, headers: Mapping[str, str], body: bytes, url_key: str
    ) -> None:
        """`url_key` is the API key in the URL's query, where Gemini's clients may put it."""
        self.route = route
        self.reply = ParsedReply()
        self._method = method
        self._path = path
        self._headers = headers
        self._body = body
        self._url_key = url_key
        self._time = time.time()
        self._started = time.monotonic()
        self._first_byte_ms: int | None = None
        self._status = 0
        self._reply_headers: Mapping[str, str] = {}
        self._decode: Callable[[bytes], bytes] = bytes

    def begin_reply(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self._reply_headers = {name.lower(): value for name, value in headers.items()}
        self._first_byte_ms = self._elapsed_ms()
        self._decode = _decoder(headers)

    def feed(self, data: bytes) -> None:
        if len(self.reply.body) < MAX_RECORDED_REPLY:
            with suppress(*_DECODING_ERRORS):
                self.reply.feed(self._decode(data))

    def finish(self, prices: Mapping[str, Price], failure: str = "") -> Exchange:
        """End the exchange. `failure` says why the connection did not last to the end of the reply."""
        if self._status >= 400:
            self.reply = ParsedReply.of(self._without_keys(bytes(self.reply.body)))
        else:
            self.reply.end()
        request = self._decoded_request()
        model = _storable(model_in_path(self._path) or requested_model(request) or self.reply.model)
        error = self._error(failure)
        reported = self.reply.usage()
        unreported = self._unreported_usage(reported, request, model)
        calls = [*reported, unreported] if unreported.tokens else reported
        costs = [self._cost(usage, model, prices) for usage in calls]
        session = next(filter(None, map(self._headers.get, _SESSION_HEADERS)), "")
        return Exchange(
            route=self.route,
            time=self._time,
            request=request,
            response=bytes(self.reply.body),
            method=self._method,
            path=_storable(self._path),
            session=_storable(session),
            model=model,
            status=self._status,
            error=_storable(error),
            first_byte_ms=self._first_byte_ms,
            duration_ms=self._elapsed_ms(),
            usage=sum(calls, Usage()),
            cost_usd=sum((cost.usd for cost in costs), 0.0),
            is_estimate=unreported.tokens > 0 or any(cost.is_estimate for cost in costs),
        )

    def usage_limit(self, model: str) -> UsageLimit | None:
        """The limit that refused this request. A limit on free requests, such as token counts, is ignored."""
        if self._status < 400 or not self._calls_model(model):
            return None
        return read_limit(self._status, self._reply_headers, bytes(self.reply.body), model, time.time())

    def usage_windows(self) -> list[UsageWindow]:
        """The subscription's windows, as they were when the reply began."""
        return read_windows(self._reply_headers, self._time + (self._first_byte_ms or 0) / 1000)

    def shows_no_subscription(self, exchange: Exchange) -> bool:
        """Whether an agent's turn was served with no word of a subscription, as it is for an API key."""
        is_turn = self._status == 200 and self._calls_model(exchange.model) and exchange.has_tools
        return is_turn and not is_from_subscription(self._reply_headers)

    def last_reply(self, exchange: Exchange) -> LastReply | None:
        """This reply, if it gives the agent no next step."""
        if exchange.error == HUNG_UP:
            return None
        if exchange.error or self._status >= 400:
            message = f"API error {self._status}: {exchange.error}" if self._status >= 400 else exchange.error
            return LastReply(self._time, error_kind(exchange.error, self._status), message)
        kinds = {block.kind for block in self.reply.content()}
        is_final = ContentKind.ASSISTANT in kinds and ContentKind.TOOL_CALL not in kinds
        return LastReply(self._time) if is_final else None

    def _calls_model(self, model: str) -> bool:
        return bool(model) and may_cost(self._method, self._path)

    def _error(self, failure: str) -> str:
        if self.reply.error or self.reply.is_complete:
            return self.reply.error
        return failure or ("the reply ended early" if self.reply.is_unfinished else "")

    def _unreported_usage(self, reported: list[Usage], request: bytes, model: str) -> Usage:
        """An estimate of what the model used beyond what the reply reports.

        A stream that is cut off lacks its last counts. A Chat Completions stream has none unless asked.
        """
        was_served = self._status == 200 and self._calls_model(model)
        has_only_an_error = bool(self.reply.error) and not self.reply.is_unfinished
        has_final_counts = bool(reported) and not self.reply.is_unfinished
        if not was_served or has_only_an_error or has_final_counts:
            return Usage()
        output = estimate_tokens(self.reply.content()) - sum(usage.output for usage in reported)
        return Usage(input=0 if reported else estimate_input_tokens(request), output=max(0, output))

    def _cost(self, usage: Usage, model: str, prices: Mapping[str, Price]) -> Cost:
        is_another_model = usage.model not in ("", self.reply.model)
        names = [usage.model] if is_another_model else [name for name in (self.reply.model, model) if name]
        return cost_of(usage, names, api_of(self._path), self.route.upstream, prices)

    def _decoded_request(self) -> bytes:
        try:
            return _decoder(self._headers)(self._body)
        except _DECODING_ERRORS:
            return self._body

    def _without_keys(self, refusal: bytes) -> bytes:
        """Hide the request's keys in the text, since some servers quote the key that they refuse."""
        values = [self._url_key, *(self._headers.get(name, "") for name in _KEY_HEADERS)]
        for word in " ".join(values).split():
            if len(word) >= _SHORTEST_KEY:
                refusal = refusal.replace(word.encode(errors="replace"), b"[redacted]")
        return refusal

    def _elapsed_ms(self) -> int:
        return round((time.monotonic() - self._started) * 1000)


def readable_encodings(accepted: str) -> str:
    """An `Accept-Encoding` without those that we cannot decode, and so could not read the usage from."""
    offers = [offer.strip() for offer in accepted.split(",")]
    readable = [offer for offer in offers if offer.lower().startswith(_READABLE_ENCODINGS)]
    return ", ".join(readable) or "identity"


def _decoder(headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """A function that undoes the `Content-Encoding`. Call it with each piece of the body in turn."""
    match headers.get("content-encoding", "").strip().lower():
        case "gzip" | "x-gzip" | "deflate":
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    return bytes


def _storable(text: str) -> str:
    """The text cut short, and without the lone surrogates that SQLite refuses."""
    return text[:MAX_FIELD].encode(errors="replace").decode()
