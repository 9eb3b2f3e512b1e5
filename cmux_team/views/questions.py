"""The questions that wait for a person: what each one asks, and which task waits for its answer."""

from cmux_team.errors import TeamError
from cmux_team.model.events import Asked, Edited, of_kind
from cmux_team.model.run import Phase
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.text import one_line
from cmux_team.store.overview import Overview
from cmux_team.store.runs import read_run
from cmux_team.store.services import manager_is_running
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.views.tasks import task_body

MAX_QUESTION = 2000  # characters


def whole_question(overview: Overview, blocker: TaskEntry) -> str:
    """What the agent asked. If a person wrote or edited the blocker, it is the blocker's whole text."""
    history = overview.store.history
    if blocker.raised_by and len(history.events(blocker.id, kinds=(Edited,))) == 1:
        for asked in of_kind(history.events(blocker.raised_in, kinds=(Asked,)), Asked):
            if asked.blocker_id == blocker.id:
                return asked.question.strip()
    return task_body(overview, blocker).strip()


def question_of(overview: Overview, blocker: TaskEntry) -> str:
    """What a blocker says beyond its title."""
    question = whole_question(overview, blocker)
    if one_line(question) == blocker.task.title:
        return ""
    if len(question) > MAX_QUESTION:
        return f"{question[:MAX_QUESTION]}…\nThe rest is in `cmux-team show-task {blocker.id}`."
    return question


def find_question(store: TaskStore, task_id: str) -> TaskEntry:
    """The one open blocker that has this id, or that holds the task with this id."""
    questions = _open_questions(store, task_id)
    if not questions:
        raise TeamError(_why_there_is_no_question(store.team, store[task_id]))
    if len(questions) > 1:
        listed = "".join(f"\n  {entry.id} {entry.task.title}" for entry in questions)
        raise TeamError(f"Task {task_id} has {len(questions)} questions. Answer each by its own id:{listed}")
    return questions[0]


def answer_hint(team: Team, task_id: str, store: TaskStore | None = None) -> str:
    """For a command that does not answer the task's question: what does. Empty if it has none."""
    store = store or read_tasks(team)
    questions = _open_questions(store, task_id) if task_id in store.entries else []
    if not questions:
        return ""
    first = questions[0]
    subject = "is a question" if first.id == task_id else f"waits for the answer to blocker {first.id}"
    return (
        f"Task {task_id} {subject}: {one_line(first.task.title, 200)}\n"
        f'Answer with `cmux-team answer {first.id} "..."`.'
    )


def after_answer(team: Team, blocker: TaskEntry) -> str:
    """What happens next to the task that asked, and what the person still has to do for it."""
    store = read_tasks(team)
    asker = store.entries.get(blocker.raised_in)
    if not asker or asker.status in (Status.CLOSED, Status.DELETED):
        return ""
    if asker.status is Status.ABORTED:
        return f"Task {asker.id} was aborted. It gets the answer after `cmux-team restart-task {asker.id}`."
    if hint := answer_hint(team, asker.id, store):
        return hint
    if not manager_is_running(team):
        return f"Task {asker.id} gets the answer after `cmux-team start`."
    return f"Task {asker.id} goes on."


def _open_questions(store: TaskStore, task_id: str) -> list[TaskEntry]:
    entry = store[task_id]
    if _is_open_question(entry):
        return [entry]
    dependencies = [store.entries[other] for other in entry.task.depends_on if other in store.entries]
    related = {other.id: other for other in store.blockers(task_id) + dependencies}
    return list(filter(_is_open_question, related.values()))


def _is_open_question(entry: TaskEntry) -> bool:
    # An assigned blocker is being answered by an agent.
    return entry.task.type is TaskType.BLOCKER and entry.status in (Status.DRAFT, Status.READY)


def _why_there_is_no_question(team: Team, entry: TaskEntry) -> str:
    run = read_run(team, entry.id)
    if entry.task.type is TaskType.BLOCKER and entry.status is Status.CLOSED:
        return f"Blocker {entry.id} has its answer already: {one_line(entry.journal, 200) or '(none)'}"
    if run and run.phase is Phase.APPROVING:
        remedy = f"It waits for `cmux-team approve-task {entry.id} [--reject WHY]`."
    elif run:
        remedy = f'To tell its lead something, run `cmux-team send-agent {run.lead_id} "..."`.'
    elif entry.status is Status.ABORTED:
        remedy = f'To try again with advice, run `cmux-team restart-task {entry.id} --message "..."`.'
    else:
        remedy = f"It is {entry.status}. `cmux-team status` lists the questions."
    return f"Task {entry.id} has no open question. {remedy}"
