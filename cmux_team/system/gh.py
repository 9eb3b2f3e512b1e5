"""Calls GitHub's API through the user's `gh`, which holds their login. Every version has `gh api`."""

import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from email.parser import HeaderParser
from typing import Any, NamedTuple

import msgspec

from cmux_team.errors import ToolError, ToolTimeout, Unavailable
from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time
from cmux_team.system import process

PUBLIC_HOST = "github.com"
TIMEOUT = 45.0
DEFAULT_RETRY_AFTER = 60  # seconds; what GitHub asks for when a rate limit names no time
EXIT_LOGIN_NEEDED = 4
_ALLOW_ESCAPES = "--allow-escape-sequences"
_PLAIN_OUTPUT = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_FORCE_TTY": "",
    "GH_DEBUG": "0",
    "CLICOLOR_FORCE": "0",
}
# A GraphQL error names the field that it refused, but not the permission that the field needs.
_FIELDS_BY_PERMISSION = {
    "Checks and Commit statuses (read)": {"statusCheckRollup", "contexts"},
    "Contents (read)": {"mergeCommit", "beforeCommit"},
    "Issues (read)": {"issue", "issues", "content"},
    "Issues (write)": {"addComment", "closeIssue", "createIssue"},
    "Projects (read)": {"projectV2"},
    "Projects (write)": {"addProjectV2ItemById"},
    "Pull requests (read)": {"pullRequest", "pullRequests"},
    "Pull requests (write)": {"createPullRequest"},
}


class RateLimited(Unavailable):
    def __init__(self, until: float) -> None:
        super().__init__(f"GitHub's rate limit is reached. It lifts at {clock_time(until)}.")
        self.until = until


class NotFound(ToolError):
    """What was asked for does not exist, or this login may not see it."""


class GraphQLResult(NamedTuple):
    """A reply, which can have both data and errors. A field that GitHub refused or did not find is null."""

    data: Any
    forbidden: str  # a message that names the missing permission, or empty
    not_found: str  # GitHub's message, or empty


class _HttpResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str


class _GraphQLError(msgspec.Struct):
    message: str = ""
    type: str = ""
    path: list[str | int] | None = None


class _GraphQLBody(msgspec.Struct):
    data: Any = None
    errors: list[_GraphQLError] = []


class Gh:
    def __init__(self, host: str) -> None:
        self.host = host
        self.held_locks: list[int] = []  # each `gh` inherits these, so they stay locked if we are killed

    def graphql(self, query: str, variables: Mapping[str, object]) -> GraphQLResult:
        request = msgspec.json.encode({"query": query, "variables": variables}).decode()
        response = self._request("graphql", "--input", "-", stdin=request)
        try:
            body = msgspec.json.decode(response.body, type=_GraphQLBody)
        except msgspec.DecodeError:
            raise Unavailable(f"Something other than {self.host} answered. Check the network.") from None

        error_types = {error.type for error in body.errors}
        if error_types & {"RATE_LIMITED", "RATE_LIMIT"}:
            raise RateLimited(_rate_limit_end(response))
        if "INSUFFICIENT_SCOPES" in error_types:
            command = self._auth_command("refresh --scopes project")
            raise ToolError(f"{_refusal(body.errors)}\nFor Projects, run {command}.")
        if error_types - {"FORBIDDEN", "NOT_FOUND"}:
            raise ToolError(_refusal(body.errors))

        forbidden = [error for error in body.errors if error.type == "FORBIDDEN"]
        not_found = [error for error in body.errors if error.type == "NOT_FOUND"]
        return GraphQLResult(
            body.data,
            forbidden=_refusal(forbidden) + self._remedy(_permissions_for(forbidden)) if forbidden else "",
            not_found=_refusal(not_found) if not_found else "",
        )

    def get(self, path: str) -> str:
        """The body of a REST resource."""
        return self._request(path).body

    def get_log(self, path: str) -> str:
        """A body with terminal escapes. A new `gh` needs a flag to print it, and an old one rejects that."""
        knows_flag = _ALLOW_ESCAPES in self._run("--help").out
        flags = [_ALLOW_ESCAPES] if knows_flag else []
        return self._request(path, *flags).body

    def _request(self, path: str, *flags: str, stdin: str = "") -> _HttpResponse:
        result = self._run("--include", f"--hostname={self.host}", path, *flags, stdin=stdin)
        response = _parse_response(result.out)
        message = one_line(result.err, 400)
        if result.code == EXIT_LOGIN_NEEDED or (response and response.status == 401):
            raise Unavailable(f"`gh` is not logged in to {self.host}. Run {self._auth_command('login')}.")
        if not response or response.status >= 500:
            raise Unavailable(f"{self.host} cannot be reached: {message}")
        if _is_rate_limited(response):
            raise RateLimited(_rate_limit_end(response))
        if response.status in (404, 410):
            raise NotFound(f"GitHub refused: {message}")
        if response.status >= 300:
            needed = response.headers.get("x-accepted-github-permissions", "")
            raise ToolError(f"GitHub refused: {message}{self._remedy(needed)}")
        if not result.ok and path != "graphql":  # there, `gh` also fails for the errors in a complete body
            raise ToolError(f"`gh` did not print the whole response: {message}")
        return response

    def _run(self, *args: str, stdin: str = "") -> process.Result:
        if not shutil.which("gh"):
            command = self._auth_command("login")
            raise Unavailable(f"`gh` is not installed. Install the GitHub CLI, then run {command}.")
        try:
            return process.run(
                ["gh", "api", *args],
                env=os.environ | _PLAIN_OUTPUT,
                stdin=stdin,
                timeout=TIMEOUT,
                keep_open=self.held_locks,
            )
        except ToolTimeout:
            raise Unavailable(f"{self.host} did not answer within {TIMEOUT:g} s.") from None

    def _auth_command(self, arguments: str) -> str:
        host_flag = "" if self.host == PUBLIC_HOST else f" --hostname {self.host}"
        return f"`gh auth {arguments}{host_flag}`"

    def _remedy(self, permissions: str) -> str:
        """Name the missing permissions.

        It also offers the normal login, as a fine-grained token cannot have all.
        """
        if not permissions:
            return ""
        login = self._auth_command("login")
        return f"\nThe token needs this permission: {permissions}. Add it, or log in with {login}."


def _refusal(errors: Sequence[_GraphQLError]) -> str:
    messages = dict.fromkeys(error.message for error in errors)
    return f"GitHub refused: {one_line(' '.join(messages), 400)}"


def _permissions_for(errors: Sequence[_GraphQLError]) -> str:
    """For each error about the token, the permission of the innermost field that we know."""
    by_field = {field: name for name, fields in _FIELDS_BY_PERMISSION.items() for field in fields}
    needed = set()
    for error in errors:
        known = [by_field[str(field)] for field in error.path or [] if field in by_field]
        if known and "not accessible" in error.message:  # single sign-on, for one, is also FORBIDDEN
            needed.add(known[-1])
    return "; ".join(sorted(needed))


def _parse_response(output: str) -> _HttpResponse | None:
    status_line = re.match(r"HTTP/\S+ (\d+).*\n", output)
    if not status_line:
        return None
    head, _, body = output[status_line.end() :].partition("\r\n\r\n")
    headers = {name.lower(): value for name, value in HeaderParser().parsestr(head).items()}
    return _HttpResponse(int(status_line[1]), headers, body)


def _is_rate_limited(response: _HttpResponse) -> bool:
    """Whether a rate limit caused this refusal, and not a missing permission.

    Some show only in the message.
    """
    if response.status != 403:
        return response.status == 429
    headers = response.headers
    return (
        headers.get("x-ratelimit-remaining") == "0"
        or "retry-after" in headers
        or "rate limit" in response.body
    )


def _rate_limit_end(response: _HttpResponse) -> float:
    now = time.time()
    retry_after = response.headers.get("retry-after", "")
    if retry_after.isdecimal():
        return now + int(retry_after)
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return min(int(reset), now + 3600)  # our clock may differ from GitHub's
    return now + DEFAULT_RETRY_AFTER
