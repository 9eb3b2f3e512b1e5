"""For each ACP program that we know, what the protocol leaves open: its model API, model and folders."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from cmux_team.adapters.agents.acp.plan import ClientPlan
from cmux_team.adapters.agents.adapter import Launch, Untraced, Versions, behind_our_proxy
from cmux_team.errors import TeamError
from cmux_team.model.settings import Profile
from cmux_team.store.files import read_text
from cmux_team.system import process


class Program:
    """One that we do not know. It is traced if its environment names its model API."""

    versions: Versions | None = None
    base_url_variables: tuple[str, ...] = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")

    def upstream(self, launch: Launch) -> str:
        if not (variable := self._base_url_variable(launch)):
            raise Untraced(f"{launch.profile.program_name} has no {' or '.join(self.base_url_variables)}")
        return behind_our_proxy(launch, launch.env[variable])

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        """Adjusts the plan, and returns the variables to add to the agent's environment."""
        return {self._base_url_variable(launch): launch.base_url} if launch.base_url else {}

    def _base_url_variable(self, launch: Launch) -> str:
        """The profile's own first: an inherited one may be meant for another program."""
        places = (launch.profile.env, launch.env)
        return next((name for env in places for name in self.base_url_variables if env.get(name)), "")


class Gemini(Program):
    versions = Versions("@google/gemini-cli", tested=(0, 72, 0))

    def upstream(self, launch: Launch) -> str:
        env = launch.env
        settings = _read(Path(env.get("GEMINI_CLI_HOME") or Path.home(), ".gemini/settings.json"))
        chosen = re.search(r'"selectedType"\s*:\s*"([^"]+)"', settings)  # the file may have comments
        has_key = chosen[1] in ("gemini-api-key", "gateway") if chosen else bool(env.get("GEMINI_API_KEY"))
        if not (has_key or launch.is_in_pod) or env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            raise Untraced("Gemini CLI uses a Google login or Vertex AI, and no API key")
        url = env.get("GOOGLE_GEMINI_BASE_URL") or "https://generativelanguage.googleapis.com"
        return behind_our_proxy(launch, url)

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        plan.title_is_command = True
        _give_model_and_folders(plan, "--include-directories")
        return {"GOOGLE_GEMINI_BASE_URL": launch.base_url} if launch.base_url else {}


class Qwen(Program):
    versions = Versions("@qwen-code/qwen-code", tested=(0, 24, 4))
    base_url_variables = ("OPENAI_BASE_URL",)

    def upstream(self, launch: Launch) -> str:
        home = Path(launch.env.get("QWEN_HOME") or Path.home() / ".qwen")
        if '"modelProviders"' in _read(home / "settings.json"):
            raise Untraced("Qwen Code takes its server from `modelProviders` in its own settings")
        return super().upstream(launch)

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        _give_model_and_folders(plan, "--include-directories")
        return super().configure(launch, plan)


class Copilot(Program):
    versions = Versions("@github/copilot", tested=(1, 0, 102))
    base_url_variables = ("COPILOT_PROVIDER_BASE_URL",)

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        _give_model_and_folders(plan, "--add-dir")
        return super().configure(launch, plan)


class OpenCode(Program):
    """Its settings are merged from several places, and those in one variable come last."""

    versions = Versions("opencode-ai", tested=(1, 19, 5))
    _VARIABLE = "OPENCODE_CONFIG_CONTENT"
    _DEFAULT_SERVERS: Mapping[str, tuple[str, str]] = {
        "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1"),
        "openai": ("OPENAI_API_KEY", "https://api.openai.com/v1"),
        "google": ("GOOGLE_GENERATIVE_AI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
        "openrouter": ("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    }

    def upstream(self, launch: Launch) -> str:
        provider = self._provider(launch)
        if not provider:
            raise Untraced('OpenCode has no "model", so its provider is not known in advance')
        options = self._settings(launch).get("provider", {}).get(provider, {}).get("options", {})
        key_variable, default = self._DEFAULT_SERVERS.get(provider, ("", ""))
        if not (url := options.get("baseURL") or (launch.env.get(key_variable) and default)):
            raise Untraced(f"OpenCode's provider {provider} has no `baseURL` and no API key in a variable")
        return behind_our_proxy(launch, url)

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        added = self._added_settings(launch.profile.env if launch.is_in_pod else launch.env)
        if plan.model:
            added["model"], plan.model = plan.model, ""
        if launch.base_url:
            provider = added.setdefault("provider", {}).setdefault(self._provider(launch), {})
            provider.setdefault("options", {})["baseURL"] = launch.base_url
        if launch.permissions == "ask":  # by itself it asks about nothing. The user's own rules stay
            own = self._settings(launch).get("permission", {})
            asked = {tool: "ask" for tool in ("bash", "edit", "webfetch") if not {tool, "*"} & own.keys()}
            if asked:
                added["permission"] = added.get("permission", {}) | asked
        return {self._VARIABLE: json.dumps(added)}

    def _added_settings(self, env: Mapping[str, str]) -> dict[str, Any]:
        try:
            return dict(json.loads(env.get(self._VARIABLE) or "{}"))
        except (ValueError, TypeError) as error:
            raise TeamError(f"{self._VARIABLE} is not a plain JSON object: {error}.") from None

    def _provider(self, launch: Launch) -> str:
        model: str = launch.agent.model or self._settings(launch).get("model", "")
        return model.partition("/")[0]

    def _settings(self, launch: Launch) -> dict[str, Any]:
        if launch.is_in_pod:  # there it has only what its profile gives it
            return self._added_settings(launch.profile.env)
        return _opencode_settings(
            launch.profile.command[0], launch.team.root, tuple(launch.env.items()), launch.agent.launch
        )


@lru_cache(maxsize=8)
def _opencode_settings(
    program: str, checkout: Path, env: tuple[tuple[str, str], ...], _launch_id: str
) -> dict[str, Any]:
    """Asked once a launch, and in the user's checkout: in a worktree it would load an agent's plugins."""
    with suppress(TeamError, ValueError):  # then the agent does not start either, and says why
        printed = process.run([program, "debug", "config"], cwd=checkout, env=dict(env), timeout=60).out
        return dict(json.loads(printed))
    return {}


_PROGRAMS = {"gemini": Gemini(), "opencode": OpenCode(), "qwen": Qwen(), "copilot": Copilot()}


def find_program(profile: Profile) -> Program:
    return _PROGRAMS.get(profile.program_name, Program())


def _give_model_and_folders(plan: ClientPlan, folder_flag: str) -> None:
    """These programs refuse a path outside their workspace, and a worktree's `.team/` links to one."""
    for folder in plan.readable[1:]:
        plan.argv += [folder_flag, folder]
    if plan.model:
        plan.argv.append(f"--model={plan.model}")
        plan.model = ""


def _read(path: Path) -> str:
    return read_text(path) if path.is_file() else ""
