"""Turns a template and its values into HTML. Everything is escaped, except what the filters here build."""

import re
import time
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from cmux_team.api.activity import describe_ending
from cmux_team.api.queries import Overview
from cmux_team.api.team import Team
from cmux_team.errors import TeamError
from cmux_team.model.ids import parse_id
from cmux_team.model.permissions import Caller
from cmux_team.model.spend import format_tokens, format_usd
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import counted, one_line, printable, without_terminal_escapes
from cmux_team.model.times import clock_time, epoch, format_duration

MAX_MARKDOWN = 50_000  # characters; more is shown as plain text, which is quicker

# No HTML, no image, and no link, whose text could hide where it leads.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(["image", "link", "autolink", "reference"])


class Visit(NamedTuple):
    """One request. `values` are the parts of its path, and its query or its form."""

    team: Team
    caller: Caller
    path: str
    values: dict[str, str]
    is_read_only: bool

    def text(self, name: str) -> str:
        return self.values.get(name, "")

    def number(self, name: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", self.text(name)):
            raise TeamError(f"{name} must be a number. Load the page again.")
        return int(self.text(name))

    @property
    def task_id(self) -> str:
        return parse_id(self.text("task"))


class State(NamedTuple):
    label: str
    tone: str  # the class that colours it


def render(template: str, visit: Visit, overview: Overview, **values: object) -> str:
    needing = {item.task_id for item in overview.attention} | set(overview.blockers.values())

    def state_of(entry: TaskEntry) -> State:
        return _state(overview, entry, is_needed=entry.id in needing)

    common = {"visit": visit, "overview": overview, "state_of": state_of, "now": time.time()}
    return _TEMPLATES.get_template(f"{template}.html").render(common | values)


def render_error(message: str) -> str:
    return _TEMPLATES.get_template("error.html").render(message=message)


def _state(overview: Overview, entry: TaskEntry, *, is_needed: bool) -> State:
    if not entry.is_open:
        ending = describe_ending(entry)
        return State(ending, {"failed": "bad", "landed": "good", "on a branch": "good"}.get(ending, "quiet"))
    if is_needed:
        return State("needs you", "needed")
    if not (run := overview.runs.get(entry.id)):
        return State(entry.status, entry.status)
    if not overview.manager:
        return State("stopped", "quiet")
    return State("waiting", "ready") if entry.id in overview.waits else State(run.phase, "busy")


def _markdown(text: str) -> Markup:
    if len(text) > MAX_MARKDOWN:
        return Markup("<pre>{}</pre>").format(_plain(text))
    return Markup(_MARKDOWN.render(_plain(text)))


def _with_code(text: str) -> Markup:
    """Our own messages put commands between backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(_plain(text)))))


def _plain(text: str) -> str:
    return printable(without_terminal_escapes(text))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "markdown": _markdown,
    "with_code": _with_code,
    "plain": _plain,
    "one_line": one_line,
    "counted": counted,
    "clock": clock_time,
    "epoch": epoch,
    "duration": format_duration,
    "tokens": format_tokens,
    "usd": format_usd,
}
