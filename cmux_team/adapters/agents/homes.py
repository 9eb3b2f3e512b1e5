"""A private settings folder for an agent in our sandbox.

If it could write the user's folder, it could add a hook that later runs outside the sandbox.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cmux_team.store.files import atomic_write


class _Home(NamedTuple):
    variable: str
    default: str  # what the variable is when unset, from the user's home
    login: str  # stays writable, since a refreshed token replaces the old one
    linked: tuple[str, ...] = ()
    copied: str = ""
    subfolder: str = ""  # where its files are, below the variable's folder
    also: tuple[str, ...] = ()  # more variables that must name a writable folder


_HOMES = {
    "claude": _Home(
        *("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
        linked=(
            *("settings.json", "CLAUDE.md", "skills", "plugins", "agents", "commands", "rules"),
            *("remote-settings.json", "remote-settings-consent.json"),
        ),
        copied=".claude.json",
    ),
    "codex": _Home(
        "CODEX_HOME", ".codex", "auth.json", linked=("config.toml", "AGENTS.md", "rules", "prompts")
    ),
    "gemini": _Home(
        *("GEMINI_CLI_HOME", "", "oauth_creds.json"),
        linked=("settings.json", ".env", "GEMINI.md", "trustedFolders.json", "skills", "extensions"),
        subfolder=".gemini",
    ),
    "opencode": _Home(
        *("XDG_DATA_HOME", ".local/share", "auth.json"),
        subfolder="opencode",
        also=("XDG_STATE_HOME", "XDG_CACHE_HOME"),
    ),
    "qwen": _Home("QWEN_HOME", ".qwen", "oauth_creds.json", linked=("settings.json", ".env", "QWEN.md")),
    "copilot": _Home(
        *("COPILOT_HOME", ".copilot", "config.json"),
        linked=("settings.json", "mcp-config.json", "copilot-instructions.md", "skills", "agents"),
        also=("XDG_CACHE_HOME",),
    ),
}


def home_variables(program: str, private: Path) -> dict[str, str]:
    if not (home := _HOMES.get(program)):
        return {}
    return {home.variable: str(private)} | {name: str(private / name.lower()) for name in home.also}


def prepare_config_dir(program: str, private: Path, env: Mapping[str, str]) -> list[Path]:
    """Returns what the program must be able to write."""
    if not (home := _HOMES.get(program)):
        return []
    chosen = env.get(home.variable)
    real = Path(chosen or Path.home() / home.default, home.subfolder)
    if not private.exists():  # only once: later the agent may have put links there
        private.mkdir(mode=0o700)
        (private / home.subfolder).mkdir(exist_ok=True)
        for name in (*home.linked, home.login):
            if (real / name).exists():
                (private / home.subfolder / name).symlink_to(real / name)
        if home.copied and (source := Path(chosen or Path.home()) / home.copied).exists():
            atomic_write(private / home.copied, source.read_bytes(), mode=0o600)
    return [private, real / home.login]
