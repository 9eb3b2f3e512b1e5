from cmux_team.model.attention import Attention, by_urgency
from cmux_team.model.task import Priority, Status, Task, TaskEntry
from cmux_team.model.wait import AttentionKind


def test_a_permission_request_comes_before_what_can_wait():
    tasks = [Task("001", priority=Priority.HIGH), Task("002", priority=Priority.LOW)]
    entries = {task.id: TaskEntry(Status.ASSIGNED, task=task) for task in tasks}
    items = [Attention("001", AttentionKind.APPROVAL, ""), Attention("002", AttentionKind.PERMISSION, "")]
    assert by_urgency(items, entries) == items[::-1]
