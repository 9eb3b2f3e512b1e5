"""The questions that wait for a person, and what each one asks."""

from typing import NamedTuple

from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.events import Asked, Edited, Reported, of_kind
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import one_line
from cmux_team.store.overview import Overview
from cmux_team.views.tasks import task_body

MAX_SUMMARY = 4000  # characters
MAX_OPTIONS = 9


class Question(NamedTuple):
    text: str  # all of it, once: the blocker's title is in it
    summary: str  # what the lead wrote about its work when it asked, which the question may refer to


class Passage(NamedTuple):
    text: str
    is_option: bool = False  # a numbered item that would do as the answer


def read_question(overview: Overview, blocker: TaskEntry) -> Question:
    text, title = whole_question(overview, blocker), blocker.task.title
    if not one_line(text).startswith(title.removesuffix("…")):
        text = f"{title}\n\n{text}".strip()
    return Question(text, _summary_when_asked(overview, blocker))


def _summary_when_asked(overview: Overview, blocker: TaskEntry) -> str:
    if not blocker.raised_by:
        return ""
    report = ""
    for event in overview.store.history.events(blocker.raised_in, kinds=(Asked, Reported)):
        if isinstance(event, Asked) and event.blocker_id == blocker.id:
            return read_short_summary(report, MAX_SUMMARY)
        if isinstance(event, Reported) and event.agent_id == blocker.raised_by:
            report = event.text
    return ""


def find_options(text: str) -> list[Passage]:
    """Split a question around its numbered options. Items that are questions themselves are no options."""
    from cmux_team.views.markdown import MARKDOWN  # it is slow to import

    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    passages, numbers, position = [], [], 0
    for token in MARKDOWN.parse(text):
        if token.type == "list_item_open" and token.level == 1 and token.info and token.map:
            start, end = token.map
            passages += [
                Passage("\n".join(lines[position:start])),
                Passage("\n".join(lines[start:end]), True),
            ]
            numbers.append(int(token.info))
            position = end
    passages.append(Passage("\n".join(lines[position:])))
    options = [passage.text for passage in passages if passage.is_option]
    is_choice = 2 <= len(options) <= MAX_OPTIONS and numbers == list(range(1, len(options) + 1))
    if not is_choice or all("?" in option for option in options):
        return [Passage(text)]
    return [passage._replace(text=passage.text.strip("\n")) for passage in passages if passage.text.strip()]


def whole_question(overview: Overview, blocker: TaskEntry) -> str:
    """What the agent asked. If a person wrote or edited the blocker, it is the blocker's whole text."""
    history = overview.store.history
    if blocker.raised_by and len(history.events(blocker.id, kinds=(Edited,))) == 1:
        for asked in of_kind(history.events(blocker.raised_in, kinds=(Asked,)), Asked):
            if asked.blocker_id == blocker.id:
                return asked.question.strip()
    return task_body(overview, blocker).strip()
