"""Where Codex would have sent its requests, had there been no proxy, and the setting that redirects them."""

import os
import signal
import subprocess
import threading
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from cmux_team import __version__
from cmux_team.errors import TeamError, ToolError
from cmux_team.store.files import read_or_none, read_text
from cmux_team.store.routes import WorkspaceRouting, set_workspace_routing
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
from cmux_team.trace.upstream import Untraceable

SYSTEM = Path("/etc/codex")
_OPENAI = "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_ROUTING_HEADER = "X-OpenAI-Account-Routing-Override"
ASK_SECONDS = 60


class Provider(NamedTuple):
    name: str
    url: str

    @property
    def path(self) -> str:
        """The base URL's path. Codex has to get it too, since Codex tells its backends apart by it."""
        return urlsplit(self.url).path.rstrip("/")

    @property
    def server(self) -> str:
        return urlsplit(self.url)._replace(path="").geturl()

    def redirected_to(self, route: str) -> dict[str, object]:
        if self.name == "openai":
            return {"openai_base_url": route + self.path}
        return {"model_providers": {self.name: {"base_url": route + self.path}}}


class _ProviderConfig(msgspec.Struct):
    base_url: str = ""
    aws: object = None


class _Config(msgspec.Struct):
    model_provider: str = ""
    openai_base_url: str = ""
    model_providers: dict[str, _ProviderConfig] = {}


class _Login(msgspec.Struct):
    """The kind of login only. The keys beside it are never decoded."""

    auth_mode: str | None = None


class _Routing(msgspec.Struct, rename="camel"):
    backend_origin: str
    account_routing_override: str = "NO_CONSTRAINT"


class _Account(msgspec.Struct, rename="camel"):
    workspace_routing: _Routing | None = None


class _RpcError(msgspec.Struct):
    message: str = ""


class _RpcReply(msgspec.Struct):
    id: object = None
    result: _Account | None = None
    error: _RpcError | None = None


def codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def codex_provider(env: Mapping[str, str]) -> Provider | Untraceable:
    """The provider in the user's settings. A project's own `.codex/config.toml` cannot change it."""
    home = codex_home(env)
    try:
        managed = _read(SYSTEM / "managed_config.toml")
        user, system = _read(home / "config.toml"), _read(SYSTEM / "config.toml")
    except TeamError as error:
        return Untraceable(str(error))
    if managed != _Config():
        return Untraceable("Codex's managed configuration fixes its model provider")
    name = user.model_provider or system.model_provider or "openai"
    if name == "openai":
        url = user.openai_base_url or system.openai_base_url
        return Provider(name, url) if url else _by_login(home)
    provider = (system.model_providers | user.model_providers).get(name, _ProviderConfig())
    if provider.aws is not None:
        return Untraceable(f"Codex signs its requests to {name} for AWS")
    if not provider.base_url:
        return Untraceable(f"Codex's provider {name} has no base_url in {home / 'config.toml'}")
    return Provider(name, provider.base_url)


def follow_workspace(
    team: Team, agent_id: str, program: Sequence[str], env: Mapping[str, str]
) -> Untraceable | None:
    """Point an agent's open route at its ChatGPT workspace's server. Call it just before Codex starts.

    A workspace can have its own server and region, which Codex ignores once it is given our base URL.
    Codex also exits at start if it cannot look them up, so this raises ToolError during an outage.
    """
    provider = codex_provider(env)
    uses_openai = isinstance(provider, Provider) and provider.name == "openai"
    if not uses_openai or _login_kind(codex_home(env)) != "chatgpt":
        return None
    reply = _read_account(team, program, env)
    if reply is None:
        return Untraceable("`codex app-server` did not say where this ChatGPT workspace's requests go")
    if reply.error and "unauthorized" in reply.error.message:
        raise TeamError("ChatGPT does not accept Codex's login. Run `codex login`.")
    if reply.error:
        raise ToolError(f"Codex cannot reach ChatGPT: {reply.error.message}.")
    routing = reply.result and reply.result.workspace_routing
    if routing and provider == Provider("openai", _CHATGPT):
        region = routing.account_routing_override
        headers = {} if region == "NO_CONSTRAINT" else {_ROUTING_HEADER: region}
        has_own_gateway = bool(live_settings(team).settings.trace.upstream)
        upstream = "" if has_own_gateway else routing.backend_origin
        set_workspace_routing(team, agent_id, WorkspaceRouting(upstream, headers))
    return None


def _read_account(team: Team, program: Sequence[str], env: Mapping[str, str]) -> _RpcReply | None:
    """Ask Codex itself, so that we never handle its tokens. None if this Codex cannot be asked."""
    client = {"name": "cmux_team", "version": __version__}
    requests = [
        {
            "id": 0,
            "method": "initialize",
            "params": {"clientInfo": client, "capabilities": {"experimentalApi": True}},
        },
        {"method": "initialized"},
        {"id": "account", "method": "account/read", "params": {}},
    ]
    try:
        # This runs outside the sandbox, so it uses neither the task's folder nor the task's PATH.
        process = subprocess.Popen(
            [*program, "app-server"],
            cwd=team.root,
            env={**env, "PATH": os.environ.get("PATH", os.defpath)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
    except OSError:
        return None
    timer = threading.Timer(ASK_SECONDS, _kill_group, [process.pid])
    timer.start()
    with process:
        try:
            reply = _ask(process, msgspec.json.Encoder().encode_lines(requests))
        finally:
            timer.cancel()
            _kill_group(process.pid)  # left alone, it takes five seconds to exit
    if reply is None and process.returncode == -signal.SIGKILL:
        raise ToolError(f"Codex cannot reach ChatGPT: no answer in {ASK_SECONDS} seconds.")
    return reply


def _ask(process: subprocess.Popen[bytes], requests: bytes) -> _RpcReply | None:
    assert process.stdin
    assert process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(requests)
    for line in process.stdout:
        with suppress(msgspec.DecodeError):
            reply = msgspec.json.decode(line, type=_RpcReply)
            if reply.id == "account":
                return reply
    process.wait()
    return None


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that has only zombies
        os.killpg(pid, signal.SIGKILL)


def _login_kind(home: Path) -> str:
    login = read_or_none(home / "auth.json", _Login) or _Login()
    return login.auth_mode or ""


def _by_login(home: Path) -> Provider | Untraceable:
    if url := {"apikey": _OPENAI, "chatgpt": _CHATGPT}.get(_login_kind(home)):
        return Provider("openai", url)
    return Untraceable(
        f"{home / 'auth.json'} does not say how Codex is logged in; "
        "run `codex login`, or set openai_base_url in its config.toml"
    )


def _read(path: Path) -> _Config:
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), _Config) if path.exists() else _Config()
    except (OSError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise TeamError(f"{path} cannot be read: {error}") from None
