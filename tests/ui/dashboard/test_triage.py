"""Sorting a backlog by keys, on a small and on a large screen. No team runs."""

import time
from datetime import datetime

import pytest

from cmux_team.actions import control
from cmux_team.actions.tasks import update_tasks
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import NOTHING, Deliverable, Status
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.views import period

pytestmark = pytest.mark.anyio


def statuses(project):
    return [entry["status"] for entry in project.states().values()]


async def test_a_key_acts_on_the_task_that_the_screen_names(project, dashboard, draft, size):
    first, second, third = draft("First"), draft("Second"), draft("Third")
    async with dashboard(size) as person:
        await person.press("/", "F", "enter", "n", "N", "enter")
        await person.sees("Task 004 is a draft. Start it with r.")
        await person.press("r")
        await person.sees("▌○ 004 N")
        assert statuses(project) == ["draft", "draft", "draft", "ready"]

        await person.select(f"task {second}")
        assert "ready." not in await person.sees("002:  r ready")  # the message about 004 has gone
        update_tasks(project.team, PERSON, [third], status=Status.READY)  # the rows above it change
        await person.sees("○ 003 Third", "▌◇ 002 Second")
        control.delete_tasks(project.team, PERSON, [second])
        assert "▌◇" not in await person.sees("No row is selected")
        await person.press("r")
        assert project.state(first)["status"] == "draft"
        await person.press("k")
        await person.sees("▌◇ 001 First")


async def test_marked_tasks_get_a_priority_and_start_together(project, dashboard, draft, size):
    for title in ("One", "Two", "Three"):
        draft(title)
    draft("Four", accept="./[b]prove")
    async with dashboard(size) as person:
        await person.press("space", "j", "space", "+")
        await person.sees("■ 001 One", "■ 003 Three", "2 marked:", "Priority of tasks 001, 003: high")
        await person.press("r")
        await person.sees("QUEUED  2", "▌◇ 004")
        await person.press("-")
        await person.sees("Priority of task 004: low")
        await person.press("*", "x")
        await person.sees("does not apply to task 002")
        await person.press("r")
        await person.reads("Task 004 will run: ./[b]prove")
        assert statuses(project) == ["ready", "draft", "ready", "draft"]
        await person.press("y")
        await person.sees("QUEUED  4")
    priorities = [entry.task.priority for entry in read_tasks(project.team).listed()]
    assert priorities == ["high", "medium", "high", "low"]


@pytest.mark.slow(forked=True)
async def test_after_a_question_or_a_finding_the_cursor_goes_to_the_next(project, dashboard, draft, size):
    draft("Which?", type="blocker", body="Choose one:\na) red\nb) blue")
    draft("When?", type="blocker")
    draft("Slow", type="finding"), draft("Idea"), draft("Used SQLite", type="decision")
    async with dashboard(size) as person:
        await person.until(lambda: "Choose one:\na) red\nb) blue" in person.home.detail.page.text)
        await person.press("b")
        await person.reads("Choose one:\na) red\nb) blue")
        await person.press("a", "enter")
        await person.sees("Blocker 001 is answered", "▌▲ 002 When?")
        await person.select("task 003")
        await person.press("A")
        await person.sees("▌◇ 005 Used SQLite")
        await person.press("A")
        await person.sees("Task 005 is acknowledged")
    assert statuses(project) == ["closed", "draft", "closed", "draft", "closed"]


@pytest.mark.slow(forked=True)
async def test_escape_keeps_what_was_typed(project, dashboard, draft, size):
    draft("Which?", type="blocker")
    async with dashboard(size) as person:
        await person.press("n", "T", "tab", "B", "escape", "b", "r", "e", "escape")
        await person.sees("What you typed is kept")
        await person.press("b")
        await person.reads("Which?")
        await person.press("d", "enter")
        await person.is_back_home()
        await person.press("n", "i", "enter")
        await person.is_back_home()
        await person.press("n", "enter")  # a form that was sent is empty again
        await person.sees("A task needs a title")
    assert project.state("001")["journal"] == "red"
    assert (project.team.tasks / "002-ti.md").read_text().endswith("\nB")


async def test_the_filter_keeps_the_layout_and_selects_the_first_match(dashboard, draft, size):
    for title in ("Docs", "Fix x", "Tests", "Fix y", "Build", "Fix z"):
        draft(title)
    async with dashboard(size) as person:
        await person.press("G")
        await person.sees("▌◇ 006")
        before = person.home.detail.region
        await person.press("/", "f", "i")
        assert "Docs" not in await person.sees("DRAFTS  3", "▌◇ 002 Fix x")
        assert person.home.detail.region == before
        await person.press("down", "enter")
        await person.sees("/fi  004:")
        assert person.home.detail.region == before
        await person.press("escape")
        await person.sees("DRAFTS  6", "▌◇ 004 Fix y")


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


async def test_the_morning_shows_the_night_and_what_deserves_a_second_look(
    project, dashboard, draft, size, in_tokyo, monkeypatch
):
    evening = datetime.fromisoformat("2020-01-01T13:00Z").timestamp()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: evening)
        period.record_look(project.team, PERSON)
    landed = Deliverable("merged", "main", project.git("rev-parse", "HEAD"))
    endings = {
        draft("Seen"): ("2020-01-01T12:00Z", landed, "", ()),
        draft("Before midnight"): ("2020-01-01T14:00Z", landed, "", ("it made tests weaker",)),
        draft("After midnight"): ("2020-01-01T16:00Z", landed, "", ()),
        draft("Was fine"): ("2020-01-01T17:00Z", NOTHING, "No change needed, so nothing landed.", ()),
    }
    with edit_tasks(project.team) as store:
        for task_id, (moment, work, journal, flags) in endings.items():
            entry = store[task_id]
            store.move(entry, Status.CLOSED, journal)
            entry.closed_at, entry.deliverable, entry.flags = moment, work, flags
            entry.needed_no_change = work is NOTHING
    visit = project.team.run / "visit.json"
    before = visit.read_text()
    async with dashboard(size) as person:
        seen = await person.sees("Since 2020-01-01 22:00: 2 landed", "⚑ landed")
        order = [
            "TO READ",
            "⚑ 002",
            "look: it made tests weaker",
            "✓ 003",
            "= 004",
            "FINISHED EARLIER",
            "✓ 001",
        ]
        assert sorted(order, key=seen.index) == order
        assert visit.read_text() == before  # nobody may be there
        await person.press("j", "j")
        await person.until(lambda: visit.read_text() != before)
        await person.sees("Since 2020-01-01 22:00: 2 landed", "= no change needed · 2020-01-02 02:00")
        await person.press("g")
        await person.sees("⚑ Worth a second look", "M mark read")
        await person.press("M")
        assert "TO READ" not in await person.sees("Task 002 is marked as read.", "✓ 002")


async def test_a_finished_task_opens_on_its_result(project, dashboard):
    project.start()
    project.wait(project.task("touch work; printf 'I made the file.' > $OUTPUT"))
    async with dashboard((120, 60)) as person:
        order = ["+0 -0 in 1 file", "I made the file.", "Landed on main", "$ touch work"]
        seen = await person.sees(*order)
        assert sorted(order, key=seen.index) == order


async def test_a_narrow_screen_keeps_every_tab_and_gives_titles_the_room(project, dashboard, draft):
    title = "Retry the uploads that time out at night"
    draft(title, priority="high")
    async with dashboard((59, 35)) as person:
        await person.sees(f"◇ 001 {title}", "1 Tas", "8 Tim")
