"""The scheduler and the legal moves, under any order of events."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cmux_team.model.run import Run
from cmux_team.model.schedule import find_cycle, has_room, plan
from cmux_team.model.task import TRANSITIONS, Priority, Status, Task, TaskEntry
from cmux_team.model.wait import Wait

SLOTS = 2
ids = st.integers(1, 8).map("{:03}".format)


class Backlog(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.entries, self.runs = {}, {}

    def plan(self):
        return plan(self.entries, list(self.runs.values()), slots=SLOTS, held={})

    @rule(
        priority=st.sampled_from(Priority),
        needs=st.lists(ids, max_size=2),
        last=st.sampled_from(["", "", "", "exclusive", "run_after_all"]),
        status=st.sampled_from([Status.READY, Status.READY, Status.DRAFT]),
    )
    def file_a_task(self, priority, needs, last, status):
        task_id = f"{len(self.entries) + 1:03}"
        flags = {last: True} if last else {}
        self.entries[task_id] = TaskEntry(
            status, task=Task(id=task_id, priority=priority, depends_on=tuple(needs), **flags)
        )

    @rule()
    def dispatch(self):
        start, waits = self.plan()
        for task_id in start:
            task = self.entries[task_id].task
            assert all(self.entries[other].status is Status.CLOSED for other in task.depends_on)
            assert not task.runs_last or all(run.task.runs_last for run in self.runs.values())
            passed_over = [self.entries[other].task for other, wait in waits.items() if "slot" in wait.reason]
            assert all(rank(task) < rank(other) for other in passed_over)
            self.entries[task_id].status = Status.ASSIGNED
            names = dict.fromkeys(("key", "lead", "base", "branch", "worktree"), "")
            self.runs[task_id] = Run(task=task, number=1, port=0, **names)
        assert self.plan().start == []

    @precondition(lambda self: self.runs)
    @rule(data=st.data())
    def wait_or_resume(self, data):
        run = self.runs[data.draw(st.sampled_from(sorted(self.runs)))]
        busy = [other.task for other in self.runs.values() if not other.waiting]
        can_resume = run.waiting and has_room(run.task, busy, SLOTS)
        run.waiting = None if can_resume else Wait("a person")

    @precondition(lambda self: self.entries)
    @rule(data=st.data(), status=st.sampled_from([each for each in Status if each is not Status.ASSIGNED]))
    def move(self, data, status):
        entry = self.entries[data.draw(st.sampled_from(sorted(self.entries)))]
        before = entry.status
        if status in TRANSITIONS[before]:
            entry.status = status
            self.runs.pop(entry.id, None)
            assert before is not Status.CLOSED or status is Status.DELETED, "closed work never runs again"

    @invariant()
    def the_limits_hold(self):
        busy = [run.task for run in self.runs.values() if not run.waiting]
        assert len(busy) <= (1 if any(task.exclusive for task in busy) else SLOTS)

    @invariant()
    def nothing_waits_in_silence(self):
        start, waits = self.plan()
        ready = {task_id for task_id, entry in self.entries.items() if entry.status is Status.READY}
        assert sorted([*start, *waits]) == sorted(ready)
        if ready and not start and not self.runs:
            assert any(wait.attention_kind for wait in waits.values())


def rank(task):
    return list(Priority).index(task.priority), task.id


TestBacklog = Backlog.TestCase
TestBacklog.settings = settings(
    max_examples=60, stateful_step_count=40, derandomize=True, deadline=None, database=None
)


def test_a_cycle_is_given_as_a_path():
    entries = {a: TaskEntry(Status.READY, task=Task(id=a, depends_on=(b,))) for a, b in ("23", "31")}
    assert find_cycle("1", ["2"], entries) == ["1", "2", "3", "1"]
    assert find_cycle("1", ["1"], entries) == ["1", "1"]
    assert find_cycle("4", ["2"], entries) == []
