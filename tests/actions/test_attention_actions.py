"""An attention item says what a person can do about it."""

from cmux_team.actions import control
from cmux_team.actions.table import offered
from cmux_team.model.permissions import PERSON
from cmux_team.views.status import read_overview


def actions(item):
    return [(action["kind"], action["target"]) for action in item["actions"]]


def test_a_blocker_can_be_answered_but_not_made_ready(project):
    blocker = project.task("", "--type", "blocker", ready=False)
    draft = project.task(ready=False)
    [item] = project.json("status")["attention"]
    assert actions(item) == [
        ("answer", blocker),
        ("delete", blocker),
        ("edit", blocker),
        ("dismiss", blocker),
    ]
    assert [each.action.name for each in offered(read_overview(project.team), draft)] == [
        "ready",
        "delete",
        "edit",
    ]


def test_work_that_waits_for_approval_can_be_approved_or_rejected(project):
    project.start(protected=["secret.txt"])
    task = project.task("echo x > secret.txt")
    lead = f"{task}-implementer"
    assert actions(project.attention("approval")) == [
        ("approve", task),
        ("reject", task),
        ("attach", lead),
        ("message", lead),
        ("abort", task),
        ("restart", task),
        ("edit", task),
        ("take", task),
    ]
    control.take_task(project.team, PERSON, task)
    assert ("submit", task) in actions(project.attention("taken"))


def test_landed_work_can_be_followed_up_or_reverted_and_a_finding_acknowledged(project):
    task = project.start().task("touch work\ncmux-team create-task --type finding --title Found")
    project.wait(task)
    overview = read_overview(project.team)
    assert [each.action.name for each in offered(overview, task)] == ["follow_up", "revert"]
    assert "acknowledge" in [each.action.name for each in offered(overview, "002")]


def test_an_item_about_the_whole_team_has_no_actions(project):
    project.task(ready=False)
    project.write({".team/tasks/broken.md": "---\npriority: [\n---\n"})
    [item] = project.json("status")["attention"]
    assert (item["task_id"], item["actions"]) == (None, [])
