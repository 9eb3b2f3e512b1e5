"""What `init`, `doctor` and `start` learn about the installed agent programs."""

import sys

import pytest

from cmux_team.adapters.agents.registry import agent_problems, sandboxed_permissions_problem
from cmux_team.model.settings import Profile, Settings, TraceSettings
from cmux_team.store.team import Team
from cmux_team.system import bubblewrap
from cmux_team.trace import upstream

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="macOS needs no bubblewrap")


def settings_with(kind, version, **settings):
    """For a program that only prints its version."""
    profile = Profile(kind, ("/bin/sh", "-c", f"echo {version}"))
    return Settings(agent="mine", agents={"mine": profile}, **settings)


@pytest.mark.parametrize(
    ("kind", "version", "fatal"),
    [
        ("codex", "codex-cli 0.150.2", [True]),
        ("codex", "codex-cli 0.170.0", [False]),
        ("codex", "codex-cli 1.0.0", []),
        ("claude", "2.1.9", [False]),
        ("claude", "2.1.358", []),
        ("claude", "no version", []),
    ],
)
def test_an_old_program_is_named_and_only_a_broken_one_is_refused(home, kind, version, fatal):
    problems = agent_problems(Team(home), settings_with(kind, version))
    assert [problem.is_fatal for problem in problems] == fatal
    assert all("npm install -g" in problem.text for problem in problems)


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_the_sandbox_of_an_old_program_is_not_relied_on(home, kind):
    problems = agent_problems(Team(home), settings_with(kind, "0.170.0", permissions="sandboxed"))
    assert any(problem.is_fatal and '"permissions" to "ask"' in problem.text for problem in problems)


@pytest.mark.parametrize("name", ["managed-settings.json", "managed-settings.d/10-hooks.json"])
def test_managed_settings_that_silence_our_hooks_are_refused_by_name(home, monkeypatch, name):
    monkeypatch.setattr(upstream, "MANAGED", home)
    (home / "managed-settings.d").mkdir()
    (home / name).write_text('{"allowManagedHooksOnly": true}', encoding="utf-8-sig")
    (problem,) = agent_problems(Team(home), settings_with("claude", "9.0.0"))
    assert problem.is_fatal
    assert f"{name} sets allowManagedHooksOnly" in problem.text


def test_so_are_such_settings_from_the_organisations_server(home):
    (home / ".claude").mkdir()
    (home / ".claude/remote-settings.json").write_text('{"disableAllHooks": true}')
    problem = agent_problems(Team(home), settings_with("claude", "9.0.0"))[0]
    assert problem.is_fatal
    assert "remote-settings.json sets disableAllHooks" in problem.text


def test_under_server_managed_settings_claude_gets_no_base_url_and_status_says_so(project, home):
    (home / ".claude").mkdir()
    (home / ".claude/remote-settings.json").write_text('{"permissions": {"deny": ["WebFetch"]}}')
    program = project.scratch / "claude"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exit\n{{ env; cat "$2"; }} > "{program}.saw"\n'
        f'touch "{project.scratch}/start.reached"; exec sleep 600\n'
    )
    program.chmod(0o755)
    project.start(agent="claude", agents={"claude": {"kind": "claude", "command": [str(program)]}}, trace={})
    project.task()
    project.reached("start")
    assert "ANTHROPIC_BASE_URL" not in program.with_suffix(".saw").read_text()
    project.until(lambda: "server-managed" in project.run("status").stdout)


def test_server_managed_settings_are_a_warning_while_tracing_is_on(home):
    (home / ".claude").mkdir()
    (home / ".claude/remote-settings.json").write_text('{"permissions": {"deny": ["WebFetch"]}}')
    (problem,) = agent_problems(Team(home), settings_with("claude", "9.0.0"))
    assert not problem.is_fatal
    assert "runs untraced" in problem.text
    assert agent_problems(Team(home), settings_with("claude", "9.0.0", trace=TraceSettings(False))) == []


@on_linux
def test_a_sandbox_that_cannot_start_names_what_to_install_or_allow(home, monkeypatch):
    settings = settings_with("claude", "9.0.0")
    monkeypatch.setenv("PATH", str(home))
    assert "apt install bubblewrap socat" in sandboxed_permissions_problem(settings)

    for name in ("bwrap", "socat"):
        (home / name).write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied'; exit 1\n")
        (home / name).chmod(0o755)
    monkeypatch.setattr(bubblewrap, "APPARMOR_SWITCH", home / "switch")
    assert "unprivileged user namespaces" in sandboxed_permissions_problem(settings)
    (home / "switch").write_text("1\n")
    assert "/etc/apparmor.d/bwrap" in sandboxed_permissions_problem(settings)
