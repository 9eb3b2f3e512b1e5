"""Reads gaps (missing work) from the output of a Project's Reviewer, and files one issue for each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cmux_team.adapters.github.comments import marker_for, with_marker
from cmux_team.adapters.github.issues import Issue, add_to_project, create_issue, on_project, opened_by_us
from cmux_team.adapters.github.session import Session
from cmux_team.model.text import headings, one_line

MAX_ISSUE_TITLE = 256

_GAP_HEADING = re.compile(r"[*_]*gap(?:\s*#?\d+)?[*_]*\s*[:：][*\s]*(?P<title>.+?)\**", re.IGNORECASE)


class Gap(NamedTuple):
    title: str
    text: str


class FiledGap(NamedTuple):
    issue: Issue
    is_new: bool


def read_gaps(output: str) -> list[Gap]:
    """Each `### Gap: title`, with its text up to the next heading of the same or a higher level."""
    output = output.replace("\r\n", "\n")
    found, by_title = headings(output), {}
    for index, heading in enumerate(found):
        if gap := _GAP_HEADING.fullmatch(heading["text"].strip()):
            ends = (
                later.start()
                for later in found[index + 1 :]
                if len(later["level"]) <= len(heading["level"])
                or _GAP_HEADING.fullmatch(later["text"].strip())
            )
            title = one_line(gap["title"], MAX_ISSUE_TITLE)
            by_title[_title_key(title)] = Gap(title, output[heading.end() : next(ends, None)].strip())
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


def _title_key(title: str) -> str:
    """The same for titles that differ only in case, spacing, quotes, emphasis or a final full stop."""
    words = re.sub(r"[`*\"']", "", title).casefold().split()
    return " ".join(words).rstrip(".。")
