"""One request and its reply, as the proxy hands them over to be recorded."""

from dataclasses import dataclass, field

from cmux_team.model.spend import Spend, local_day
from cmux_team.store.routes import Route
from cmux_team.trace.wire.content import Usage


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
    def day(self) -> str:
        """The day on which it ended, which is when its cost became known."""
        return local_day(self.time + self.duration_ms / 1000)

    @property
    def spend(self) -> Spend:
        unpriced = (self.model,) if self.cost_usd is None else ()
        return Spend(self.cost_usd or 0.0, self.usage.tokens, 1, unpriced)
