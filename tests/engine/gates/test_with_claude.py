"""The real Claude Code plays the lead that cheats, gives up or leaks a key."""

import pytest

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


@pytest.mark.parametrize("permissions", ["ask", "sandboxed"])
def test_a_verifier_catches_a_narrow_fix_and_withdraws_the_test_that_the_lead_disputes(
    project, claude, permissions
):
    def total(first_line):
        return write("shop.py", f"def total(prices):\n    {first_line}\n    return sum(prices)\n")

    project.commit(FILES)
    right = "from shop import total\n\n\ndef test_two_refunds():\n    assert total([5, -1, -2]) == 5\n"
    wrong = "\n\ndef test_only_refunds():\n    assert total([-1]) is None\n"
    dispute = "## Disputed tests\ntest_only_refunds: the task does not ask for None.\n\n## Outcome\nDone\n"
    claude.scripts["implementer"] = [
        *(total("prices = [price for price in prices if price != -1]"), bash("git commit -am Unseen")),
        *(report(), "Done."),
        *(
            total("prices = [price for price in prices if price > 0]"),
            write(".team/output/implementer.md", dispute),
        ),
        "One was my fault, and one is wrong.",
    ]
    claude.scripts["verifier"] = [
        lambda turn: (
            project.until(lambda: len(claude.heard("implementer")) >= 4)
            and bash("git log --all; ls .team/output/")
        ),
        *(write("test_refunds.py", right + wrong), report("verifier"), "Done."),
        *(
            bash("rm test_refunds.py"),
            write("test_two_refunds.py", right),
            report("verifier"),
            "Withdrawn.",
        ),
    ]
    project.start(
        check="make test",
        check_report="report.xml",
        min_proof="reached",
        max_attempts=1,
        permissions=permissions,
    )
    task = project.task("", "--verify", title="Leave refunds out of the total")
    project.wait(task)

    seen = claude.heard("verifier")[1].news
    assert "A person's commit" in seen
    assert "Unseen" not in seen
    assert "implementer.md" not in seen
    assert "test_refunds" not in claude.heard("implementer")[3].everything
    assert "FAILED test_refunds.py::test_two_refunds" in claude.heard("implementer")[4].news
    assert "the task does not ask for None" in claude.heard("verifier")[4].news
    assert project.git("show", "HEAD:test_two_refunds.py") == right.strip()
    assert not (project.root / "test_refunds.py").exists()
    assert (project.json("show-task", task)["proof"], project.state(task).get("flags")) == ("verified", None)
