"""The real Codex under the real manager, with a scripted model."""

import threading
import tomllib

import pytest

from cmux_team.system import bubblewrap
from tests.support import messages_api
from tests.support.messages_api import Refusal
from tests.support.protocol import TOLD, repeating, report
from tests.support.responses_api import CONFIG, patch, shell

DONE = (patch(".team/output/implementer.md", "All done.\n\n## Outcome\nDone"), "Done.")
UNCHANGED = (patch(".team/output/implementer.md", "## Outcome\nNo change needed"), "Done.")


@pytest.fixture
def tmp_path(tmp_path_outside_tmp):
    return tmp_path_outside_tmp


def press(project, agent_id, *keys):
    project.tmux("send-keys", "-t", project.until(lambda: project.agent(agent_id)["pane"]), *keys)


def test_a_task_lands_and_the_protocols_own_steps_ask_nothing(project, codex, config):
    skill = "---\nname: {0}\ndescription: All about {0}.\n---\nThe body.\n"
    project.commit({".agents/skills/native/SKILL.md": skill.format("native")})
    project.write({".team/skills/ours/SKILL.md": skill.format("ours")})
    check = f'test -f hello.txt && touch "{project.scratch}/checked"'
    codex.scripts["implementer"] = [
        patch("hello.txt", "hello"),
        shell("echo more >> hello.txt && git add -A && git commit -qm Greet && git log -1 --format=did:%s"),
        shell("cmux-team create-task --type finding --title Found --body - <<'EOF'\n# A $heading\nEOF"),
        shell("echo Kept | cmux-team artifacts add --type research --title Kept; echo A > .team/specs/a.md"),
        shell(f"{check} && cmux-team status", escalated=True),
        shell(f"cd '{project.root}'; touch stray .team/team.json; git branch stray"),
        patch(".team/tasks/900-by-hand.md", "No."),
        *DONE,
    ]
    before = tomllib.loads(config.read_text())
    task = project.start(check=check).task(title="Say hello")

    assert "All done." in project.wait(task)
    turns = codex.heard("implementer")
    assert "[CMUX-TEAM-AGENT]\nRole: implementer\nTask: Say hello\n" in turns[0].text
    for told in ("# Working on a cmux-team", "Mind the cat.", "All about native.", "All about ours."):
        assert turns[0].text.count(told) == 1
    assert "did:Greet" in turns[2].news
    assert '"exit_code":0' in turns[5].news
    assert turns[6].news.count("Read-only file system") == 3
    assert "Use `cmux-team` for the rest" in turns[7].news
    assert project.git("diff", "--name-only", "HEAD^", "HEAD") == "hello.txt"
    assert "# A $heading" in project.run("show-task", 2).stdout
    assert [path.name for path in project.team.artifacts.iterdir()] == ["A001-kept.md"]
    assert (project.team.specs / "a.md").read_text() == "A\n"
    assert "agent_waiting" not in project.log()
    assert set(codex.paths) == {"/gateway/v1/responses"}
    assert len(project.json("trace", "--task", task)) == len(codex.paths)
    assert tomllib.loads(config.read_text()) | {"tui": {}} == before | {"tui": {}}  # Codex's own notes


@pytest.mark.end_to_end
def test_a_conductor_directs_a_sub_agent_and_mends_a_failed_check(project, codex):
    codex.scripts["researcher"] = [patch(".team/output/researcher.md", "The answer is 42."), "Done."]
    codex.scripts["conductor"] = [
        shell("cmux-team spawn-agent --role researcher --prompt - <<'EOF'\nFind it.\nEOF"),
        shell("cmux-team await-agent 001-researcher"),
        shell(r"echo 41 > answer; printf 'Answered\n\n## Outcome\nDone\n' > .team/output/conductor.md"),
        "Done.",
        shell("echo 42 > answer"),
        "Mended.",
    ]
    project.wait(project.start(check="grep -x 42 answer || { echo 違う; false; }").task(role=None))

    turns = codex.heard("conductor")
    assert "The answer is 42." in turns[2].news
    assert "[cmux-team message 1]" in turns[4].news
    assert "違う" in turns[4].news
    assert (project.root / "answer").read_text() == "42\n"
    assert "agent_waiting" not in project.log()


@pytest.mark.slow
def test_a_long_task_arrives_whole_and_is_resumed_after_stop_and_start(project, codex):
    body = "".join(f"行 {number} of a long task\n" for number in range(7000))
    codex.scripts["implementer"] = [shell("echo early > early.txt; touch .team/output/began; sleep 600")]
    project.start().run(
        "create-task", "--title=Long", "--role=implementer", "--ready", "--body=-", stdin=body
    )
    project.until((project.team.output("001") / "began").exists)
    project.run("stop")
    codex.scripts["implementer"] = [shell("echo late > late.txt && git add late.txt"), *DONE]
    project.start().wait("001")

    first, resumed, after, *_ = codex.heard("implementer")
    assert len(body.encode()) > 128 * 1024
    assert body.strip() in first.text
    assert "sleep 600" in resumed.text
    assert resumed.text.count("# Working on a cmux-team") == 1
    assert '"exit_code":0' in after.news
    assert project.git("diff", "--name-only", "HEAD^", "HEAD").split() == ["early.txt", "late.txt"]


@pytest.mark.parametrize("no_colour", ["", "1"])
@pytest.mark.slow
def test_an_approval_shows_under_attention_until_it_is_given_or_times_out(
    project, codex, monkeypatch, no_colour
):
    if no_colour:
        monkeypatch.setenv("NO_COLOR", no_colour)

    def touch(name):
        return shell(f"touch '{project.scratch}/{name}'", escalated=True)

    codex.scripts["implementer"] = [touch("approved"), *UNCHANGED, touch("declined"), *UNCHANGED]
    task = project.start().task()
    assert "touch" in project.attention("permission")["reason"]
    project.until(lambda: "Yes, proceed" in project.tmux.text(project.agent("001-implementer")["pane"]))
    press(project, "001-implementer", "y")
    project.wait(task)
    project.wait(project.start(prompt_timeout=1).task())

    assert (project.scratch / "approved").exists()
    assert not (project.scratch / "declined").exists()
    assert "Nobody answered this permission prompt" in codex.turns[4].news


def test_a_confined_codex_commits_unasked_and_an_unanswered_prompt_is_declined(project, codex):
    if reason := bubblewrap.fault():
        pytest.skip(reason)
    codex.scripts["implementer"] = [
        shell("echo 1 > one && git add one && git commit -qm One; perl -e 'socket(S, 2, 1, 0) or die $!'"),
        shell("touch declined", escalated=True),
        *DONE,
    ]
    project.wait(project.start(sandbox=True, prompt_timeout=1).task())

    assert "Operation not permitted at -e" in codex.turns[1].news
    assert "Nobody answered this permission prompt" in codex.turns[2].news
    assert project.git("diff", "--name-only", "HEAD^", "HEAD") == "one"


def test_on_auto_codexs_own_reviewer_answers(project, codex):
    codex.scripts["implementer"] = [shell(f"touch '{project.scratch}/judged'", escalated=True), *UNCHANGED]
    project.wait(project.start(permissions="auto").task())

    assert (project.scratch / "judged").exists()
    assert "agent_waiting" not in project.log()


@pytest.mark.slow
def test_passing_api_errors_are_retried_and_a_refused_login_needs_a_person(project, codex):
    refusals = [Refusal(429, "rate_limit_error", [("retry-after", 1)]), Refusal(500, "server_error")]
    codex.scripts["implementer"] = [*refusals, Refusal(401, "invalid_api_key"), *UNCHANGED]
    task = project.start().task()
    reason = project.attention("login")["reason"]
    project.run("send-agent", "001-implementer", "Go on, with $im")  # a skill's name begins so
    project.wait(task)

    assert "401" in reason
    assert "/t/team-" not in reason
    assert {429, 500, 401, 200} == {request["status"] for request in project.json("trace")}


@pytest.mark.slow
def test_esc_shows_under_attention_and_a_command_left_running_is_named(project, codex):
    released = threading.Event()
    codex.scripts["implementer"] = [
        lambda turn: released.wait(60) and "Too late.",
        shell(f"touch '{project.scratch}/anywhere'; sleep 601", background=True),
        *UNCHANGED,
    ]
    task = project.start(permissions="full").task()
    project.until(lambda: codex.turns)
    press(project, "001-implementer", "Escape")
    project.attention("idle")
    released.set()
    project.run("send-agent", "001-implementer", "Go on.")
    project.wait(task)

    assert (project.scratch / "anywhere").exists()
    assert "sleep 601" in codex.turns[-1].news


def test_the_master_waits_at_the_trust_dialog_then_files_tasks_and_edits_nothing(project, codex, config):
    config.write_text(CONFIG.format(url=codex.url))
    codex.scripts["master"] = [
        patch("README.md", "Mine."),
        shell("touch stray; cmux-team create-task --title Filed && cmux-team status"),
        "Filed.",
    ]
    project.start(master=True)
    assert "Trust" in project.attention("dialog")["reason"]
    assert "trust_level" not in config.read_text()
    press(project, "master", "Enter")
    project.agent("master", "idle")
    assert codex.turns == []
    project.tmux.submit(project.agent("master")["pane"], "File a task.")
    project.until(lambda: len(codex.turns) == 3)

    assert "never edits the checkout" in codex.turns[1].news
    assert '"exit_code":0' in codex.turns[2].news
    assert [task["title"] for task in project.json("tasks")] == ["Filed"]
    assert project.git("status", "--porcelain", "--", ":!.team") == ""


def test_claude_code_implements_and_codex_reviews(project, codex, claude, config):
    config.write_text(f'openai_base_url = "{codex.url}/v1"\ntui.animations = false\n{codex.trust}')
    config.with_name("auth.json").write_text('{"auth_mode": "apikey", "OPENAI_API_KEY": "dummy"}')
    claude.scripts["implementer"] = [
        messages_api.write("hello.txt", "hello\n"),
        report(),
        "Done.",
    ]
    codex.scripts["reviewer"] = [
        shell(r"printf '## Verdict\nApproved\n' > .team/output/reviewer.md"),
        "Done.",
    ]
    roles = {
        "reviewer": {"agent": "codex", "model": "gpt-6-sol"},
        "implementer": {"model": "claude-sonnet-4-5"},
    }
    task = project.start(review=True, roles=roles).task()

    assert "Approved" in project.wait(task)
    assert project.landed() == [task]
    assert "hello.txt" in codex.heard("reviewer")[0].text
    traced = {(each["role"], each["model"]) for each in project.json("trace") if each["cost_usd"]}
    assert traced >= {("implementer", "claude-sonnet-4-5"), ("reviewer", "gpt-6-sol")}
    costs = {each["role"]: each["cost_usd"] for each in project.json("cost", "--by", "role")}
    assert costs["implementer"] > 0
    assert costs["reviewer"] > 0


def test_a_loop_is_noticed_though_each_result_has_its_own_id_and_time(project, codex):
    codex.scripts["implementer"] = repeating(lambda: shell("ls missing"), TOLD, UNCHANGED)
    summary = project.start(max_attempts=1).wait(project.task())
    assert "got the same result from `ls missing`" in summary
