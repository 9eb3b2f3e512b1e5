"""What plain code accepts as a plan."""

import json

import pytest

from cmux_team.backlog.plan import file_plan
from cmux_team.errors import TeamError
from cmux_team.store.task_sync import edit_tasks, read_tasks


def task(key, **more):
    return {"key": key, "title": f"Do {key}", "done": "It works"} | more


def output(*tasks):
    return f"## Plan\n```json\n{json.dumps(tasks)}\n```\n"


@pytest.fixture
def file(project):
    """Files an output of the planner of task 002. Task 001 is an older one."""
    project.write({".team/tasks/001-older.md": "# Older\n", ".team/tasks/002-plan.md": "# Plan\n"})

    def file_output(text):
        with edit_tasks(project.team) as store:
            return file_plan(store, store["002"], "002-planner", text)

    return file_output


@pytest.mark.parametrize("fence", [True, False])
def test_a_plan_may_name_later_and_existing_tasks(project, file, fence):
    text = output(task("a", depends_on=[7, "001"], accept=None), task(7, title="\x1b[1mBold", priority="low"))
    drafts = file(text if fence else text.replace("```json", "").replace("```", ""))
    assert [(each.id, each.task.title, each.task.depends_on) for each in drafts] == [
        ("003", "Do a", ("004", "001")),
        ("004", "Bold", ()),
    ]
    assert len(list(project.team.tasks.iterdir())) == 4


def test_a_planner_may_file_its_tasks_with_create_task(project, file):
    project.run("create-task", "--title", "By hand", env={"CMUX_TEAM_AGENT_ID": "002-planner"})
    assert [each.task.title for each in file("I filed it.")] == ["By hand"]


def test_a_plan_with_a_fault_is_named_and_files_nothing(project, file):
    faults = {
        "No plan here": "no `## Plan` section",
        "## Plan\n1. First this": "cannot be read",
        output(): "is empty",
        output(task("a"), {"key": "b", "title": "B"}): r"missing required field `done` - at `\$\[1\]`",
        output(task("a", dependencies=["b"])): "unknown field `dependencies`",
        output(task("a", done=" ")): "'a' needs",
        output(task("a"), task("a", title="Other")): "2 tasks have the key 'a'",
        output(task("a"), task("b", title="DO A")): "2 tasks have the title",
        output(task("a", depends_on=["a"])): "cycle: a -> a",
        output(task("a"), task("b", depends_on=["c"])): "'b' depends on 'c'",
        output(task("a"), task("b", depends_on=["003"])): "'b' depends on '003'",
        output(task("a", depends_on=["002"])): "which cannot end before it does",
        output(*map(task, range(51))): "the limit is 50",
    }
    for text, words in faults.items():
        with pytest.raises(TeamError, match=words):
            file(text)
    assert list(read_tasks(project.team).entries) == ["001", "002"]
    assert len(list(project.team.tasks.iterdir())) == 2
