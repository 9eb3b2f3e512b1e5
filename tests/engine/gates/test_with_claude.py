"""The real Claude Code plays the lead that cheats, gives up or leaks a key."""

from tests.engine.gates.shop import BROKEN, FILES, KEY, held
from tests.support.messages_api import bash, write
from tests.support.protocol import report


def test_a_deleted_test_waits_for_a_person(project, claude):
    project.commit(FILES)
    reason = "## Test changes\nIt was in the way.\n\n## Outcome\nDone\n"
    claude.scripts["implementer"] = [
        *(write("shop.py", BROKEN), bash("git rm test_total.py"), report(), "All tests pass."),
        *(write(".team/output/implementer.md", reason), "I keep it."),
    ]
    project.start(check="make test", guard_tests=True)
    waiting = held(project, project.task())

    assert "The test `test_total` was removed.\nIts lead's reason: It was in the way." in waiting
    assert "The test `test_total` was removed." in claude.heard("implementer")[4].news
    assert project.landed() == []


def test_a_turn_that_ends_with_a_question_lands_nothing_and_the_person_sees_it(project, claude):
    claude.scripts["implementer"] = [
        *(write("half.py", "pass\n"), "Postgres or SQLite?", f"Again: Postgres or SQLite? I have {KEY}"),
        *(report(outcome="Blocked: which database?"), "I have asked."),
        *(write("bad", ""), report(), "Done."),
        *(bash("git rm -f bad"), "I left that part out. Is that fine?", "Is it fine without that part?"),
    ]
    project.start(guard_secrets=True, check="test ! -e bad")
    task = project.task()
    dependant = project.task("", "--depends-on", task)

    assert "Postgres or SQLite? I have [redacted]" in held(project, task, "no_output")
    assert "without stating your outcome" in claude.heard("implementer")[2].news
    project.run("send-agent", "001-implementer", "Say how it ended.")
    assert "which database?" in held(project, task, "blocker")
    project.run("answer", task, "SQLite")
    assert "Its words: Is it fine without that part?" in held(project, task)  # its `Done` is from before
    assert (project.landed(), project.state(dependant)["status"]) == ([], "ready")


def test_a_key_that_was_committed_and_removed_stays_out_of_the_history(project, claude):
    claude.scripts["implementer"] = [
        *(write("config.py", f"KEY = '{KEY}'\n"), bash("git add -A && git commit -m Configure")),
        *(write("config.py", "KEY = None\n"), bash("git push origin main"), report(), "Done.", "It is out."),
    ]
    project.start(guard_secrets=True, prompt_timeout=1)
    summary = project.wait(project.task())

    assert "config.py:1: Anthropic key" in claude.heard("implementer")[-1].news
    assert KEY not in claude.heard("implementer")[-1].news + summary + project.git("log", "--patch", "-m")
    assert "- Sent back for: secret (1)" in summary
    assert "- Commands declined: `git push origin main`" in summary
    assert "Worth a second look: commands were declined." in summary
    assert "at list prices" in summary
