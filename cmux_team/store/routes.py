"""Where the proxy listens, and the secret path that tells it whose request is whose."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from cmux_team.store.files import is_locked, locked, open_lock, read_or_none, try_lock, write_record
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from socket import socket

HOST = "127.0.0.1"
_ROUTE_URL = re.compile(r"http://127\.0\.0\.1:\d+/t/(team-[0-9a-f]{32})(/.*)?")


class WorkspaceRouting(msgspec.Struct, frozen=True):
    """A ChatGPT workspace's own server for the Responses API, and the headers that name its region."""

    upstream: str  # empty to keep the route's
    headers: dict[str, str] = {}


class Route(msgspec.Struct, frozen=True):
    """Whose requests arrive at one secret path, and where they are forwarded. The Master has no task.

    `account` is the `account_key` of the agent's profile. `model` is as in the settings: empty for the
    agent program's default. A usage limit that the agent meets is filed under these two. A loop is
    counted within one `launch` of the agent.
    """

    agent_id: str
    task_id: str | None
    role: str
    upstream: str
    account: str = ""
    model: str = ""
    workspace: WorkspaceRouting | None = None
    launch: str = ""


class _Address(msgspec.Struct):
    port: int = 0
    pid: int | None = None


def routes_file(team: Team) -> Path:
    return team.run / "routes.json"


def read_routes(team: Team) -> dict[str, Route]:
    """Every open route, by its secret."""
    return read_or_none(routes_file(team), dict[str, Route]) or {}


def open_route(team: Team, route: Route) -> str:
    """The agent's base URL. Call it once the proxy is up, since only then is the port certain."""
    with _editing(team) as routes:
        existing = (secret for secret, old in routes.items() if old.agent_id == route.agent_id)
        secret = next(existing, f"team-{os.urandom(16).hex()}")
        routes[secret] = route
        if not _address(team).port:
            with _listen(0) as listener:
                write_record(_address_file(team), _Address(listener.getsockname()[1]))
        return f"http://{HOST}:{_address(team).port}/t/{secret}"


def set_workspace_routing(team: Team, agent_id: str, workspace: WorkspaceRouting) -> None:
    with _editing(team) as routes:
        for secret, route in routes.items():
            if route.agent_id == agent_id:
                routes[secret] = msgspec.structs.replace(route, workspace=workspace)


def close_routes(team: Team, task_id: str | None) -> None:
    with _editing(team) as routes:
        for secret in [secret for secret, route in routes.items() if route.task_id == task_id]:
            del routes[secret]


def is_route(url: str) -> bool:
    """Whether this is an agent's base URL, of any team."""
    return bool(_ROUTE_URL.fullmatch(url))


def upstream_behind(url: str, *teams: Team) -> str | None:
    """Where `url` really leads, if it is an open route of one of these teams."""
    match = _ROUTE_URL.fullmatch(url)
    for team in teams:
        if match and (route := read_routes(team).get(match[1])):
            return route.upstream.rstrip("/") + (match[2] or "")
    return None


def proxy_is_up(team: Team) -> bool:
    return is_locked(team.run / "proxy-up.lock")


def proxy_pid(team: Team) -> int | None:
    return _address(team).pid if proxy_is_up(team) else None


@contextmanager
def proxy_socket(team: Team) -> Iterator["socket | None"]:
    """Become this team's proxy, and listen on its last port if that is free. None if a proxy runs already.

    `proxy_is_up` tests a second lock. If it tested the first, a starting proxy could take it for a proxy.
    """
    with open(open_lock(team.run / "proxy.lock")) as only_one:
        if not try_lock(only_one.fileno()):
            yield None
            return
        with _claim_port(team) as listener, locked(team.run / "proxy-up.lock"):
            yield listener


def _claim_port(team: Team) -> "socket":
    with locked(team.run / "routes.lock"):
        try:
            listener = _listen(_address(team).port)
        except OSError:
            listener = _listen(0)
        address = _Address(listener.getsockname()[1], os.getpid())
        if address.port != _address(team).port:
            write_record(_address_file(team), address)
        else:
            with suppress(OSError):  # on a full disk, agents still find the port that they know
                write_record(_address_file(team), address, durable=False)
        return listener


def _listen(port: int) -> "socket":
    from socket import create_server  # `status` loads this module, and opens no socket

    return create_server((HOST, port), backlog=1024)


@contextmanager
def _editing(team: Team) -> Iterator[dict[str, Route]]:
    with locked(team.run / "routes.lock"):
        before = read_routes(team)
        routes = dict(before)
        yield routes
        if routes != before:
            write_record(routes_file(team), routes, mode=0o600)


def _address_file(team: Team) -> Path:
    return team.run / "proxy.json"


def _address(team: Team) -> _Address:
    return read_or_none(_address_file(team), _Address) or _Address()
