"""The door to GitHub: the user's `gh`, which holds their login. Every version of it has `gh api`."""

import os
import re
import shutil
import time
from collections.abc import Mapping
from email.parser import HeaderParser
from typing import Any, NamedTuple

import msgspec

from cmux_team.errors import ToolError, ToolTimeout
from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time
from cmux_team.system import process

TIMEOUT = 45.0
SHORTEST_HOLD = 60  # what GitHub asks for when a limit names no time
LOGIN_NEEDED = 4  # gh's exit code
_UNATTENDED = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_FORCE_TTY": "",
    "GH_DEBUG": "0",
    "CLICOLOR_FORCE": "0",
}


class Unavailable(ToolError):
    """No call can work now: not logged in, offline or rate-limited."""


class RateLimited(Unavailable):
    def __init__(self, until: float) -> None:
        super().__init__(f"GitHub's rate limit is reached. It lifts at {clock_time(until)}.")
        self.until = until


class NotFound(ToolError):
    """It is not there, or this login may not see it."""


class _Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str


class _Fault(msgspec.Struct):
    message: str = ""
    type: str = ""


class _Answer(msgspec.Struct):
    data: Any = None
    errors: list[_Fault] = []


class Gh:
    def __init__(self, host: str) -> None:
        self.host = host
        self.held_locks: list[int] = []  # each gh inherits these, and holds them if it outlives us

    def graphql(self, query: str, variables: Mapping[str, object]) -> Any:
        request = msgspec.json.encode({"query": query, "variables": variables}).decode()
        reply = self._call("graphql", "--input", "-", stdin=request)
        try:
            answer = msgspec.json.decode(reply.body, type=_Answer)
        except msgspec.DecodeError:
            raise Unavailable(f"Something other than {self.host} answered. Check the network.") from None
        kinds = {fault.type for fault in answer.errors}
        said = one_line(" ".join(dict.fromkeys(fault.message for fault in answer.errors)), 400)
        if kinds & {"RATE_LIMITED", "RATE_LIMIT"}:
            raise RateLimited(_lifts_at(reply))
        if "INSUFFICIENT_SCOPES" in kinds:
            raise ToolError(f"GitHub refused: {said}\nFor Projects, run `gh auth refresh --scopes project`.")
        if kinds:
            raise (NotFound if kinds == {"NOT_FOUND"} else ToolError)(f"GitHub refused: {said}")
        return answer.data

    def get(self, path: str) -> str:
        """The body of a REST resource."""
        return self._call(path).body

    def _call(self, *args: str, stdin: str = "") -> _Reply:
        if not shutil.which("gh"):
            raise Unavailable("`gh` is not installed. Install the GitHub CLI, then run `gh auth login`.")
        try:
            result = process.run(
                ["gh", "api", "--include", f"--hostname={self.host}", *args],
                env=os.environ | _UNATTENDED,
                stdin=stdin,
                timeout=TIMEOUT,
                keep_open=self.held_locks,
            )
        except ToolTimeout:
            raise Unavailable(f"{self.host} did not answer within {TIMEOUT:g} s.") from None
        reply = _parse(result.out)
        if result.code == LOGIN_NEEDED or (reply and reply.status == 401):
            raise Unavailable(f"`gh` is not logged in to {self.host}. Run `gh auth login`.")
        said = one_line(result.err, 400)
        if not reply or reply.status >= 500:
            raise Unavailable(f"{self.host} cannot be reached: {said}")
        if _is_limited(reply):
            raise RateLimited(_lifts_at(reply))
        if reply.status >= 300:
            raise (NotFound if reply.status in (404, 410) else ToolError)(f"GitHub refused: {said}")
        return reply


def _parse(output: str) -> _Reply | None:
    if not (status := re.match(r"HTTP/\S+ (\d+).*\n", output)):
        return None
    head, _, body = output[status.end() :].partition("\r\n\r\n")
    headers = {name.lower(): value for name, value in HeaderParser().parsestr(head).items()}
    return _Reply(int(status[1]), headers, body)


def _is_limited(reply: _Reply) -> bool:
    """A 403 is a lack of rights too, and a secondary limit may show only in its message."""
    is_spent = reply.headers.get("x-ratelimit-remaining") == "0" or "retry-after" in reply.headers
    return reply.status == 429 or (reply.status == 403 and (is_spent or "rate limit" in reply.body))


def _lifts_at(reply: _Reply) -> float:
    now, headers = time.time(), reply.headers
    if headers.get("retry-after", "").isdecimal():
        return now + int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return min(int(headers["x-ratelimit-reset"]), now + 3600)
    return now + SHORTEST_HOLD
