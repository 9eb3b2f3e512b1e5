"""A night's work is dealt with by keys alone, on a small and on a large screen."""

import time

import pytest

from cmux_team.lifecycle import start_stop
from cmux_team.model.permissions import PERSON
from cmux_team.ui.dashboard.patch import patch_lines
from cmux_team.views.diff import Change

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_work_is_commented_on_sent_back_approved_followed_up_and_reverted(project, dashboard, size):
    project.commit({"a.txt": "one\ntwo\nthree\n"})
    project.start(approve=True)
    task = project.task('printf "one\\ntry $LAUNCH\\nthree\\n" > a.txt')
    async with dashboard(size) as person:
        await person.select("approval")
        await person.press("v")
        await person.reads("+try 1")
        await person.press("enter")
        await person.sees("A rejection needs a reason")
        await person.press("escape", "c")
        await person.reads("+try 1")
        await person.comment("Keep it", "j")
        await person.comment("Not this", "j")
        await person.press("escape", "q")  # neither loses the comments
        await person.sees("have not been sent")
        await person.press("escape", "a")
        await person.reads("» Not this")
        await person.press("v")
        await person.reads("» a.txt:2 (removed) Keep it")
        await person.press("enter")
        await person.is_back_home()
        await person.until(lambda: (run := person.home.selection.run).revision > 1 and run.waiting)
        await person.press("a")
        await person.reads("+try 2")
        assert "»" not in person.app.screen.page.text
        await person.press("y")
        await person.sees("1 landed", "▌✓ 001")

        await person.press("c")
        await person.reads("+try 2")
        await person.comment("And this", "G")
        await person.press("f")
        await person.reads("» a.txt:3 And this")
        await person.press("enter")
        await person.sees("▌◇ 002")
        await person.select("task 001")
        await person.press("u")
        await person.reads("undoes it")
        await person.press("y")
        await person.sees("Task 003 reverts task 001", "Needs you: approval")
        await person.press("a")
        await person.reads("+two")
        await person.press("y")
        await person.sees("1 landed, 1 reverted")
    rejection = project.prompts(f"{task}-implementer")[1]
    assert "> 2 | two\n  3 | three\n```\n\nKeep it" in rejection
    assert "> 2 | try 1\n  3 | three\n```\n\nNot this" in rejection
    assert "> 3 | three\n```\n\nAnd this" in next(project.team.tasks.glob("002-*")).read_text()
    assert (project.root / "a.txt").read_text() == "one\ntwo\nthree\n"


@pytest.mark.slow
async def test_failures_get_advice_a_check_is_watched_and_a_stopped_team_stands_still(
    project, dashboard, size, monkeypatch
):
    passed = project.scratch / "pass"
    check = (
        f"test ! -e slow || until [ -e {passed} ]; do [ $said ] || echo test_loop; said=1; sleep 0.1; done"
    )
    project.start(check=check)
    advised = project.task("heard 'Look again' || exit 1\ngate listen\ntouch slow", title="Advised")
    taken = project.task("exit 1", title="Taken")
    async with dashboard(size) as person:
        await person.sees("2 failed")
        await person.select(f"aborted {advised}")
        await person.press("R")
        await person.reads("new lead")
        await person.paste("Look again")
        await person.press("enter")
        await person.sees("▌▲ 002 Taken")
        await person.press("T")
        await person.reads("worktree")
        await person.press("y")
        await person.sees("Task 002 is yours", "002:  U submit")
        (project.root / project.running(taken)["worktree"] / "mine.txt").write_text("by hand")
        await person.press("U")
        await person.reads("gates")
        await person.press("y")
        await person.sees("1 landed")

        project.reached("listen")
        await person.select(f"task {advised}")
        await person.press("m", "H", "i", "enter")
        await person.sees("1 message queued: Hi")
        project.script("implementer", "")
        project.open_gate("listen")
        assert "queued: Hi" not in await person.sees(": test_loop", "silent for")
        await person.press("2")
        await person.until(lambda: "test_loop" in person.home.detail.page.text)

        start_stop.stop(project.team, PERSON)
        await person.press("1")
        stopped = await person.sees("1 stopped", "▌‖ 001 Advised", "‖ stopped")
        assert not any(word in stopped.lower() for word in ("running", "working", "checking", "silent"))
        assert not any(row.since for row in person.home.tasks.rows)
        await person.press("8")
        await person.sees("◆ land")
        timeline = person.home.detail.page.text
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time: now() + 60)
            await person.press("8")
            await person.until(lambda: person.home.detail.page.lines)
            assert person.home.detail.page.text == timeline

        passed.touch()
        await person.press("S")
        await person.reads("go on")
        await person.press("y")
        await person.sees("Manager running", "▌✓ 001")
    assert project.landed() == [taken, advised]


def test_each_line_of_a_diff_knows_its_file_and_number(project):
    project.commit({"a b/é.txt": "-- one\ntwo\n", "link": "text\n", "z": "last"})
    project.write({"a b/é.txt": "++ one\ntwo\ndiff --git x\n", "z": "end"})
    (project.root / "link").unlink()
    (project.root / "link").symlink_to("z")
    change = Change(project.git("diff"), ["a b/é.txt", "link", "z"])
    assert [str(line.place) for line in patch_lines(change, "001") if line.place] == [
        *("a b/é.txt:1 (removed)", "a b/é.txt:1", "a b/é.txt:2", "a b/é.txt:3"),
        *("link:1 (removed)", "link:1", "z:1 (removed)", "z:1"),
    ]
