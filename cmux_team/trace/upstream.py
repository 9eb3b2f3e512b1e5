"""Where Claude Code would have sent its requests, and over what network, had there been no proxy."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from cmux_team.errors import TeamError
from cmux_team.store.files import read_text
from cmux_team.store.routes import is_route, upstream_behind
from cmux_team.store.team import Team

ANTHROPIC = "https://api.anthropic.com"
BASE_URL = "ANTHROPIC_BASE_URL"
MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")

# With one of these on, Claude Code signs its requests for that cloud and ignores the base URL.
CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude Platform on AWS",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "Google Cloud",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
}
CA_BUNDLES = (
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
NETWORK_VARIABLES = (
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("https_proxy", "http_proxy", "all_proxy", "no_proxy"),
    *CA_BUNDLES,
    "SSL_CERT_DIR",
    *("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"),
    "NODE_TLS_REJECT_UNAUTHORIZED",
)


class Untraceable(NamedTuple):
    reason: str


class _ClaudeSettings(msgspec.Struct):
    env: dict[str, object] = {}


def claude_upstream(team: Team, env: Mapping[str, str], worktree: Path) -> str | Untraceable:
    if has_server_managed_settings(env):
        return Untraceable(
            "Claude Code would skip your organisation's server-managed settings behind a proxy"
        )
    if BASE_URL in _env_of(managed_files()):
        return Untraceable(f"Claude Code's managed settings fix {BASE_URL}")
    effective = _claude_environment(team, env, worktree)
    for name, cloud in CLOUDS.items():
        if effective.get(name, "").strip().lower() in {"1", "true", "yes", "on"}:
            return Untraceable(f"Claude Code uses {cloud} ({name})")
    return real_upstream(team, env, effective.get(BASE_URL, "").strip() or ANTHROPIC)


def base_url_is_in_settings(team: Team, env: Mapping[str, str], worktree: Path) -> bool:
    """Whether a settings file names a base URL, which Claude Code prefers to its environment's."""
    return BASE_URL in _env_of(_settings_files(team, env, worktree))


def server_managed_file(env: Mapping[str, str]) -> Path:
    """Claude Code's copy of the settings that it got from an organisation's server."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or _home(env) / ".claude") / "remote-settings.json"


def has_server_managed_settings(env: Mapping[str, str]) -> bool:
    try:
        return bool(msgspec.json.decode(read_text(server_managed_file(env))))  # `{}` if there are none
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, TeamError, msgspec.DecodeError):
        return True  # Claude Code has to fetch them again


def managed_files() -> list[Path]:
    return [MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/[!.]*.json"))]


def real_upstream(team: Team, env: Mapping[str, str], url: str) -> str | Untraceable:
    """`url`, unless it was inherited from an agent and so names a proxy of ours: then its upstream."""
    if not is_route(url):
        return url
    outer = [Team(Path(env["CMUX_TEAM_ROOT"]))] if env.get("CMUX_TEAM_ROOT") else []
    return upstream_behind(url, team, *outer) or Untraceable(
        "the base URL is that of an agent which has ended; unset it and run `cmux-team start` again"
    )


def network_environment(team: Team, env: Mapping[str, str]) -> dict[str, str]:
    """The `NETWORK_VARIABLES` in force, from `env` and from Claude Code's settings."""
    effective = _claude_environment(team, env, team.repository)
    return {name: effective[name] for name in NETWORK_VARIABLES if effective.get(name)}


def _claude_environment(team: Team, env: Mapping[str, str], worktree: Path) -> dict[str, str]:
    return {**env, **_env_of(_settings_files(team, env, worktree))}


def _settings_files(team: Team, env: Mapping[str, str], worktree: Path) -> list[Path]:
    """Claude Code's settings files. Each overrides those before it."""
    home, config = _home(env), env.get("CLAUDE_CONFIG_DIR")
    return [
        Path(config or home) / ".claude.json",
        Path(config or home / ".claude") / "settings.json",
        worktree / ".claude/settings.json",
        worktree / ".claude/settings.local.json",
        team.repository / ".claude/settings.local.json",
        *managed_files(),
    ]


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def _env_of(files: Iterable[Path]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in files:
        with suppress(OSError, TeamError, msgspec.DecodeError):  # Claude Code skips such a file too
            settings = msgspec.json.decode(read_text(path), type=_ClaudeSettings)
            found |= {name: str(value) for name, value in settings.env.items() if value is not None}
    return found
