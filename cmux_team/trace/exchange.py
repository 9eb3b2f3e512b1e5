"""One request and its reply: read as they pass through the proxy, then priced."""

import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import zstandard

from cmux_team.model.spend import Spend, UsageLimit, local_day
from cmux_team.store.routes import Route
from cmux_team.trace.limits import read_limit
from cmux_team.trace.prices import price
from cmux_team.trace.wire.content import Usage
from cmux_team.trace.wire.reply import ParsedReply
from cmux_team.trace.wire.request import has_tools, requested_model


@dataclass(frozen=True)
class Exchange:
    """Of the headers only the session's id is here, so no key can be recorded.

    `status` is 0 if no reply began, and `cost_usd` is None if it is unknown.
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
    cost_usd: float | None = 0.0

    @property
    def has_tools(self) -> bool:
        return has_tools(self.request)

    @property
    def day(self) -> str:
        """The day on which it ended, which is when its cost became known."""
        return local_day(self.time + self.duration_ms / 1000)

    @property
    def spend(self) -> Spend:
        unpriced = (self.model,) if self.cost_usd is None else ()
        return Spend(self.cost_usd or 0.0, self.usage.tokens, 1, unpriced)


MAX_RECORDED_REPLY = 64 * 1024 * 1024
_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "cookie")
_SHORTEST_KEY = 8


def may_cost(method: str, path: str) -> bool:
    return method == "POST" and not path.endswith(("/count_tokens", "/input_tokens"))


class ExchangeObserver:
    def __init__(self, route: Route, method: str, path: str, headers: Mapping[str, str], body: bytes) -> None:
        self._route, self._method, self._path, self._headers, self._body = route, method, path, headers, body
        self._time, self._clock = time.time(), time.monotonic()
        self._first_byte_ms: int | None = None
        self._status = 0
        self._reply_headers: Mapping[str, str] = {}
        self._decode: Callable[[bytes], bytes] = bytes
        self.reply = ParsedReply()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._reply_headers, self._first_byte_ms = status, headers, self._elapsed_ms()
        self._decode = decoder(headers.get("content-encoding", ""))

    def feed(self, data: bytes) -> None:
        if len(self.reply.body) < MAX_RECORDED_REPLY:
            with suppress(*DECODING_ERRORS):
                self.reply.feed(self._decode(data))

    def finish(self, failure: str = "") -> Exchange:
        """`failure` is why the reply did not run to its end."""
        if self._status >= 400:
            self.reply = ParsedReply.of(self._without_keys(bytes(self.reply.body)))
        else:
            self.reply.end()
        request, usage = self._decoded_request(), self.reply.usage()
        model = _storable(requested_model(request) or self.reply.model)
        error = self.reply.error or failure or ("the reply ended early" if self.reply.is_unfinished else "")
        return Exchange(
            route=self._route,
            time=self._time,
            request=request,
            response=bytes(self.reply.body),
            method=self._method,
            path=_storable(self._path),
            session=_storable(next(filter(None, map(self._headers.get, _SESSION_HEADERS)), "")),
            model=model,
            status=self._status,
            error=_storable(error),
            first_byte_ms=self._first_byte_ms,
            duration_ms=self._elapsed_ms(),
            usage=usage or Usage(),
            cost_usd=self._cost(model, usage, error),
        )

    def usage_limit(self, model: str) -> UsageLimit | None:
        if self._status < 400 or not (model and may_cost(self._method, self._path)):
            return None
        headers = {name.lower(): value for name, value in self._reply_headers.items()}
        return read_limit(self._status, headers, bytes(self.reply.body), model, time.time())

    def _cost(self, model: str, usage: Usage | None, error: str) -> float | None:
        if usage:
            # A gateway may answer an alias with a model that has a price, or the other way round.
            prices = (price(name, usage, self._route.upstream) for name in (self.reply.model, model) if name)
            return next((usd for usd in prices if usd is not None), None)
        was_served = self._status == 200 and model and not error and may_cost(self._method, self._path)
        return None if was_served else 0.0

    def _decoded_request(self) -> bytes:
        try:
            return decoder(self._headers.get("content-encoding", ""))(self._body)
        except DECODING_ERRORS:
            return self._body

    def _without_keys(self, refusal: bytes) -> bytes:
        """Some gateways quote the key that they refuse."""
        for word in " ".join(self._headers.get(name, "") for name in _KEY_HEADERS).split():
            if len(word) >= _SHORTEST_KEY:
                refusal = refusal.replace(word.encode(errors="replace"), b"[redacted]")
        return refusal

    def _elapsed_ms(self) -> int:
        return round((time.monotonic() - self._clock) * 1000)


def _storable(text: str) -> str:
    return text[:1000].encode(errors="replace").decode()


DECODING_ERRORS = (zlib.error, zstandard.ZstdError)
_READABLE = ("gzip", "deflate", "zstd", "identity")


def decoder(encoding: str) -> Callable[[bytes], bytes]:
    """A function to call with each piece of the body in turn."""
    match encoding.strip().lower():
        case "gzip" | "x-gzip" | "deflate":
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    return bytes


def readable_encodings(accepted: str) -> str:
    """An `Accept-Encoding` without those that we could not read a reply's usage from."""
    offers = (offer.strip() for offer in accepted.split(","))
    return ", ".join(offer for offer in offers if offer.lower().startswith(_READABLE)) or "identity"
