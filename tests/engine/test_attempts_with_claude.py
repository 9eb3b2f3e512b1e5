"""Loops, a fresh lead and escalation, with the real Claude Code and a scripted model."""

from tests.support.messages_api import bash, write
from tests.support.protocol import TAKES_OVER, TOLD, repeating, report


def test_claude_code_is_told_of_its_loop_then_ended_and_a_fresh_lead_finishes(project, claude):
    finish = [write("work", "done\n"), report()]
    claude.scripts["implementer"] = repeating(lambda: bash("sh build.sh"), TAKES_OVER, finish)
    project.start(allow=["sh build.sh"])
    summary = project.wait(project.task(title="Build it"))

    turns = claude.heard("implementer")
    told = next(turn for turn in turns if TOLD in turn.text)
    assert "sh build.sh" in str(told.body["messages"][1:-1]), "it resumes its conversation"
    fresh = next(turn for turn in turns if TAKES_OVER in turn.text)
    assert (fresh.title, TOLD in fresh.text) == ("Build it", False)
    assert "its lead kept repeating `sh build.sh` with the same result" in fresh.text
    assert "cannot open build.sh" in fresh.text
    assert turns.index(told) >= 9
    assert turns.index(fresh) - turns.index(told) >= 9
    assert "Attempts: 2 of 3" in summary
    assert "times in a row, and was ended." in project.run("report", "--all").stdout
    assert "an agent was stopped in a loop" in project.run("status").stdout
    assert project.git("ls-files").split() == ["README.md", "work"]


def test_claude_code_may_poll_what_makes_progress(project, claude):
    project.commit({"poll.sh": "echo >> progress; wc -l progress"})
    claude.scripts["implementer"] = [*(bash("sh poll.sh") for _ in range(18)), report(), "Done."]
    project.start(allow=["sh poll.sh"]).wait(project.task())
    assert "looped" not in project.run("events").stdout


def test_a_task_escalates_from_one_model_of_claude_code_to_another(project, claude):
    claude.scripts["implementer"] = [
        *(write("bad", ""), report(), "Done.", "It is fine as it is."),
        *(bash("git rm -q bad"), write("work", "done\n"), "Mended."),
    ]
    agents = {
        "cheap": {"kind": "claude", "model": "claude-haiku-4-5", "escalate": "strong"},
        "strong": {"kind": "claude", "model": "claude-opus-4-5"},
    }
    project.start(agents=agents, agent="cheap", max_attempts=2, check="! ls bad")
    summary = project.wait(project.task())

    turns = claude.heard("implementer")
    assert [turn.body["model"] for turn in turns] == ["claude-haiku-4-5"] * 4 + ["claude-opus-4-5"] * 3
    assert [len(turn.body["messages"]) <= 2 for turn in turns[3:5]] == [True, True], "each begins afresh"
    for words in ("`cheap`, which used up its attempts", "The implementer's report", "Nothing has changed"):
        assert words in turns[4].text
    assert "As implementer, `strong` took over from `cheap`, which used up its attempts." in summary
    assert "- Attempts 1 to 2, by `cheap` (claude-haiku-4-5): $0.0042, 4040 tokens." in summary
    assert "- Attempt 3, by `strong` (claude-opus-4-5): $0.02, 3030 tokens." in summary
    assert project.git("ls-files").split() == ["README.md", "work"]
