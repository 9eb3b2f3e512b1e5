"""A private settings folder for an agent in our sandbox.

If it could write the user's folder, it could add a hook that later runs outside the sandbox.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cmux_team.store.files import atomic_write


class _Home(NamedTuple):
    variable: str
    folder: str
    login: str  # stays writable, since a refreshed token replaces the old one
    linked: tuple[str, ...]
    copied: str = ""


_HOMES = {
    "claude": _Home(
        *("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
        linked=("settings.json", "CLAUDE.md", "skills", "plugins", "agents", "commands", "rules"),
        copied=".claude.json",
    ),
    "codex": _Home(
        "CODEX_HOME", ".codex", "auth.json", linked=("config.toml", "AGENTS.md", "rules", "prompts")
    ),
}


def home_variables(kind: str, private: Path) -> dict[str, str]:
    return {_HOMES[kind].variable: str(private)} if kind in _HOMES else {}


def prepare_config_dir(kind: str, private: Path, env: Mapping[str, str]) -> list[Path]:
    """Returns what the program must be able to write."""
    if not (home := _HOMES.get(kind)):
        return []
    chosen = env.get(home.variable)
    real = Path(chosen or Path.home() / home.folder)
    if not private.exists():  # only once: later the agent may have put links there
        private.mkdir(mode=0o700)
        for name in (*home.linked, home.login):
            if (real / name).exists():
                (private / name).symlink_to(real / name)
        if home.copied and (source := Path(chosen or Path.home()) / home.copied).exists():
            atomic_write(private / home.copied, source.read_bytes(), mode=0o600)
    return [private, real / home.login]
