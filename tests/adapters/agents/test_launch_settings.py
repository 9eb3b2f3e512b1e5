"""What each program is told at its launch, and where its requests are sent, given the user's own settings."""

import json

import pytest

from cmux_team.adapters.agents.claude import ClaudeCode
from cmux_team.adapters.agents.program import Launch, Untraced
from cmux_team.adapters.agents.registry import program_of
from cmux_team.adapters.environment import Environment
from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.profiles import BUILT_IN_PROFILES, Profile
from cmux_team.model.settings import Settings
from cmux_team.store.files import atomic_write, write_record

GATEWAY, PROXY = "http://127.0.0.1:9/gateway", "http://127.0.0.1:9/proxy"
TRUST = "GEMINI_CLI_TRUST_WORKSPACE"


@pytest.fixture
def launch(project, home):
    def plan(profile, model="", permissions="ask", **env):
        agent = Agent(task_id="001", role="implementer", role_id="implementer", model=model)
        settings, env = Settings(permissions=permissions), {"HOME": str(home), "PATH": "/usr/bin:/bin"} | env
        environment = Environment(project.team, settings, None, home / "worktree", agent.id)
        return Launch(environment, profile, agent, env, "", "", "")

    return plan


@pytest.fixture
def opencode(project):
    """A program that prints these settings, as `opencode debug config` does."""

    def install(settings):
        write_record(project.scratch / "printed", settings)
        atomic_write(
            project.scratch / "opencode", f"#!/bin/sh\ncat '{project.scratch}/printed'\n", mode=0o755
        )
        return Profile("acp", (str(project.scratch / "opencode"), "acp"))

    return install


def upstream(launch):
    return program_of(launch.profile).upstream(launch)


def variables(launch):
    return program_of(launch.profile).build(launch).env


@pytest.mark.parametrize(
    ("name", "provider", "env", "expected"),
    [
        ("anthropic", {}, {}, "https://api.anthropic.com/v1"),
        ("anthropic", {}, {"ANTHROPIC_BASE_URL": GATEWAY}, GATEWAY),
        (
            "anthropic",
            {},
            {"ANTHROPIC_BASE_URL": "https://api.anthropic.com"},
            "https://api.anthropic.com/v1",
        ),
        ("openai", {}, {"OPENAI_BASE_URL": GATEWAY}, GATEWAY),
        ("openai", {"api": GATEWAY}, {"OPENAI_BASE_URL": "http://other"}, GATEWAY),
        ("openai", {"api": "http://other", "options": {"baseURL": "${URL}"}}, {"URL": GATEWAY}, GATEWAY),
    ],
)
def test_opencodes_requests_go_where_it_would_send_them(launch, opencode, name, provider, env, expected):
    profile = opencode({"provider": {name: provider}})
    assert upstream(launch(profile, f"{name}/m", ANTHROPIC_API_KEY="dummy", **env)) == expected


@pytest.mark.parametrize(
    "provider",
    [
        {"options": {"baseURL": "***"}},
        {"npm": "its-own-sdk"},
        {"models": {"m": {"provider": {"api": GATEWAY}}}},
    ],
)
def test_opencode_is_untraced_where_its_server_is_not_certain(launch, opencode, provider):
    with pytest.raises(Untraced):
        upstream(launch(opencode({"provider": {"openai": provider}}), "openai/m", OPENAI_API_KEY="dummy"))


def test_opencodes_settings_are_not_guessed_when_it_does_not_print_them(launch, opencode):
    with pytest.raises(TeamError, match="did not print"):
        upstream(launch(opencode("a fault"), "openai/m", OPENAI_API_KEY="dummy"))


@pytest.mark.parametrize("permissions", ["ask", "auto"])
def test_opencode_asks_wherever_the_user_has_no_rule(launch, opencode, permissions):
    profile = opencode({"permission": {"bash": {"git push*": "deny"}, "web*": "allow"}})
    told = json.loads(variables(launch(profile, permissions=permissions))["OPENCODE_CONFIG_CONTENT"])
    assert told["permission"] == {"bash*": {"*": "ask", "git push*": "deny"}, "edit": "ask"}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, None),
        ({"{root}": "TRUST_FOLDER"}, "true"),
        ({"{root.parent}/other": "TRUST_PARENT"}, "true"),
        ({"{root.parent}": "TRUST_FOLDER", "{root}": "DO_NOT_TRUST"}, "false"),
    ],
)
def test_a_worktree_has_the_trust_that_gemini_gives_the_checkout(project, launch, home, rules, expected):
    text = json.dumps({path.format(root=project.root): level for path, level in rules.items()})
    atomic_write(home / ".gemini/trustedFolders.json", f"// Mine\n{text}")
    assert variables(launch(BUILT_IN_PROFILES["gemini"])).get(TRUST) == expected


def test_geminis_key_and_gateway_come_together_from_the_checkouts_file(project, launch):
    project.write({".gemini/.env": f'export GEMINI_API_KEY="dummy"\r\nGOOGLE_GEMINI_BASE_URL={GATEWAY}\r\n'})
    trusted = launch(BUILT_IN_PROFILES["gemini"], **{TRUST: "true"})
    assert (upstream(trusted), variables(trusted)["GEMINI_API_KEY"]) == (GATEWAY, "dummy")
    assert "GEMINI_API_KEY" not in variables(launch(BUILT_IN_PROFILES["gemini"]))


def test_a_command_agents_server_is_not_guessed(launch):
    profile = Profile("command", ("agent",))
    assert upstream(launch(profile, ANTHROPIC_BASE_URL=GATEWAY)) == GATEWAY
    with pytest.raises(Untraced):
        upstream(launch(profile))


def test_claudes_base_url_overrides_a_settings_file_but_no_wrapper_script(launch, home):
    traced = launch(BUILT_IN_PROFILES["claude"])._replace(base_url=PROXY)
    assert PROXY not in json.dumps(ClaudeCode().settings_for(traced))
    write_record(home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": GATEWAY}})
    assert ClaudeCode().settings_for(traced)["env"]["ANTHROPIC_BASE_URL"] == PROXY
