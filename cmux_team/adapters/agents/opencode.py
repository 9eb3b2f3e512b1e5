"""OpenCode: where it sends its requests, and how it is made to ask for permission."""

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cmux_team.adapters.agents.acp import AcpProgram, ClientPlan
from cmux_team.adapters.agents.program import (
    Launch,
    ProgramHome,
    Untraced,
    Versions,
    behind_our_proxy,
)
from cmux_team.errors import TeamError, ToolError, ToolTimeout
from cmux_team.model.text import last_lines, without_terminal_escapes
from cmux_team.system import process
from cmux_team.trace.upstream import ANTHROPIC


class _Vendor(NamedTuple):
    """A provider that OpenCode knows without any settings."""

    key_variable: str
    url: str
    url_variable: str = ""  # its SDK prefers this to `url`


class OpenCode(AcpProgram):
    """Its settings are merged from several places, and those in one variable come last."""

    versions = Versions("opencode-ai", tested=(1, 19, 5))
    home = ProgramHome(
        "XDG_DATA_HOME", ".local/share", "auth.json", subfolder="opencode", also=("XDG_STATE_HOME",)
    )
    _VARIABLE = "OPENCODE_CONFIG_CONTENT"
    _HIDDEN = "***"  # what it prints in place of a value that may be a secret
    _ASKED_TOOLS = ("bash", "edit", "webfetch", "websearch")
    _VENDORS: Mapping[str, _Vendor] = {
        "anthropic": _Vendor("ANTHROPIC_API_KEY", f"{ANTHROPIC}/v1", "ANTHROPIC_BASE_URL"),
        "openai": _Vendor("OPENAI_API_KEY", "https://api.openai.com/v1", "OPENAI_BASE_URL"),
        "google": _Vendor("GOOGLE_GENERATIVE_AI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
        "openrouter": _Vendor("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    }

    def upstream(self, launch: Launch) -> str:
        name = self._provider(launch)
        if not name:
            raise Untraced('OpenCode has no "model", so its provider is not known in advance')
        provider = self._settings(launch).get("provider", {}).get(name, {})
        url = provider.get("options", {}).get("baseURL") or self._default_url(launch, name, provider)
        url = re.sub(r"\$\{([^}]+)\}", lambda match: launch.env.get(match[1], match[0]), url)
        if not url.lower().startswith(("http://", "https://")) or "${" in url:
            raise Untraced(f"OpenCode does not tell the whole URL of its provider {name}")
        url = behind_our_proxy(launch, url)
        # Its SDK adds the version to this one URL, and would not add it to ours.
        return f"{ANTHROPIC}/v1" if url.rstrip("/") == ANTHROPIC else url

    def _default_url(self, launch: Launch, name: str, provider: dict[str, Any]) -> str:
        """Where the provider's requests go without a `baseURL`. Ours would replace that for every model."""
        if any(model.get("provider") for model in provider.get("models", {}).values()):
            raise Untraced(f"a model of OpenCode's provider {name} has a `provider` of its own")
        if url := provider.get("api"):
            return str(url)
        vendor = None if "npm" in provider else self._VENDORS.get(name)
        if vendor and (url := launch.env.get(vendor.url_variable)):
            return url
        if vendor and launch.env.get(vendor.key_variable):
            return vendor.url
        raise Untraced(f"OpenCode's provider {name} has no `baseURL` and no API key in a variable")

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        added = self._added_settings(launch.profile.env if launch.is_in_pod else launch.env)
        if plan.model:
            added["model"], plan.model = plan.model, ""
        if launch.base_url:
            provider = added.setdefault("provider", {}).setdefault(self._provider(launch), {})
            provider.setdefault("options", {})["baseURL"] = launch.base_url
        if not plan.policy.allows_everything and (rules := self._rules_that_ask(launch)):
            added["permission"] = _by_pattern(added.get("permission", {})) | rules
        return {self._VARIABLE: json.dumps(added)}

    def _rules_that_ask(self, launch: Launch) -> dict[str, object]:
        """By itself OpenCode asks about nothing. These make it ask wherever no rule of the user's applies."""
        own = _by_pattern(self._settings(launch).get("permission", {}))
        rules: dict[str, object] = {}
        for tool in self._ASKED_TOOLS:
            theirs = [_by_pattern(rule) for name, rule in own.items() if fnmatchcase(tool, name)]
            if not theirs:
                rules[tool] = "ask"
            elif not any("*" in patterns for patterns in theirs):
                # Under the tool's plain name, ours would be merged into the user's, with `*` at the end.
                rules[f"{tool}*"] = {"*": "ask"} | self._repeated(theirs)
        return rules

    def _repeated(self, rules: list[dict[str, str]]) -> dict[str, str]:
        """The last rule that matches wins, and ours come last, so they have to repeat the user's."""
        return {
            pattern: "deny" if action == self._HIDDEN else action
            for patterns in rules
            for pattern, action in patterns.items()
        }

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
    try:
        result = process.run([program, "debug", "config"], cwd=checkout, env=dict(env), timeout=120)
    except ToolTimeout:
        raise  # the launch is tried again
    except ToolError as error:
        raise TeamError(str(error)) from None
    try:
        return dict(json.loads(result.out))
    except (ValueError, TypeError):  # a guess could send requests elsewhere, or override a rule of the user's
        output = last_lines(without_terminal_escapes(result.output), 8, 800)
        raise TeamError(f"`{program} debug config` did not print OpenCode's settings:\n{output}") from None


def _by_pattern(rules: str | dict[str, Any]) -> dict[str, Any]:
    """In OpenCode's permissions, a plain action such as "ask" is short for a rule that matches everything."""
    return {"*": rules} if isinstance(rules, str) else rules
