"""The real Claude Code, validating, installing and loading the plugin."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from cmux_team import __version__
from tests.support.messages_api import bash, tool
from tests.support.project import steps
from tests.support.skill_loading import ask_claude, run_agent

ROOT = Path(__file__).parents[3]
HEADER = "[CMUX-TEAM-AGENT]\nRole: researcher\nTask: Look around\nOutput: .team/output/researcher.md"
PROTOCOL = (ROOT / "roles/cmux-agent-role/SKILL.md").read_text().split("---\n", 2)[2].strip()
TEAM = "mcp__plugin_cmux-team_team"


@pytest.fixture
def installed(real_agents, tmp_path):
    """Installed as a user does it, from the parts of the repository that it needs."""
    for part in (".claude-plugin", "roles"):
        shutil.copytree(ROOT / part, tmp_path / "a clone" / part)
    run_agent("claude", "plugin", "marketplace", "add", tmp_path / "a clone")
    run_agent("claude", "plugin", "install", "cmux-team@cmux-team")


def test_the_plugin_has_the_version_of_the_package():
    assert json.loads((ROOT / ".claude-plugin/plugin.json").read_text())["version"] == __version__


@pytest.mark.parametrize("manifest", ["plugin.json", "marketplace.json"])
def test_claude_code_finds_no_fault(real_agents, manifest):
    said = run_agent("claude", "plugin", "validate", "--strict", ROOT / ".claude-plugin" / manifest)
    assert "Validation passed" in said


def test_an_ordinary_claude_code_files_follows_and_delegates(installed, project):
    project.commit({".agent/climpt/prompts/docs/write/poem/f_default.md": steps("echo Roses > $OUTPUT")})
    project.start()
    body = steps("echo 'I said hi' > $OUTPUT")
    replies = [
        tool(f"{TEAM}__create_task", title="Say hi", body=body, role="implementer", ready=True),
        tool(f"{TEAM}__await_task", task_ids=[1]),
        tool("Skill", skill="cmux-team:delegate"),
        bash("cmux-team delegate 'write a poem'"),
    ]
    allowed = ("--allowedTools", TEAM, "Skill", "Bash(cmux-team *)")
    first, _, awaited, taught, delegated = ask_claude(project.root, *allowed, replies=replies)

    for skill in ("delegate", "tasks", "cmux-agent-role"):
        assert f"cmux-team:{skill}: " in first
    assert "cmux-team:conductor" not in first
    assert "# Working on a cmux-team" not in first
    assert awaited.count("I said hi") == 2  # in the task's body, and now in its summary
    assert "# Delegating" in taught
    assert "Roses" in delegated
    assert project.state("002")["status"] == "closed"


def test_the_marker_loads_the_protocol(installed, project):
    [request] = ask_claude(project.root, prompt=HEADER)
    assert request.count(PROTOCOL) == 1


@pytest.mark.parametrize(
    ("prompt", "agent_id", "loads"),
    [
        (f"\n {HEADER}", "", True),
        (HEADER, "001-researcher", False),
        ("What does [CMUX-TEAM-AGENT] mean?", "", False),
        ('Explain {"prompt":"[CMUX-TEAM-AGENT]"}', "", False),
    ],
)
def test_only_a_leading_marker_counts_and_not_for_the_managers_agents(monkeypatch, prompt, agent_id, loads):
    monkeypatch.setenv("CLAUDE_PLUGIN_ROOT", str(ROOT))
    monkeypatch.setenv("CMUX_TEAM_AGENT_ID", agent_id)
    hook = ["sh", ROOT / ".claude-plugin/load-protocol.sh"]
    assert (
        PROTOCOL in subprocess.check_output(hook, input=json.dumps({"prompt": prompt}), text=True)
    ) == loads
