"""Reads and writes issues and the Projects that list them, and files the gaps that a Reviewer finds."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cmux_team.adapters.github.comments import COMMENTS, Comment, all_comments, marker_for, with_marker
from cmux_team.adapters.github.remote import parse_repo
from cmux_team.adapters.github.session import (
    PAGE_INFO,
    Connection,
    GraphQLModel,
    Session,
    mutation,
    repository_query,
)
from cmux_team.errors import TeamError
from cmux_team.model.text import headings, one_line
from cmux_team.system.gh import NotFound

BATCH_SIZE = 50

_BASIC_FIELDS = "id number url title state repository { id }"
_ALL_FIELDS = f"{_BASIC_FIELDS} body stateReason {COMMENTS}"
_ISSUE = repository_query("Issue", "$number: Int!", f"issue(number: $number) {{ {_ALL_FIELDS} }}")
_ISSUES = f"query Issues($ids: [ID!]!) {{ nodes(ids: $ids) {{ ... on Issue {{ {_ALL_FIELDS} }} }} }}"
_LABELLED = repository_query(
    "Labelled",
    "$label: String!, $after: String",
    f"issues(labels: [$label], states: OPEN, first: 100, after: $after) "
    f"{{ {PAGE_INFO} nodes {{ {_BASIC_FIELDS} }} }}",
)
_AUTHORED = repository_query(
    "Authored",
    "$login: String!, $after: String",
    "issues(filterBy: {createdBy: $login}, first: 100, after: $after) "
    f"{{ {PAGE_INFO} nodes {{ {_BASIC_FIELDS} body }} }}",
)
_PROJECT = "owner {{ ... on ProjectV2Owner {{ projectV2(number: $number) {{ {} }} }} }}"
_PROJECT_ID = repository_query("ProjectId", "$number: Int!", _PROJECT.format("id"))
_PROJECT_ITEMS = repository_query(
    "ProjectItems",
    "$number: Int!, $after: String",
    _PROJECT.format(
        f"items(first: 100, after: $after) "
        f"{{ {PAGE_INFO} nodes {{ content {{ ... on Issue {{ {_BASIC_FIELDS} }} }} }} }}"
    ),
)
_CLOSE_ISSUE = mutation("closeIssue", "issue { id }")
_CREATE_ISSUE = mutation("createIssue", f"issue {{ {_BASIC_FIELDS} }}")
_ADD_ITEM = mutation("addProjectV2ItemById", "item { id }")

MAX_ISSUE_TITLE = 256

_GAP_HEADING = re.compile(r"[*_]*gap(?:\s*#?\d+)?[*_]*\s*[:：][*\s]*(?P<title>.+?)\**", re.IGNORECASE)


class _Repository(GraphQLModel):
    id: str


class Issue(GraphQLModel):
    """An issue. In a list it has no body or comments, and a Project's other items have no fields at all."""

    id: str = ""
    number: int = 0
    url: str = ""
    title: str = ""
    state: str = ""
    repository: _Repository | None = None
    body: str = ""
    state_reason: str | None = None
    comments: Connection[Comment] | None = None

    @property
    def is_open(self) -> bool:
        return self.state == "OPEN"


class _ProjectItem(GraphQLModel):
    content: Issue | None


def read_issue(session: Session, number: int) -> Issue:
    return session.query(_ISSUE, "repository.issue", Issue, number=number)


def issue_at(session: Session, url: str) -> Issue | None:
    """The issue at this URL. None if it is deleted, or in another repository, where we must not write."""
    match = re.fullmatch(r"(.+)/issues/([0-9]{1,9})/?", url)
    repo = parse_repo(match[1]) if match else None
    if not match or not repo or repo.host != session.repo.host:
        return None
    # Outside the `try`: if the login cannot see our repository, that does not mean the issue is deleted.
    our_id = session.repo_id
    try:
        if repo != session.repo and session.id_of(repo) != our_id:  # a renamed repository keeps its id
            return None
        return read_issue(session, int(match[2]))
    except NotFound:
        return None


def read_in_full(session: Session, issues: Sequence[Issue]) -> list[Issue]:
    """The same issues with their bodies and comments, except any that was deleted or may not be read."""
    whole: list[Issue] = []
    for start in range(0, len(issues), BATCH_SIZE):
        ids = [issue.id for issue in issues[start : start + BATCH_SIZE]]
        found = session.query(_ISSUES, "nodes", list[Issue | None], ids=ids)
        whole += filter(None, found)
    return whole


def comments_on(session: Session, issue: Issue) -> list[Comment]:
    assert issue.comments, "use read_issue or read_in_full"
    return all_comments(session, "Issue", issue.id, issue.comments)


def labelled(session: Session, label: str) -> list[Issue]:
    """The open issues with this label."""
    return session.paginate(_LABELLED, "repository.issues", Issue, label=label)


def opened_by_us(session: Session) -> list[Issue]:
    """The issues that our login opened, with bodies. GitHub's search would miss the newest ones."""
    login = session.query("query Viewer { viewer { login } }", "viewer.login", str)
    return session.paginate(_AUTHORED, "repository.issues", Issue, login=login)


def on_project(session: Session, number: int) -> list[Issue]:
    """This repository's issues on its owner's Project, open or closed, in the Project's order."""
    try:
        items = session.paginate(
            _PROJECT_ITEMS, "repository.owner.projectV2.items", _ProjectItem, number=number
        )
    except NotFound as error:
        raise TeamError(
            f"{error}\nGive the number in the URL of a Project of {session.repo.owner}'s."
        ) from None
    issues = (item.content for item in items if item.content)
    return [issue for issue in issues if issue.repository and issue.repository.id == session.repo_id]


def close_issue(session: Session, issue: Issue) -> None:
    session.mutate(_CLOSE_ISSUE, "closeIssue.issue.id", str, issueId=issue.id, stateReason="COMPLETED")


def create_issue(session: Session, title: str, body: str) -> Issue:
    return session.mutate(
        _CREATE_ISSUE, "createIssue.issue", Issue, repositoryId=session.repo_id, title=title, body=body
    )


def add_to_project(session: Session, number: int, issue: Issue) -> None:
    project = session.query(_PROJECT_ID, "repository.owner.projectV2.id", str, number=number)
    session.mutate(_ADD_ITEM, "addProjectV2ItemById.item.id", str, projectId=project, contentId=issue.id)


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
    """File an issue for each gap, unless one with its title exists, even a closed one."""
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
    """A key for a title, which ignores case, spacing, quotes, emphasis and a final full stop."""
    words = re.sub(r"[`*\"']", "", title).casefold().split()
    return " ".join(words).rstrip(".。")
