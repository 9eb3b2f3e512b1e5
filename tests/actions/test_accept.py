"""An `accept` command runs without a prompt, so no task that has one starts until a person says so."""

import pytest

from cmux_team.actions.backlog import import_backlog
from cmux_team.actions.control import restart_tasks
from cmux_team.actions.tasks import create_task, update_tasks
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Status
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.views.team import agent_caller


@pytest.fixture
def team(project):
    project.configure(agents_start_tasks=True)
    with edit_tasks(project.team):
        return project.team


@pytest.fixture(params=["master", "009-tester"])
def agent(team, request):
    return agent_caller(team, request.param)


def move(team, *statuses):
    with edit_tasks(team) as store:
        for status in statuses:
            store.move(store["001"], status)


def accepting(command):
    return {".team/tasks/001-a.md": f"---\nstatus: ready\naccept: {command}\n---\n# Go\n"}


@pytest.mark.slow(forked=True)
def test_an_agents_task_with_accept_is_a_draft_that_only_a_person_starts(team, agent):
    assert create_task(team, agent, title="With", accept="make x", ready=True).entry.status is Status.DRAFT
    for start in (
        lambda: update_tasks(team, agent, ["001"], status=Status.READY),
        lambda: restart_tasks(team, agent, ["001"]),
    ):
        with pytest.raises(TeamError, match="a person may"):
            start()
    assert read_tasks(team)["001"].status is Status.DRAFT
    started = update_tasks(team, PERSON, ["001"], status=Status.READY)
    assert "Task 001 will run its `accept` command: make x" in map(str, started.hints)


@pytest.mark.parametrize("statuses", [[], [Status.ASSIGNED], [Status.ABORTED]])
def test_an_agent_cannot_add_accept_to_a_task_that_a_person_has_started(team, agent, statuses):
    create_task(team, PERSON, title="A", ready=True)
    move(team, *statuses)
    with pytest.raises(TeamError, match="a person may"):
        update_tasks(team, agent, ["001"], accept="make x")
    assert read_tasks(team, thorough=True)["001"].task.accept == ""


def test_an_agent_cannot_add_accept_and_start_a_draft_in_one_call(team, agent):
    create_task(team, agent, title="A")
    with pytest.raises(TeamError, match="a person may"):
        update_tasks(team, agent, ["001"], accept="make x", status=Status.READY)


def test_an_imported_accept_is_started_by_a_person_and_not_by_the_master(project, team):
    project.write({"work/a.md": "---\nstatus: ready\naccept: make x\n---\n# A\n", "work/b.md": "# B\n"})
    result = import_backlog(team, agent_caller(team, "master"), [project.root / "work"], ready=True)
    assert "a person must make it ready" in result.warnings[0]
    assert [entry.status for entry in read_tasks(team).listed()] == [Status.DRAFT, Status.READY]
    result = import_backlog(team, PERSON, [project.root / "work"], ready=True)
    assert result.warnings == ["Task 001 will run its `accept` command: make x"]
    project.write({"work/a.md": "---\naccept: make other\n---\n# A\n"})
    import_backlog(team, PERSON, [project.root / "work"])
    assert read_tasks(team)["001"].task.accept == "make x"


def test_editing_another_line_of_a_pulled_file_does_not_start_its_accept(project, team):
    project.commit(accepting("make x"))
    project.write({name: text + "A note\n" for name, text in accepting("make x").items()})
    assert read_tasks(team)["001"].status is Status.DRAFT


@pytest.mark.parametrize(("through_git", "status"), [(True, Status.DRAFT), (False, Status.READY)])
def test_an_accept_that_git_changed_while_the_task_ran_is_not_run_by_a_restart(
    project, team, through_git, status
):
    project.write(accepting("make x"))
    move(team, Status.ASSIGNED)
    (project.commit if through_git else project.write)(accepting("make other"))
    assert read_tasks(team)["001"].task.accept == "make x"
    move(team, Status.READY)
    entry = read_tasks(team)["001"]
    assert (entry.task.accept, entry.status) == ("make other", status)
