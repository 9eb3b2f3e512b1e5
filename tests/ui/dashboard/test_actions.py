"""Each key, against a real team."""

import pytest

from cmux_team.actions import review
from cmux_team.model.permissions import PERSON
from cmux_team.store.runs import AgentFiles, read_run
from tests.support.project import ACP_PROFILE

pytestmark = pytest.mark.anyio


@pytest.mark.slow(forked=True)
async def test_a_task_is_written_made_ready_and_seen_to_land(project, dashboard):
    project.script("implementer", "echo hello > hello.txt; echo 'I **greeted** them' > $OUTPUT")
    project.start()
    async with dashboard() as person:
        await person.sees("No tasks yet", "cmux-team create-task")
        await person.press("n", *"Greet", "tab", *"Hi", "tab", "9", "tab", *"impl", "enter")
        await person.sees("There is no task 009", "Greet", "Hi")  # nothing typed is lost
        await person.press("shift+tab", "backspace", "enter")
        await person.sees("DRAFTS", "001 Greet")
        await person.is_back_home()
        await person.press("r")
        await person.sees("FINISHED", "1 landed")
        await person.until(lambda: "I **greeted** them" in person.home.detail.page.text)
        await person.sees("landed " + project.git("rev-parse", "--short=7", "HEAD"))
        await person.press("3")
        await person.sees("1 +hello")
        await person.press("5")
        await person.sees("landed Landed on main")
        await person.press("8")
        await person.sees("▆", "◆ land")
    assert project.landed() == ["001"]


@pytest.mark.slow(forked=True)
async def test_an_approval_is_refused_if_the_work_changed_after_it_was_shown(project, dashboard):
    project.start(approve=True)
    task = project.task("echo try $LAUNCH > work.txt")
    async with dashboard() as person:
        await person.select("approval")
        await person.press("a")
        await person.reads("+try 1")
        review.reject(project.team, PERSON, [task], reason="From elsewhere")
        await person.until(
            lambda: (run := read_run(project.team, task)).rework_count and run.phase == "approving"
        )
        await person.press("y")
        await person.sees("has changed since")
    assert project.landed() == []


async def test_a_diff_that_an_open_dashboard_draws_does_not_count_as_seen(project, dashboard):
    task = project.start(approve=True).task("echo seen > work.txt")
    project.attention("approval")
    project.run("diff", task)
    async with dashboard() as person:
        await person.select("approval")
        project.write({f"{project.running(task)['worktree']}/work.txt": "never seen\n"})
        project.run("approve-task", task)
        await person.until(lambda: (run := read_run(project.team, task)).revision == 2 and run.waiting)
        await person.select("approval")
        await person.sees("+never seen")
        assert "changed since" in project.run("approve-task", task, code=1).stderr
    assert project.landed() == []


async def test_a_pasted_answer_to_a_blocker_reaches_the_lead_whole(project, dashboard):
    project.start()
    task = project.task(
        "first && cmux-team create-task --type blocker --title 'Which one?' --body Choose || :"
    )
    async with dashboard() as person:
        await person.select("blocker")
        await person.press("b")
        await person.reads("Which one?\n\nChoose")
        await person.paste("青い方\nand quickly")
        await person.press("enter")
        await person.until(lambda: project.state(task)["status"] == "closed")
    assert "青い方\nand quickly" in project.prompts(f"{task}-implementer")[1]


@pytest.mark.slow(forked=True)
async def test_an_agent_is_watched_and_messaged(project, dashboard):
    project.start()
    task = project.task("printf '\\033[31m[/b] red\\033]0;title\\007\\n'\ngate look\necho later\ngate end")
    async with dashboard() as person:
        await person.select("agent 001-implementer")
        await person.press("2")
        await person.sees("001-implementer · working", "[/b] red")
        project.open_gate("look")
        assert "\x1b" not in await person.sees("later")
        await person.press("m", *"Hurry", "enter")
        await person.is_back_home()
        project.open_gate("end")
        await person.until(lambda: project.state(task)["status"] == "closed")
    assert "Hurry" in project.prompts(f"{task}-implementer")[1]


@pytest.mark.slow(forked=True)
async def test_abort_restart_and_delete_ask_first(project, dashboard):
    project.start()
    task = project.task("gate never")

    async def confirm(person, key, question, status):
        await person.press(key)
        await person.sees(question)
        await person.reads("It")
        await person.press("enter" if key == "R" else "y")
        await person.is_back_home()
        await person.until(lambda: person.home.state.overview.store[task].status == status)

    async with dashboard() as person:
        await person.sees("implementer")
        await person.press("x", "enter", "escape")
        assert "order" not in project.state(task)
        assert project.state(task)["status"] == "assigned"
        await confirm(person, "x", "Abort 001", "aborted")
        await confirm(person, "R", "Restart 001", "assigned")
        await confirm(person, "x", "Abort 001", "aborted")
        await confirm(person, "D", "Delete 001", "deleted")
        await person.sees("No tasks yet")


@pytest.mark.slow(forked=True)
async def test_a_pause_holds_a_new_task_until_the_palette_resumes(project, dashboard):
    project.start()
    async with dashboard() as person:
        await person.press("p")
        await person.sees("Manager paused", "p resume")
        await person.press("n", *"Go", "ctrl+s")
        await person.sees("QUEUED", "waits for the pause to end")
        await person.press("ctrl+p", *"pause")
        await person.sees("Key: p")
        await person.press("enter")
        await person.sees("Manager running", "TO READ", "nothing was changed")
        await person.press("q")
    assert project.status()["manager"]["running"]


@pytest.mark.slow(forked=True)
async def test_a_permission_request_is_allowed_and_the_next_declined(project, dashboard, size):
    project.start(agents={"acp": ACP_PROFILE}, agent="acp").task("run touch first\nrun touch second\nhang")
    async with dashboard(size) as person:
        for name, key in (("first", "y"), ("second", "d")):
            await person.until(lambda name=name: name in str(person.home.state.overview.attention))
            await person.press("g", "P")
            await person.reads(f"touch {name}")
            await person.press(key)
            await person.is_back_home()
    files = AgentFiles(project.team, "001-implementer")
    assert project.until(lambda: files.declined.exists() and files.declined.read_text()) == "touch second\n"
    assert "first" in project.run("diff", "1").stdout
