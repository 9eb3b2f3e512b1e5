"""The real Claude Code, in its pane, against a scripted Messages API."""

import json
import os
import re
import signal
import threading
import time

import pytest

from cmux_team.actions.agents import allow, decline
from cmux_team.model.permissions import PERSON
from tests.support.messages_api import Refusal, bash, write
from tests.support.project import is_alive
from tests.support.protocol import PROTOCOL_STEPS, SPAWN, report

UNCHANGED = (report(outcome="No change needed"), "Done.")


def held(event, reply):
    """A reply that the model is slow to give."""
    return lambda turn: event.wait(60) and reply


@pytest.mark.end_to_end
def test_a_conductor_directs_an_implementer_and_mends_a_failed_check(project, claude):
    conductor_waits = threading.Event()
    claude.scripts["conductor"] = [
        bash(SPAWN),
        bash("cmux-team await-agent 001-implementer", background=True),
        lambda turn: conductor_waits.set() or "I will wait.",
        report("conductor"),
        "Done.",
        lambda turn: write("greeting", "hello\n") if "wrong greeting" in turn.news else "I heard nothing.",
        "Mended.",
    ]
    claude.scripts["implementer"] = [held(conductor_waits, write("greeting", "hullo\n")), report(), "Done."]
    project.start(check="test ! -e greeting || grep hello greeting || ! echo wrong greeting")
    summary = project.wait(project.task(role=None, title="Greet"))

    assert (project.root / "greeting").read_text() == "hello\n"
    assert "The conductor's report" in summary
    assert "Cost: " in summary
    assert "agent_waiting" not in project.log()
    assert 'Write "it" in $greeting.' in claude.heard("implementer")[0].text
    assert "# Implementer" in claude.heard("implementer")[0].everything
    assert {each["role"] for each in project.json("trace", "--task", "1")} == {"conductor", "implementer"}
    assert project.json("trace", "--search", "hullo")[-1]["role"] == "implementer"


def test_the_protocols_own_steps_ask_for_no_permission(project, claude, home):
    (home / ".claude").mkdir()
    (settings := home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    claude.scripts["implementer"] = [*PROTOCOL_STEPS, report(), "Done."]
    project.start(check="python3 -c 'print(1)'", allow=["sh -c"], prompt_timeout=1)
    project.wait(project.task())
    assert "agent_waiting" not in project.log()
    assert [each["title"] for each in project.json("tasks")] == ["A task", "タイトル", "Other"]
    assert [each["id"] for each in project.json("artifacts")] == ["A001", "A002"]
    assert project.git("ls-files").split() == ["README.md", "work"]
    assert json.loads(settings.read_text())["disableAllHooks"] is True


def test_a_message_never_answers_a_permission_prompt_which_times_out_instead(project, claude):
    claude.scripts["implementer"] = [bash("git push origin main"), *UNCHANGED]
    project.start(prompt_timeout=5)
    task = project.task()
    assert "git push" in project.attention("permission")["reason"]
    project.run("send-agent", "001-implementer", "/exit now")
    project.wait(task)
    turns = claude.heard("implementer")
    assert "Nobody answered" in turns[1].news
    assert "/exit now" in turns[-1].news


def test_a_trust_dialog_shows_under_attention_and_is_left_to_the_user(project, claude, home):
    (home / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    claude.scripts["implementer"] = list(UNCHANGED)
    project.start(max_conductors=1)
    task, second = project.task(), project.task("", "--agent", "scripted")
    project.until(lambda: "trust" in project.attention("dialog")["reason"].lower())
    assert claude.turns == []
    assert project.state(second)["status"] == "ready"  # an agent whose hooks are silent keeps its slot
    pane = project.agent("001-implementer")["pane"]
    project.tmux("send-keys", "-t", pane, "Down")
    project.until(lambda: any("❯" in line and "Yes" in line for line in project.tmux.text(pane).splitlines()))
    project.tmux("send-keys", "-t", pane, "Enter")
    project.wait(task)


@pytest.mark.parametrize("terminal", ["screen-256color", "xterm"])  # the second has 16 colours
@pytest.mark.slow
def test_an_agent_with_no_output_is_reminded_once_and_half_typed_text_survives(
    project, claude, home, terminal
):
    (home / ".tmux.conf").write_text(f"set -s default-terminal {terminal}\n")
    claude.scripts["implementer"] = ["Which one?", "I asked which one.", *UNCHANGED]
    project.start()
    task = project.task()
    assert "I asked which one." in project.attention("no_output")["reason"]
    assert "without stating your outcome" in claude.turns[1].news

    pane = project.agent("001-implementer")["pane"]
    project.tmux("send-keys", "-t", pane, "-l", "half typed")
    project.until(lambda: "half typed" in project.tmux.text(pane))
    project.tmux("split-window", "-t", pane, "cat")  # the user's own pane, which now has the focus
    project.run("send-agent", "001-implementer", "The first")
    project.attention("input")
    assert "half typed" in project.tmux.text(pane)
    project.tmux("send-keys", "-t", pane, "C-u")
    project.wait(task)
    assert "The first" in claude.turns[2].news
    assert "half typed" not in claude.turns[-1].text


@pytest.mark.slow
def test_escape_and_clear_neither_finish_nor_abort_a_task(project, claude):
    never = threading.Event()
    claude.scripts["implementer"] = [report(), held(never, "Too late.")]
    project.start()
    task = project.task()
    project.until(lambda: len(claude.turns) == 2)
    pane = project.agent("001-implementer")["pane"]
    project.tmux("send-keys", "-t", pane, "Escape")
    project.attention("idle")
    never.set()
    project.tmux.submit(pane, "/clear")
    project.until(lambda: project.log().count("agent_cleared") == 1)
    project.attention("idle")
    assert project.running(task)["phase"] == "working"
    project.run("send-agent", "001-implementer", "Go on")
    project.wait(task)


def test_a_server_left_running_is_ended_after_one_reminder(project, claude, home):
    server = bash("sh -c 'echo $$ > ~/pid; exec sleep 600'", background=True)
    claude.scripts["implementer"] = [server, write("work", "1"), report(), "Done.", "I am leaving it."]
    project.start(allow=["sh -c"])
    project.wait(project.task())
    assert "still running" in claude.turns[4].news
    assert project.landed() == ["001"]
    assert not is_alive((home / "pid").read_text())


@pytest.mark.parametrize("victim", ["agent", "tmux"])
def test_a_killed_agent_resumes_its_conversation(project, claude, victim):
    claude.scripts["implementer"] = ["The word is quince.", "Still waiting.", *UNCHANGED]
    project.start()
    task = project.task()
    project.attention("no_output")
    pid = project.agent("001-implementer")["pid"]
    os.kill(
        pid if victim == "agent" else int(project.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL
    )
    project.start()
    project.wait(task)
    assert "The word is quince." in claude.turns[-1].text


def test_a_task_too_long_for_an_argument_arrives_whole(project, claude):
    body = '"q" $(x) #{pane_id} [bold]\t日本語 🎉;\n' * 5000 + "the end;"
    claude.scripts["implementer"] = list(UNCHANGED)
    project.start()
    project.run("create-task", "--title", "Long", "--role", "impl", "--body", "-", "--wait", stdin=body)
    assert body in claude.turns[0].text


def test_a_usage_limit_holds_only_its_own_account_and_ends_by_itself(project, claude):
    limit = Refusal(429, "rate_limit_error", (("retry-after", "6"),))
    claude.scripts["implementer"] = [limit, *UNCHANGED]
    project.start(max_attempts=1)
    task = project.task()
    assert "resets at" in project.attention("limit")["reason"]
    project.wait(task, project.task("", "--agent", "scripted"))
    assert [turn.news.count("API error") for turn in claude.turns] == [0, 1, 0]


def test_a_server_error_is_retried_and_a_failed_login_goes_to_attention(project, claude, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")  # the hint that follows an error then looks like typed text
    claude.scripts["tester"] = [Refusal(500, "api_error"), Refusal(401, "authentication_error")]
    project.start()
    task = project.task("gate never", "--agent", "scripted")
    project.reached("never")
    spawn = ("spawn-agent", task, "--role", "tester", "--agent", "claude", "--prompt", "Test", "--wait")
    assert "STATUS=api_error" in project.run(*spawn, code=11).stdout
    assert project.attention("login")["agent_id"] == "001-tester"


def test_a_cap_holds_the_work_until_it_is_raised(project, claude):
    claude.scripts["implementer"] = [write("work", "1"), bash("git status"), report(), "Done."]
    project.start(budget={"task_tokens": 1000}, max_attempts=1)
    task = project.task()
    assert "budget.task_tokens" in project.attention("budget")["reason"]
    project.until(lambda: project.running(task)["waiting"])
    assert len(claude.turns) <= 1
    project.configure(budget={"task_tokens": 100_000})
    project.wait(task)
    assert project.landed() == [task]


def test_the_master_is_silent_until_spoken_to_and_files_tasks_but_edits_nothing(project, claude):
    filing = bash("cmux-team create-task --title 'From the Master' --agent scripted --ready")
    claude.scripts["master"] = [
        write("README.md", "edited"),
        write("new", "x"),
        write(".team/specs/requirements.md", "Be good"),
        filing,
        "Filed.",
    ]
    project.start(master=True)
    project.agent("master", "idle")
    assert claude.turns == []
    project.run("send-agent", "master", "Please")
    project.until(lambda: project.json("tasks", "--status", "closed"))
    assert project.git("status", "--porcelain", ":!.team") == ""
    assert (project.team.specs / "requirements.md").exists()
    assert "never edits the checkout" in claude.turns[2].news


@pytest.mark.parametrize("theme", ["light", "dark-ansi"])
@pytest.mark.slow
def test_a_follow_up_reaches_a_squeezed_pane_in_any_theme(project, claude, home, theme):
    state = home / ".claude.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"theme": theme}))
    claude.scripts["implementer"] = [Refusal(401, "authentication_error"), *UNCHANGED]
    task = project.start().task()
    project.attention("login")
    pane = project.agent("001-implementer")["pane"]
    project.tmux("split-window", "-t", pane, "cat", ";", "resize-pane", "-t", pane, "-x", "40", "-y", "3")
    project.run("send-agent", "001-implementer", "Go on")
    project.wait(task)
    assert "Go on" in claude.turns[1].news


def subscription_limit(window, seconds):
    def refuse(turn):
        values = {"status": "rejected", "reset": int(time.time()) + seconds, "representative-claim": window}
        headers = [(f"anthropic-ratelimit-unified-{name}", value) for name, value in values.items()]
        return Refusal(429, "rate_limit_error", headers)

    return refuse


@pytest.fixture
def subscription(claude, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "dummy")


def test_a_subscriptions_usage_limit_shows_and_its_menu_does_not_keep_the_retry_out(
    project, claude, subscription
):
    claude.scripts["implementer"] = [subscription_limit("five_hour", 6), *UNCHANGED]
    task = project.start().task()
    assert "the five-hour limit, which resets at" in project.attention("limit")["reason"]
    project.wait(task)
    assert "[cmux-team message 1]" in claude.turns[1].news


@pytest.mark.slow
def test_one_models_weekly_limit_holds_only_the_work_on_that_model(project, claude, subscription):
    claude.scripts["implementer"] = [subscription_limit("seven_day_opus", 3 * 86400)]
    claude.scripts["tester"] = [write("work", "1"), report("tester"), "Done."]
    project.start(max_conductors=1).task("", "--model", "opus")
    assert "the weekly limit on Opus" in project.attention("limit")["reason"]
    held, free = project.task("", "--model", "opus"), project.task("", "--model", "sonnet", role="tester")
    project.wait(free)
    assert project.landed() == [free]
    assert project.state(held)["status"] == "ready"
    assert len(claude.heard("implementer")) == 1


@pytest.mark.slow
def test_a_command_that_is_added_to_allow_runs_in_a_task_that_has_begun(project, claude):
    claude.scripts["implementer"] = [bash("sh -c 'echo 1 > work'"), report(), "Done."]
    task = project.start().task()
    project.attention("permission")
    project.configure(allow=["sh -c"])
    project.wait(task)
    assert project.git("ls-files").split() == ["README.md", "work"]


@pytest.mark.slow
def test_every_task_sends_the_same_start_with_the_users_own_setup_but_not_their_memory(project, claude, home):
    memory = f"projects/{re.sub('[^a-zA-Z0-9]', '-', str(project.root))}/memory/MEMORY.md"
    files = {
        "CLAUDE.md": "Mind the cat.",
        "skills/mine/SKILL.md": "---\nname: mine\ndescription: All about mine.\n---\nThe body.\n",
        memory: "A private memory.",
    }
    project.write({home / ".claude" / name: text for name, text in files.items()})
    state = json.loads((home / ".claude.json").read_text())
    servers = {"mine": {"command": "cmux-team", "args": ["mcp"]}}
    (home / ".claude.json").write_text(json.dumps(state | {"mcpServers": servers}))

    def wait_for_server(turn):
        if "mcp__mine__" in turn.text:
            return report("conductor", "No change needed")
        claude.scripts["conductor"].insert(0, wait_for_server)
        return bash("sleep 1")

    project.start(master=True)
    for title in ("First", "Second"):
        claude.scripts["conductor"] = [wait_for_server, "Done."]
        project.wait(project.task(title=title, role=None))
    project.run("send-agent", "master", "Hello")
    master = project.until(lambda: claude.heard("master"))[0]

    last_turns = {turn.title: turn for turn in claude.heard("conductor")}
    first, second = last_turns["First"], last_turns["Second"]
    assert (first.body["tools"], first.body["system"][1:]) == (
        second.body["tools"],
        second.body["system"][1:],
    )
    for told in ("Mind the cat.", "All about mine.", "mcp__mine__"):
        assert told in first.everything
    assert "A private memory." in master.everything
    assert "/memory" not in first.everything


@pytest.mark.slow
def test_a_dialog_of_auto_mode_is_declined_like_any_other_prompt(project, claude):
    claude.scripts["implementer"] = [bash('python3 -c \'open("ran", "w")\''), *UNCHANGED]
    project.start(permissions="auto", prompt_timeout=1).wait(project.task())
    assert "Nobody answered" in claude.turns[1].news
    assert project.git("ls-files") == "README.md"


def test_a_permission_prompt_is_answered_from_a_front_end(project, claude):
    commands = ['python3 -c \'open("first", "w")\'', 'python3 -c \'open("second", "w")\'']
    claude.scripts["implementer"] = [*map(bash, commands), report(), "Done."]
    project.start().task()
    for name, is_allowed in (("first", True), ("second", False)):
        project.until(lambda name=name: name in project.attention("permission")["reason"])
        request = project.attention("permission")["actions"][0]["target"]
        (allow if is_allowed else decline)(project.team, PERSON, request)
    project.wait()
    assert project.git("ls-files").split() == ["README.md", "first"]
    assert "A person has declined this" in claude.heard("implementer")[2].text
