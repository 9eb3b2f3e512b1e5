"""Gemini CLI, and what it would find if it were run in the user's checkout: settings, trust and variables."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any

from cmux_team.adapters.agents.acp import AcpProgram, ClientPlan, give_model_and_folders
from cmux_team.adapters.agents.program import Launch, ProgramHome, Untraced, Versions, behind_our_proxy
from cmux_team.errors import TeamError
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import read_text

TRUST_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE"
SYSTEM = Path("/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli")
# These say which server gets the requests, and with which key, so they only make sense together.
API_VARIABLES = (
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY_AUTH_MECHANISM", "GEMINI_CLI_CUSTOM_HEADERS"),
    *("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "GOOGLE_GENAI_API_VERSION"),
    *("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
)


class Gemini(AcpProgram):
    """It finds its trust and its `.env` file by path, so a worktree is given those of the user's checkout."""

    versions = Versions("@google/gemini-cli", tested=(0, 72, 0))
    home = ProgramHome(
        *("GEMINI_CLI_HOME", "", "oauth_creds.json"),
        linked=("settings.json", ".env", "GEMINI.md", "trustedFolders.json", "skills", "extensions"),
        subfolder=".gemini",
    )

    def upstream(self, launch: Launch) -> str:
        env = {**launch.env, **self._as_in_checkout(launch)}
        if not launch.is_in_pod and _trusts(env, launch.cwd):
            env |= _api_variables(env, launch.cwd)  # if the checkout's file has none
        url = env.get("GOOGLE_GEMINI_BASE_URL")
        login = _setting(env, "security", "auth", "selectedType")
        has_key = login in ("gemini-api-key", "gateway") if login else bool(env.get("GEMINI_API_KEY") or url)
        if not (has_key or launch.is_in_pod) or env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            raise Untraced("Gemini CLI uses a Google login or Vertex AI, and no API key")
        return behind_our_proxy(launch, url or "https://generativelanguage.googleapis.com")

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        plan.title_is_command = True
        plan.opening += "\n\n" + render_message(launch.team, "set", "gemini").strip()
        give_model_and_folders(plan, "--include-directories")
        route = {"GOOGLE_GEMINI_BASE_URL": launch.base_url} if launch.base_url else {}
        return self._as_in_checkout(launch) | route

    def _as_in_checkout(self, launch: Launch) -> dict[str, str]:
        is_trusted = "--skip-trust" in launch.profile.command or _trusts(launch.env, launch.team.root)
        trust = {} if is_trusted is None else {TRUST_VARIABLE: "true" if is_trusted else "false"}
        if launch.is_in_pod or not is_trusted:  # a pod gets no key that its profile does not name
            return trust
        found = _api_variables(launch.env, launch.team.root)
        # An empty value keeps another file, found from the worktree, from sending this key elsewhere.
        unset = {name: "" for name in API_VARIABLES if name not in launch.env} if found else {}
        return trust | unset | found


def _setting(env: Mapping[str, str], *keys: str) -> object:
    """The value under these nested keys, from the administrator's settings or else the user's."""
    system = Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or SYSTEM / "settings.json")
    defaults = Path(env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    for path in (system, _home(env) / ".gemini/settings.json", defaults):
        value: object = _read_json(path)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _trusts(env: Mapping[str, str], folder: Path) -> bool | None:
    """Whether the user trusts this folder, or None if they have not said."""
    if env.get("GEMINI_RESTRICTED_MODE") == "true" or env.get(TRUST_VARIABLE) == "false":
        return False
    if env.get(TRUST_VARIABLE) == "true" or _setting(env, "security", "folderTrust", "enabled") is False:
        return True
    file = env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or _home(env) / ".gemini/trustedFolders.json"
    rules = _read_json(Path(file))
    for path in sorted(rules, key=len, reverse=True):  # the longest rule that covers the folder decides
        covered = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if _comparable(folder).is_relative_to(_comparable(covered)):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return None


def _api_variables(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The model API's variables that Gemini CLI adds to `env` in a trusted folder. It reads one file only."""
    from dotenv import dotenv_values  # only a team with Gemini CLI needs it

    home, skips_local = _home(env), _setting(env, "advanced", "ignoreLocalEnv")
    for place in (folder, *folder.parents, home):
        for name in (".gemini/.env",) if skips_local and place != home else (".gemini/.env", ".env"):
            if (place / name).exists():
                values = dotenv_values(stream=StringIO(_read(place / name)), interpolate=False)
                return {key: value for key in API_VARIABLES if key not in env and (value := values.get(key))}
    return {}


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home())


def _comparable(path: Path) -> Path:
    """On macOS, Gemini CLI stores and compares paths in lower case."""
    return Path(str(path.resolve()).lower()) if sys.platform == "darwin" else path.resolve()


def _read_json(path: Path) -> dict[str, Any]:
    import json5  # these files may have comments

    with suppress(ValueError, TypeError):  # Gemini CLI names a broken file itself, and does not start
        return dict(json5.loads(_read(path)))
    return {}


def _read(path: Path) -> str:
    with suppress(OSError, TeamError):
        return read_text(path)
    return ""
