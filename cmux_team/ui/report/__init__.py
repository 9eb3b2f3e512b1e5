"""Renders the morning report as text, Markdown or HTML. In each, what agents and users wrote stays text."""

import re
from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from cmux_team.model.text import fenced, printable
from cmux_team.views.report import Report

TEMPLATES = {"text": "report.txt", "markdown": "report.md", "html": "report.html"}

_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>&#|~$]|^[-+=]|(?<=\d)[.)](?=\s)", re.MULTILINE)


def render_report(report: Report, format_name: str, *, show_all: bool = False) -> str:
    """`show_all` adds every finished task's evidence."""
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=format_name == "html",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"md": _escape_markdown, "fenced": fenced, "with_code": _html_with_code}
    template = environment.get_template(TEMPLATES[format_name])
    return printable(template.render(report=report, show_all=show_all)).strip()


def _escape_markdown(text: str) -> str:
    """Code spans stay as they are. A line break stays a line break, and cannot begin a new block."""
    lines = (line.strip() for line in text.splitlines() if line.strip())
    return "\\\n".join(
        _convert(line, lambda plain: _MARKDOWN_SYNTAX.sub(r"\\\g<0>", plain), "`{}`".format) for line in lines
    )


def _html_with_code(text: str) -> Markup:
    return Markup(_convert(text, escape, Markup("<code>`{}`</code>").format))


def _convert(text: str, plain: Callable[[str], str], code: Callable[[str], str]) -> str:
    parts = _CODE_SPAN.split(text)  # every second part is the inside of a code span
    return "".join(code(part) if index % 2 else plain(part) for index, part in enumerate(parts))
