"""Turns an agent's `Blocked` into a blocker, which a person answers."""

from cmux_team.model.agent_output import AgentReport
from cmux_team.model.task import Status, Task, TaskType
from cmux_team.model.text import one_line, printable
from cmux_team.store.task_store import TaskStore

MAX_TITLE = 300
MAX_TEXT = 100_000


def add_blocker(store: TaskStore, agent_id: str, who: str, report: AgentReport) -> None:
    """`who` is the word for the agent, such as "lead"."""
    task_id, question = agent_id.partition("-")[0], report.question
    title = one_line(printable(question), MAX_TITLE) or f"The {who} of task {task_id} is blocked"
    blocker = Task(title=title, type=TaskType.BLOCKER, created_by=agent_id)
    body = f"{question}\n\n---\n\nThe {who}'s report:\n\n{report.text}"
    store.add(blocker, body[:MAX_TEXT], Status.DRAFT, agent_id, question=question[:MAX_TEXT])
