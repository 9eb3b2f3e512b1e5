"""The gaps that a Project's Reviewer found: reading them from its output, and filing each once."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cmux_team.adapters.github.idempotency import mark, with_marker
from cmux_team.adapters.github.issues import Issue, add_to_project, authored, create_issue, on_project
from cmux_team.adapters.github.session import Session
from cmux_team.model.text import one_line

MAX_ISSUE_TITLE = 256

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_GAP = re.compile(r"[*_]*gap(?:\s*#?\d+)?[*_]*\s*[:：][*\s]*(.+?)\**", re.IGNORECASE)


class Gap(NamedTuple):
    title: str
    text: str


class Filed(NamedTuple):
    issue: Issue
    is_new: bool


def read_gaps(output: str) -> list[Gap]:
    """Each `### Gap: title`, with what follows it up to the next heading that is not deeper."""
    gaps: list[tuple[str, list[str]]] = []
    depth = 0
    for line, heading in _lines(output):
        if heading and (gap := _GAP.fullmatch(heading[2].strip())):
            gaps.append((one_line(gap[1], MAX_ISSUE_TITLE), []))
            depth = len(heading[1])
        elif heading and len(heading[1]) <= depth:
            depth = 0
        elif depth:
            gaps[-1][1].append(line)
    return list({_gist(title): Gap(title, "\n".join(lines).strip()) for title, lines in gaps}.values())


def file_gaps(session: Session, project: int, gaps: Sequence[Gap]) -> list[Filed]:
    """A gap is known by its title. One that has an issue already, even a closed one, gets no other."""
    filed = []
    with session.writing():
        listed, ours = on_project(session, project), authored(session)
        for gap in gaps:
            line = mark("gap", project, _gist(gap.title))
            earlier = [issue for issue in ours if issue.body.startswith(line)]
            earlier += [issue for issue in listed if _gist(issue.title) == _gist(gap.title)]
            issue = earlier[0] if earlier else create_issue(session, gap.title, with_marker(line, gap.text))
            if issue.is_open and issue.id not in {each.id for each in listed}:
                add_to_project(session, project, issue)
            filed.append(Filed(issue, is_new=not earlier))
    return filed


def _lines(output: str) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Each with its match as a heading, which nothing in a code block is."""
    fence = ""
    for line in output.splitlines():
        if found := _FENCE.match(line):
            fence = found[1] if not fence else "" if found[1].startswith(fence) else fence
        yield line, None if fence else _HEADING.match(line)


def _gist(title: str) -> str:
    return " ".join(re.sub(r"[`*\"']", "", title).casefold().split()).rstrip(".。")
