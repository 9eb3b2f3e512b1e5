"""The ACP client, with a scripted agent."""

import pytest

from cmux_team.actions.agents import allow, decline
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON
from cmux_team.store.runs import last_ended_run
from tests.support.chat_api import ChatApi
from tests.support.messages_api import Refusal
from tests.support.project import ACP_PROFILE

DONE = "run printf '## Outcome\\nDone\\n' > .team/output/implementer.md"


@pytest.fixture(autouse=True)
def acp_agent(project):
    project.configure(
        agents=project.settings["agents"] | {"acp": dict(ACP_PROFILE)}, agent="acp", allow=["printf"]
    )


def pane(project, *texts):
    """Waits for the lead's pane to show these."""
    pane_id = project.until(lambda: project.agent("001-implementer")["pane"])
    project.until(lambda: all(text in project.tmux.text(pane_id) for text in texts))
    return pane_id


@pytest.mark.slow
def test_a_person_sees_the_conversation_interrupts_it_and_types_to_it(project):
    project.start(permissions="full").task(
        "plan Read the code\nrun echo its output\nsay Thinking\nrun true\nhang"
    )
    pane_id = pane(project, "[>] Read the code", "• A step\n  its output\nThinking")
    project.kill_manager()
    project.tmux("send-keys", "-t", pane_id, "Escape")
    project.agent("001-implementer", "interrupted")
    project.tmux("send-keys", "-t", pane_id, "-l", f"$ {DONE} && touch work\r")
    project.wait()
    assert project.landed() == ["001"]


@pytest.mark.slow
def test_a_permission_request_is_answered_in_the_pane_from_a_front_end_or_by_the_clock(project):
    project.start().task(f"run touch first\nrun touch second\nrun touch third\nrun git status\n{DONE}")
    [first] = (
        action["target"] for action in project.attention("permission")["actions"] if action["kind"] == "allow"
    )
    project.tmux("send-keys", "-t", pane(project, "permission: touch first", "Allow this?"), "y", "Enter")

    for subject, is_allowed in (("second", False), ("third", True), ("Outcome", True)):
        project.until(lambda subject=subject: subject in project.attention("permission")["reason"])
        with pytest.raises(TeamError, match="no longer waits"):
            allow(project.team, PERSON, first)
        request = project.attention("permission")["actions"][0]["target"]
        (allow if is_allowed else decline)(project.team, PERSON, request)
    assert "Commands declined: `touch second`" in project.wait()
    assert project.git("ls-files").split() == ["README.md", "first", "third"]


@pytest.mark.slow
def test_an_unanswered_request_is_declined_and_the_agent_is_told_why(project):
    project.start(prompt_timeout=0.5).task("run touch work")
    pane(project, "Declined: touch work", "Nobody answered this permission prompt")


@pytest.mark.slow
def test_a_turn_that_ends_after_an_api_error_lands_nothing(project):
    project.start(permissions="full").task(f"run touch half\n{DONE}\nsay Error: 400 The prompt is too long")
    assert "The prompt is too long" in project.attention("api_error")["reason"]
    assert project.landed() == []


@pytest.fixture
def api(project):
    api = ChatApi()
    project.settings["agents"]["acp"]["env"] = {"OPENAI_BASE_URL": api.url}
    project.configure(permissions="full", trace={})
    yield api
    api.close()


@pytest.mark.slow
def test_a_good_turn_that_ends_by_quoting_an_error_lands(project, api):
    project.start().task(f"run touch work\n{DONE}\nask\nsay Error: 404 is what it used to print")
    project.wait()
    assert project.landed() == ["001"]
    assert "agent_stalled" not in project.log()


@pytest.mark.slow
def test_an_account_without_credit_hands_over_whatever_the_agent_says(project, api):
    api.scripts["master"] = [Refusal(429, "insufficient_quota")]  # its request names no role
    project.settings["agents"]["acp"]["fallback"] = "scripted"
    project.script("implementer", "touch work")
    project.start().task("ask\nsay Something went wrong.")
    assert "`scripted` took over from `acp`" in project.wait()


@pytest.mark.slow
def test_a_character_cut_in_two_and_an_unknown_stop_reason_lose_no_work(project):
    chunks = r'["Party \ud83c", "\udf89 and half \ud83c"]'
    project.start(permissions="full", max_attempts=1)
    project.task(f"run touch work\n{DONE}\nchunks {chunks}\nstop of_a_newer_protocol")
    project.wait()
    assert project.landed() == ["001"]
    assert "Party 🎉 and half \ufffd" in last_ended_run(project.team, "001").agents[0].last_output


@pytest.mark.slow
def test_an_agent_that_prints_garbage_and_hangs_is_shown_with_it(project):
    project.start(quiet_timeout=4).task("garbage\nhang")
    project.until(lambda: "Not ACP: <html>Bad gateway</html>" in project.attention("quiet")["reason"])


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (ACP_PROFILE["command"], "Out of memory\npython"),
        (
            ["sh", "-c", "echo Usage: agent; exec sleep 600"],
            "Usage: agent\nsh did not answer as an ACP agent",
        ),
        (["no-such-agent"], "no-such-agent: No such file"),
    ],
    ids=["dies", "is no ACP agent", "is missing"],
)
@pytest.mark.slow
def test_an_agent_that_dies_or_cannot_start_is_shown_with_its_reason(project, command, reason):
    agents = project.settings["agents"] | {"broken": {"kind": "acp", "command": command}}
    project.start(agents=agents, max_attempts=1, quiet_timeout=4).task("die", "--agent", "broken")
    project.until(lambda: any(reason in item["reason"] for item in project.status()["attention"]))


def test_an_agent_that_cannot_be_traced_is_outside_the_cap_and_status_says_so(project):
    project.start(trace={}, budget={"task_usd": 1}).task("hang")
    assert "has no OPENAI_BASE_URL" in project.attention("budget_gap")["reason"]


@pytest.mark.slow
def test_so_is_one_that_ignores_the_base_url(project):
    project.settings["agents"]["acp"]["env"] = {"OPENAI_BASE_URL": "http://127.0.0.1:9"}
    project.start(trace={}, budget={"task_usd": 1}).task("say Hello\nhang")
    assert "past the proxy" in project.attention("budget_gap")["reason"]


@pytest.mark.slow
def test_it_can_be_the_master_who_files_tasks(project):
    project.start(master=True).agent("master", "idle")
    project.run("send-agent", "master", "$ run cmux-team create-task --title Filed")
    assert project.until(lambda: project.json("tasks"))[0]["title"] == "Filed"


def test_init_and_doctor_find_a_ready_profile_whose_program_is_installed(project, home, monkeypatch):
    for name in ("gemini", "copilot"):
        (home / name).symlink_to("/bin/true")
    monkeypatch.setenv("PATH", str(home), prepend=":")
    project.team.settings_file.unlink()
    project.run("init")
    assert '"agent": "gemini"' in project.team.settings_file.read_text()
    assert 'copilot: each can be an "agent"' in project.run("doctor", "--quick").stdout
