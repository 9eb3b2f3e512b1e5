"""Reads and writes issues, and the Projects that list them."""

import re
from collections.abc import Sequence

from cmux_team.adapters.github.comments import COMMENTS, Comment, all_comments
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
from cmux_team.system.gh import NotFound

BATCH_SIZE = 50

_LISTED = "id number url title state repository { id }"
_WHOLE = f"{_LISTED} body stateReason {COMMENTS}"
_ISSUE = repository_query("Issue", "$number: Int!", f"issue(number: $number) {{ {_WHOLE} }}")
_ISSUES = f"query Issues($ids: [ID!]!) {{ nodes(ids: $ids) {{ ... on Issue {{ {_WHOLE} }} }} }}"
_LABELLED = repository_query(
    "Labelled",
    "$label: String!, $after: String",
    f"issues(labels: [$label], states: OPEN, first: 100, after: $after) "
    f"{{ {PAGE_INFO} nodes {{ {_LISTED} }} }}",
)
_AUTHORED = repository_query(
    "Authored",
    "$login: String!, $after: String",
    "issues(filterBy: {createdBy: $login}, first: 100, after: $after) "
    f"{{ {PAGE_INFO} nodes {{ {_LISTED} body }} }}",
)
_PROJECT = "owner {{ ... on ProjectV2Owner {{ projectV2(number: $number) {{ {} }} }} }}"
_PROJECT_ID = repository_query("ProjectId", "$number: Int!", _PROJECT.format("id"))
_ITEMS = repository_query(
    "ProjectItems",
    "$number: Int!, $after: String",
    _PROJECT.format(
        f"items(first: 100, after: $after) "
        f"{{ {PAGE_INFO} nodes {{ content {{ ... on Issue {{ {_LISTED} }} }} }} }}"
    ),
)
_CLOSE = mutation("closeIssue", "issue { id }")
_CREATE = mutation("createIssue", f"issue {{ {_LISTED} }}")
_ADD_ITEM = mutation("addProjectV2ItemById", "item { id }")


class _Node(GraphQLModel):
    id: str


class Issue(GraphQLModel):
    """A list leaves out its body and comments. On a Project, whatever is no issue comes with no field."""

    id: str = ""
    number: int = 0
    url: str = ""
    title: str = ""
    state: str = ""
    repository: _Node | None = None
    body: str = ""
    state_reason: str | None = None
    comments: Connection[Comment] | None = None

    @property
    def is_open(self) -> bool:
        return self.state == "OPEN"


class _Item(GraphQLModel):
    content: Issue | None


def read_issue(session: Session, number: int) -> Issue:
    return session.query(_ISSUE, "repository.issue", Issue, number=number)


def issue_at(session: Session, url: str) -> Issue | None:
    """None if it is gone, or another repository's: a task file must not send our writes elsewhere."""
    match = re.fullmatch(r"(.+)/issues/([0-9]{1,9})/?", url)
    if not (match and (repo := parse_repo(match[1])) and repo.host == session.repo.host):
        return None
    ours = session.repo_id  # outside the `try`: a login that cannot see the repository proves nothing
    try:
        return (
            read_issue(session, int(match[2]))
            if repo == session.repo or session.id_of(repo) == ours
            else None
        )
    except NotFound:
        return None


def read_whole(session: Session, issues: Sequence[Issue]) -> list[Issue]:
    """The same issues with their bodies and comments, except any that was deleted or may not be read."""
    whole: list[Issue] = []
    for start in range(0, len(issues), BATCH_SIZE):
        ids = [issue.id for issue in issues[start : start + BATCH_SIZE]]
        found = session.query(_ISSUES, "nodes", list[Issue | None], ids=ids)
        whole += filter(None, found)
    return whole


def comments_on(session: Session, issue: Issue) -> list[Comment]:
    assert issue.comments, "a whole issue has them"
    return all_comments(session, "Issue", issue.id, issue.comments)


def labelled(session: Session, label: str) -> list[Issue]:
    """The open ones."""
    return session.paginate(_LABELLED, "repository.issues", Issue, label=label)


def authored(session: Session) -> list[Issue]:
    """Those opened under our login, with bodies. Not by search, whose index lags behind."""
    login = session.query("query Viewer { viewer { login } }", "viewer.login", str)
    return session.paginate(_AUTHORED, "repository.issues", Issue, login=login)


def on_project(session: Session, number: int) -> list[Issue]:
    """This repository's issues on a Project of its owner's, open or not, in the Project's order."""
    try:
        items = session.paginate(_ITEMS, "repository.owner.projectV2.items", _Item, number=number)
    except NotFound as error:
        raise TeamError(
            f"{error}\nGive the number in the URL of a Project of {session.repo.owner}'s."
        ) from None
    issues = (item.content for item in items if item.content)
    return [issue for issue in issues if issue.repository and issue.repository.id == session.repo_id]


def close_issue(session: Session, issue: Issue) -> None:
    session.mutate(_CLOSE, "closeIssue.issue.id", str, issueId=issue.id, stateReason="COMPLETED")


def create_issue(session: Session, title: str, body: str) -> Issue:
    return session.mutate(
        _CREATE, "createIssue.issue", Issue, repositoryId=session.repo_id, title=title, body=body
    )


def add_to_project(session: Session, number: int, issue: Issue) -> None:
    project = session.query(_PROJECT_ID, "repository.owner.projectV2.id", str, number=number)
    session.mutate(_ADD_ITEM, "addProjectV2ItemById.item.id", str, projectId=project, contentId=issue.id)
