"""The questions that wait for a person, and what each one asks."""

from cmux_team.model.events import Asked, Edited, of_kind
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import one_line
from cmux_team.store.overview import Overview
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
