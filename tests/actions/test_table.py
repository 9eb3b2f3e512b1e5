"""One entry in the table of actions is all that each front end needs."""

import json
import re
from contextlib import chdir
from html import unescape

import pytest

from cmux_team.actions import control, rpc, table
from cmux_team.actions.table import Done, Offer, Target
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON, Permission
from cmux_team.model.task import Status
from cmux_team.remedies import COMMANDS, Remedy
from cmux_team.ui.cli.main import MODULES
from cmux_team.ui.dashboard.keys import all_keys, describe_error
from cmux_team.ui.mcp.server import make_server
from cmux_team.ui.web import actions as forms
from cmux_team.ui.web import pages, rendering
from cmux_team.views.team import agent_caller
from tests.support.fakes import FakeExecutor
from tests.ui.dashboard.conftest import dashboard  # noqa: F401 - a fixture


@pytest.fixture
def pinned(project):
    """Adds an action, and gives the calls that it gets."""
    calls = []
    offer = Offer(
        "Pin",
        "Pin a draft",
        Target.TASKS,
        when=lambda subject: subject.status is Status.DRAFT,
        key="i",
        asks={"why": "Why it is pinned"},
    )

    @table.action("pin", Permission.MANAGE_TASKS, offer, is_tool=True)
    def pin(team: object, caller: object, task_ids: list[str], why: str) -> Done:
        calls.append((caller.name, task_ids, why))
        return Done(f"Task {task_ids[0]} is pinned.")

    project.task(ready=False)
    yield calls
    del table.ACTIONS["pin"]


def visit(project, **values):
    return rendering.Visit(project.team, PERSON, "/", values, is_read_only=False)


def fields_of(page, form_id):
    """What a browser would send for the form, with its boxes left as they are."""
    form = page.partition(f'<form id="{form_id}"')[2].partition("</form>")[0]
    assert form, page
    action = re.search(r'action="/do/(\w+)"', form)[1]
    return {"action": action, **dict(re.findall(r'<input [^>]*name="([^"]+)" value="([^"]*)"', form))}


def send(project, page, form_id, **typed):
    return forms.carry_out(visit(project, **fields_of(page, form_id), **typed)).message


def test_a_new_action_has_a_command(project, pinned):
    assert project.arrange("pin", "1", "--why", "Soon") == "Task 001 is pinned.\n"
    assert pinned == [("person", ["001"], "Soon")]
    assert "Pin a draft" in project.arrange("--help")


@pytest.mark.anyio
@pytest.mark.slow(forked=True)
async def test_a_new_action_has_a_key(pinned, dashboard):  # noqa: F811
    async with dashboard((160, 36)) as person:
        await person.sees("i pin")
        await person.press("i", *"Soon", "enter")
        await person.sees("Task 001 is pinned.")
    assert pinned == [("person", ["001"], "Soon")]


def test_a_new_action_has_a_button_only_where_it_applies(project, pinned):
    page = pages.task(visit(project, task="1"))
    assert 'name="why"' in page
    assert send(project, page, "pin-001", why="Soon") == "Task 001 is pinned."
    assert pinned == [("person", ["001"], "Soon")]
    assert "/do/pin" not in pages.task(visit(project, task=project.task()))


@pytest.mark.anyio
async def test_a_new_action_is_a_tool_if_its_entry_says_so(project, pinned):
    with chdir(project.root):
        result = await make_server().call_tool("pin", {"ids": [1], "why": "Soon"})
    assert json.loads(result.content[0].text)["message"] == "Task 001 is pinned."
    assert pinned == [("person", ["001"], "Soon")]


def test_a_new_action_is_called_from_the_sandbox_as_the_agent_that_the_manager_names(
    project, pinned, monkeypatch
):
    def call_as(agent_id):
        agent = agent_caller(project.team, agent_id)
        serve = lambda team, *_: rpc.serve(team, agent, next(project.scratch.glob("*.call")))  # noqa: E731
        monkeypatch.setattr(rpc, "publish_event", serve)
        claimed = PERSON._replace(rpc_dir=str(project.scratch))
        return table.ACTIONS["pin"].run(project.team, claimed, ["1"], why="Soon")

    assert call_as("master") == Done("Task 001 is pinned.")
    with pytest.raises(TeamError, match="As a sub-agent you may not"):
        call_as("009-tester")
    assert pinned == [("master", ["001"], "Soon")]


def test_each_named_command_exists_and_no_key_has_two_uses():
    assert {command.split()[0] for command in COMMANDS.values()} <= set(MODULES)
    assert set(COMMANDS) <= set(table.all_actions())
    keys = [key.key for key in all_keys() if key.key]
    assert len(keys) == len(set(keys))


def test_a_refusal_names_a_command_a_key_or_a_button(project):
    project.task()
    with pytest.raises(TeamError) as refusal:
        control.submit_task(project.team, PERSON, "001")
    assert refusal.value.remedies == (Remedy("Take it first,", "take", "001"),)
    assert str(refusal.value).endswith("Take it first, with `cmux-team take-task 001`.")
    assert describe_error(refusal.value).endswith("Take it first, with T on 001.")
    assert rendering.describe_error(refusal.value).endswith("Take it first, with the Take button of 001.")


def test_the_page_gives_a_wait_its_remedy_as_a_button_and_json_as_a_command(project):
    draft = project.task(ready=False)
    project.task("", "--depends-on", draft)
    [item] = project.status()["attention"]
    assert item["reason"].endswith("Start it with `cmux-team update-task 001 --ready`.")
    page = pages.needs_you(visit(project))
    assert "cmux-team " not in page
    assert send(project, page, "ready-001-for-002").endswith("Start it with the Start button.")
    assert project.state(draft)["status"] == "ready"


def test_an_edit_to_a_running_task_gets_a_button_and_not_a_command(sim):
    sim.world.work_seconds = 60
    task = sim.task({"a": "good"})
    sim.run(5)
    path = sim.team.tasks / sim.entry(task).file
    path.write_text(path.read_text() + "In red, please.\n")
    [item] = sim.overview().attention
    assert "cmux-team " not in item.facts
    assert [(remedy.action, remedy.target) for remedy in item.remedies] == [("restart", task)]


def test_an_error_that_a_task_waits_on_keeps_its_remedy(sim, monkeypatch):
    remedy = Remedy("Start it", "ready", "007")

    async def refuse(executor, job):
        raise TeamError("Task 007 is a draft.", remedy)

    monkeypatch.setattr(FakeExecutor, "run", refuse)
    sim.task({"a": "good"})
    sim.run_until(lambda: sim.overview().attention)
    [item] = sim.overview().attention
    assert ("cmux-team " in item.facts, item.remedies) == (False, (remedy,))


def test_the_page_makes_several_drafts_ready_with_the_commands_that_it_showed(project):
    project.task(ready=False), project.task("", "--accept", "make one", ready=False)
    project.task("", "--type", "finding", ready=False)
    page = pages.tasks(visit(project))
    assert "Task 002 will run: make one" in unescape(page)
    project.arrange("update-task", "2", "--accept", "make two")
    with pytest.raises(TeamError, match="Task 002 has changed"):
        send(project, page, "ready-many")
    send(project, pages.tasks(visit(project)), "ready-many")
    assert [each["status"] for each in project.states().values()] == ["ready", "ready", "draft"]


def test_the_page_dismisses_a_question_and_takes_and_submits_a_task(project):
    question, task = project.task("", "--type", "blocker", ready=False), project.task()
    assert (
        send(project, pages.needs_you(visit(project)), f"dismiss-{question}") == "Blocker 001 is dismissed."
    )
    assert project.state(question)["status"] == "deleted"

    project.arrange("abort-task", task)
    assert "Task 002 is yours, in " in send(project, pages.task(visit(project, task=task)), f"take-{task}")
    assert "Task 002 is submitted" in send(project, pages.task(visit(project, task=task)), f"submit-{task}")


@pytest.mark.anyio
@pytest.mark.slow(forked=True)
async def test_the_dashboard_promises_no_delivery_while_the_team_is_stopped(project, dashboard):  # noqa: F811
    project.start().task("gate end")
    project.reached("end")
    project.close()
    async with dashboard((160, 36)) as person:
        await person.select("task 001")
        await person.press("m", *"Hi", "enter")
        await person.sees("gets the message once the team is started", "Start it with S.")
