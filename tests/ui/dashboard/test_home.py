"""What the screen shows, and how one moves about it."""

import threading
import time

import pytest
from rich.cells import cell_len

from cmux_team.actions import control
from cmux_team.model.permissions import PERSON
from cmux_team.model.profiles import Profile
from cmux_team.model.spend import Spend, UsageSnapshot, UsageWindow, account_key, local_day
from cmux_team.store.artifacts import Artifact, add_artifact
from cmux_team.store.history import transaction
from cmux_team.store.routes import Route
from cmux_team.store.usage import write_usage
from cmux_team.system import process
from cmux_team.system.tmux import Tmux
from cmux_team.trace import lookup
from cmux_team.trace.database import connect, database_file
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.recording import record
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, all_keys
from cmux_team.ui.dashboard.tabs.content import TABS
from tests.support.tracing import conversation

pytestmark = pytest.mark.anyio


async def test_sections_come_in_order_and_the_header_tells_spend_and_limits(project, dashboard, draft):
    control.close_tasks(project.team, PERSON, [draft("Old")])
    draft("Idea")
    draft("Next", ready=True)
    draft("Which?", type="blocker")
    project.configure(budget={"day_usd": 5}, trace={}, check="test -e README.md")
    usage = UsageSnapshot(local_day(), Spend(1.25, 10, 1), limited_until=time.time() + 600)
    usage.windows = {account_key(Profile("codex")): [UsageWindow("weekly", 42, time.time() + 600)]}
    write_usage(project.team, usage)
    async with dashboard() as person:
        seen = await person.sees("$1.25 of $5.00", "the usage limit", "Manager stopped", "codex weekly 42%")
    order = ["NEEDS YOU", "Which?", "QUEUED", "003 Next", "DRAFTS", "002 Idea", "FINISHED", "001 Old"]
    assert sorted(order, key=seen.index) == order


async def test_the_selection_stays_on_its_task_as_rows_come_and_move(project, dashboard, draft):
    first, second = draft("First"), draft("Second")
    async with dashboard() as person:
        await person.press("down")
        draft("Urgent", ready=True)
        control.close_tasks(project.team, PERSON, [second])
        await person.sees("003 Urgent", "▌✓ 002 Second")
        await person.press("k")
        assert person.home.selection.entry.id == first


async def test_the_filter_and_the_mouse_choose_rows_and_tabs(dashboard, draft):
    draft("Mend the Login")
    draft("Write docs")
    async with dashboard() as person:
        await person.press("/", *"LOGIN", "enter")
        assert "Write docs" not in await person.sees("DRAFTS  1")
        await person.press("/", "q")
        await person.sees("No row matches")
        await person.press("escape")
        await person.sees("DRAFTS  2")
        await person.pilot.click("#tasks", offset=(10, 2))
        await person.sees("▌◇ 002")
        await person.pilot.click("#artifacts")
        await person.sees("no artifacts yet")
        await person.pilot.click("#footer", offset=(8, 0))
        await person.sees("QUEUED")


@pytest.mark.parametrize(("size", "theme_keys"), [((80, 24), ""), ((200, 50), "t")])
async def test_anyones_text_stays_text_and_japanese_lines_up(dashboard, draft, size, theme_keys):
    draft("[/b] \x1b[2J [@click=quit]x", body="Use Vec<String> \x1b]0;owned\x07 &#27; [/i]")
    draft("認証の画面を直す" * 20)
    async with dashboard(size) as person:
        await person.press(*theme_keys)
        seen = await person.sees("[/b] [@click=quit]x", r"Vec<String> \x1b]0;owned\x07", "[/i]")
        assert person.app.current_theme.dark != bool(theme_keys)
        await person.press("D")
        assert "\x1b" not in seen + await person.sees("Delete 001 [/b] [@click")
    rows = [line for line in seen.splitlines() if "◇ 00" in line]
    assert len(rows) == 2
    assert len({cell_len(row.partition(" draft")[0]) for row in rows}) == 1


async def test_damage_is_named_and_outlived(project, dashboard, draft):
    draft("Still here")
    history = project.team.history_file.read_bytes()
    async with dashboard() as person:
        project.team.history_file.write_text("no database" * 100)
        await person.sees("damaged", "001 Still here")
        await person.press("r")
        await person.until(lambda: "damaged" in person.home.message.text)
        project.team.history_file.write_bytes(history)
        project.team.settings_file.write_text("{")
        await person.sees("NEEDS YOU", "settings")
        assert not person.home.state.problem
        project.team.traces.mkdir(exist_ok=True)
        database_file(project.team).write_text("no database" * 100)
        await person.press("4")
        await person.until(lambda: "damaged" in person.home.detail.page.text)


async def test_a_team_that_is_damaged_from_the_start_says_so(project, dashboard):
    project.team.run.mkdir(parents=True, exist_ok=True)
    project.team.history_file.write_text("no database" * 100)
    async with dashboard() as person:
        await person.press("j", "a", "enter", "3")
        assert "No tasks yet" not in await person.sees("damaged")


async def test_traces_are_searched_and_artifacts_read(project, dashboard, draft):
    task = draft("Traced")
    db = connect(project.team)
    for text in ("find the 認証 needle", "only hay"):
        route = Route(f"{task}-tester", task, "tester", "http://127.0.0.1:1")
        with transaction(db):
            record(db, Exchange(route, time.time(), conversation(text), model="a-model"))
    db.close()
    for title in ("Older", "Newer"):
        add_artifact(project.team, Artifact("", "", "research", title, author="me", body=f"{title} words"))
    async with dashboard() as person:
        await person.press("4")
        await person.sees("tester: a-model", "only hay")
        await person.press("s", *"NEEDLE")
        assert "only hay" not in await person.sees("Request 1 ", "tester: find the 認証 needle")
        await person.press("escape", "6")
        await person.sees("A001 Older", "Newer words")
        await person.press("]")
        await person.sees("Older words")


async def test_dependencies_are_a_graph_even_with_a_cycle(project, dashboard, draft):
    root = draft("Root")
    draft("Join", depends_on=(draft("Left", depends_on=(root,)), draft("Right", depends_on=(root,))))
    project.write(
        {f".team/tasks/{a}-loop.md": f"---\ndepends_on: [{b}]\n---\n# Loop" for a, b in ("89", "98")}
    )
    async with dashboard() as person:
        await person.press("z", "left", "h")
        await person.sees("▌○ 001 Root", "├─● 00", "● 004 Join", "after 002, 003", "↻ 009 Loop")


async def test_the_help_lists_every_key_on_a_small_screen(dashboard):
    async with dashboard((80, 24)) as person:
        await person.press("?")
        await person.sees(*(key.about for key in (*all_keys(), *ALWAYS_SHOWN)))


async def test_git_tmux_and_sqlite_are_never_called_on_the_ui_thread(project, dashboard, monkeypatch):
    project.start()
    project.task("echo work > work.txt\necho at work\ngate never")
    project.reached("never")
    threads = {}

    def spy(owner, name):
        real = getattr(owner, name)

        def call(*args, **options):
            threads.setdefault(name, set()).add(threading.current_thread())
            return real(*args, **options)

        monkeypatch.setattr(owner, name, call)

    for target in ((process, "run"), (Tmux, "__call__"), (lookup, "opened")):
        spy(*target)
    async with dashboard() as person:
        for number in range(1, len(TABS) + 1):
            await person.press(str(number))
            await person.until(lambda: person.home.detail.page.lines)
            assert "✗" not in person.home.detail.page.text
        await person.press("enter")
        await person.sees("cannot take over")
    assert len(threads) == 3
    assert threading.current_thread() not in set().union(*threads.values())
