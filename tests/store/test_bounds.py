"""What we keep stays bounded over thousands of tasks."""

from cmux_team.model.task import Status, Task, TaskEntry
from cmux_team.store import log
from cmux_team.store.runs import RECORDS_KEPT, old_records


def test_the_log_is_rotated_and_each_event_stays_on_one_line(project, monkeypatch):
    monkeypatch.setattr(log, "ROTATE_AT", 500)
    for number in range(101):
        log.log(project.team, "event", number=number, text="two\nlines \x1b[31m")
    assert len(list(project.team.logs.iterdir())) == log.KEPT + 1
    assert log.log_tail(project.team, 1)[0].endswith('event number=100 text="two\\nlines \\u001b[31m"')


def test_only_the_logs_of_old_tasks_go_and_never_what_an_agent_wrote(project):
    ids = [f"{number:03}" for number in range(1, RECORDS_KEPT + 2)]
    entries = {each: TaskEntry(Status.CLOSED, closed_at=each, task=Task(id=each)) for each in ids}
    names = ("check-1.log", "summary.md", "tester.md", "mine.log")
    project.write({f".team/output/{each}/{name}": "" for each in ids[:2] for name in names})
    assert old_records(project.team, entries) == [project.team.output("001") / "check-1.log"]
