"""Reads gaps (missing work) from the output of a Project's Reviewer, and files one issue for each."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cmux_team.adapters.github.idempotency import marker_for, with_marker
from cmux_team.adapters.github.issues import Issue, add_to_project, create_issue, on_project, opened_by_us
from cmux_team.adapters.github.session import Session
from cmux_team.model.text import one_line

MAX_ISSUE_TITLE = 256

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_HEADING = re.compile(r" {0,3}(?P<level>#{1,6})\s+(?P<text>.*)")
_GAP_HEADING = re.compile(r"[*_]*gap(?:\s*#?\d+)?[*_]*\s*[:：][*\s]*(?P<title>.+?)\**", re.IGNORECASE)


class Gap(NamedTuple):
    title: str
    text: str


class FiledGap(NamedTuple):
    issue: Issue
    is_new: bool


def read_gaps(output: str) -> list[Gap]:
    """Each `### Gap: title`, with its text up to the next heading of the same or a higher level."""
    sections: list[tuple[str, list[str]]] = []
    gap_level = 0  # 0 outside a gap
    for line, heading in _lines_and_headings(output):
        if heading and (gap := _GAP_HEADING.fullmatch(heading["text"].strip())):
            sections.append((one_line(gap["title"], MAX_ISSUE_TITLE), []))
            gap_level = len(heading["level"])
        elif heading and len(heading["level"]) <= gap_level:
            gap_level = 0
        elif gap_level:
            sections[-1][1].append(line)
    by_title = {_title_key(title): Gap(title, "\n".join(lines).strip()) for title, lines in sections}
    return list(by_title.values())


def file_gaps(session: Session, project: int, gaps: Sequence[Gap]) -> list[FiledGap]:
    """A gap is identified by its title. One that already has an issue, even a closed one, gets no second."""
    filed = []
    with session.writing():
        project_issues = on_project(session, project)
        project_ids = {issue.id for issue in project_issues}
        our_issues = opened_by_us(session)
        for gap in gaps:
            key = _title_key(gap.title)
            marker = marker_for("gap", project, key)
            existing = [issue for issue in our_issues if issue.body.startswith(marker)]
            existing += [issue for issue in project_issues if _title_key(issue.title) == key]
            if existing:
                issue = existing[0]
            else:
                issue = create_issue(session, gap.title, with_marker(marker, gap.text))
            if issue.is_open and issue.id not in project_ids:
                add_to_project(session, project, issue)
            filed.append(FiledGap(issue, is_new=not existing))
    return filed


def _lines_and_headings(markdown: str) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Each line, with its match if it is a heading. A line in a code block is never a heading."""
    open_fence = ""
    for line in markdown.splitlines():
        fence = _FENCE.match(line)
        if fence and not open_fence:
            open_fence = fence[1]
        elif fence and fence[1].startswith(open_fence):
            open_fence = ""
        yield line, None if open_fence else _HEADING.match(line)


def _title_key(title: str) -> str:
    """The same for titles that differ only in case, spacing, quotes, emphasis or a final full stop."""
    words = re.sub(r"[`*\"']", "", title).casefold().split()
    return " ".join(words).rstrip(".。")
