"""Turns a template and its values into HTML. Everything is escaped, except what the filters here build."""

import hashlib
import re
import time
from itertools import cycle
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cmux_team.actions.table import Target, all_actions, offered, offered_for_team
from cmux_team.errors import TeamError, explain
from cmux_team.model.permissions import Caller
from cmux_team.model.spend import format_tokens, format_usd
from cmux_team.model.task import parse_id
from cmux_team.model.text import counted, one_line, printable, without_terminal_escapes
from cmux_team.model.times import clock_time, epoch, format_duration
from cmux_team.remedies import Remedy, Wording, describe
from cmux_team.views.markdown import MARKDOWN
from cmux_team.views.questions import find_options
from cmux_team.views.reading import describe_reasons, is_to_read
from cmux_team.views.states import State, TaskStates
from cmux_team.views.status import Overview
from cmux_team.views.team import Team

MAX_MARKDOWN = 50_000  # characters; more is shown as plain text, which is quicker

# The class that colours a state. Any other is "quiet".
_TONES = {
    State.DRAFT: "draft",
    State.READY: "ready",
    State.WAITING: "ready",
    State.RUNNING: "busy",
    State.NEEDS_YOU: "needed",
    State.LANDED: "good",
    State.ON_A_BRANCH: "good",
    State.FAILED: "bad",
}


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


def render(template: str, visit: Visit, overview: Overview, **values: object) -> str:
    common = {"visit": visit, "overview": overview, "states": TaskStates(overview), "now": time.time()}
    return _TEMPLATES.get_template(f"{template}.html").render(common | values)


def fingerprint(shown: object) -> str:
    """Identifies what a form showed, so that sending it cannot act on something that changed meanwhile."""
    return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]


def by_button(here: str = "") -> Wording:
    """Words a remedy as a button. `here` is the task whose page is shown, which needs no mention."""

    def wording(remedy: Remedy) -> str:
        action = all_actions().get(remedy.action)
        if not (action and action.offer):
            return ""
        if action.name == "attach":
            return "a terminal on the team's machine"
        where = f" of {remedy.target}" if remedy.target not in ("", here) else ""
        return f"the {action.offer.label} button{where}"

    return wording


def describe_error(error: TeamError | OSError) -> str:
    return describe(*explain(error), by_button())


def render_error(message: str) -> str:
    return _TEMPLATES.get_template("error.html").render(message=message)


def render_loading() -> str:
    return _TEMPLATES.get_template("loading.html").render()


def _markdown(text: str) -> Markup:
    if len(text) > MAX_MARKDOWN:
        return Markup("<pre>{}</pre>").format(_plain(text))
    tokens = MARKDOWN.parse(_plain(text))
    for token in tokens:
        token.hidden = False  # the text of a list's item is a paragraph too, which keeps its lines and spaces
    return Markup(MARKDOWN.renderer.render(tokens, MARKDOWN.options, {}))


def _with_code(text: str) -> Markup:
    return Markup(MARKDOWN.renderInline(_plain(text)))


def _marked(text: str, wanted: str) -> Markup:
    """The exact text, with each place marked that a search for `wanted` finds."""
    pieces = re.split(f"({re.escape(wanted)})", text, flags=re.IGNORECASE) if wanted else [text]
    forms = cycle((Markup("{}"), Markup("<mark data-start>{}</mark>")))
    return Markup().join(form.format(printable(piece)) for piece, form in zip(pieces, forms, strict=False))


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
_TEMPLATES.globals |= {"offered": offered, "offered_for_team": offered_for_team, "Target": Target}
_TEMPLATES.tests |= {"to_read": is_to_read}
_TEMPLATES.filters |= {
    "fingerprint": fingerprint,
    "markdown": _markdown,
    "with_code": _with_code,
    "plain": _plain,
    "marked": _marked,
    "describe_reasons": describe_reasons,
    "find_options": find_options,
    "tone": lambda state: _TONES.get(state.kind, "quiet"),
    "one_line": one_line,
    "counted": counted,
    "clock": clock_time,
    "epoch": epoch,
    "duration": format_duration,
    "tokens": format_tokens,
    "usd": format_usd,
}
