"""Where Codex would have sent its requests, had there been no proxy, and the setting that redirects them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from cmux_team.errors import TeamError
from cmux_team.store.files import read_or_none, read_text
from cmux_team.trace.upstream import Untraceable

SYSTEM = Path("/etc/codex")
_OPENAI = "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api/codex"


class Provider(NamedTuple):
    name: str
    url: str

    @property
    def path(self) -> str:
        """It stays in the base URL that Codex gets, which tells its backends apart by it."""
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


def codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def codex_provider(env: Mapping[str, str]) -> Provider | Untraceable:
    """A project's own `.codex/config.toml` has no say in this."""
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


def _by_login(home: Path) -> Provider | Untraceable:
    login = read_or_none(home / "auth.json", _Login) or _Login()
    if url := {"apikey": _OPENAI, "chatgpt": _CHATGPT}.get(login.auth_mode or ""):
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
