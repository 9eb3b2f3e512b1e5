"""Finds, opens and reads a task's pull request."""

from cmux_team.adapters.github.comments import COMMENTS, Comment
from cmux_team.adapters.github.idempotency import marked
from cmux_team.adapters.github.session import PAGE_INFO, Actor, Page, Session, Shape, in_repository, mutation

REMARKS = f"{{ {PAGE_INFO} nodes {{ body path line originalLine isMinimized }} }}"
_REVIEW = f"id state body author {{ login }} isMinimized comments(first: 100) {REMARKS}"
REVIEWS = f"{{ {PAGE_INFO} nodes {{ {_REVIEW} }} }}"
_PULL = in_repository(
    "Pull",
    "$number: Int!",
    "pullRequest(number: $number) { id url state mergeable headRefOid baseRefName mergeCommit { oid } "
    f"statusCheckRollup {{ id state }} {COMMENTS} reviews(first: 100) {REVIEWS} }}",
)
_FROM_BRANCH = in_repository(
    "PullsFrom",
    "$branch: String!, $after: String",
    "pullRequests(headRefName: $branch, first: 100, after: $after) "
    f"{{ {PAGE_INFO} nodes {{ url state body isCrossRepository }} }}",
)
_OPEN = mutation("createPullRequest", "pullRequest { url }")


class Remark(Shape):
    """A review's comment on a place in the code."""

    body: str
    path: str
    line: int | None
    original_line: int | None
    is_minimized: bool


class Review(Shape):
    id: str
    state: str
    body: str
    author: Actor | None
    is_minimized: bool
    comments: Page[Remark]


class Rollup(Shape):
    """All the checks on the head commit."""

    id: str
    state: str


class _Commit(Shape):
    oid: str


class Pull(Shape):
    id: str
    url: str
    state: str
    mergeable: str
    head_ref_oid: str
    base_ref_name: str
    merge_commit: _Commit | None
    status_check_rollup: Rollup | None
    comments: Page[Comment]
    reviews: Page[Review] | None

    @property
    def is_red(self) -> bool:
        return self.status_check_rollup is not None and self.status_check_rollup.state in ("FAILURE", "ERROR")


class _Listed(Shape):
    url: str
    state: str
    body: str
    is_cross_repository: bool


def read_pull(session: Session, url: str) -> Pull:
    return session.ask(_PULL, "repository.pullRequest", Pull, number=int(url.rpartition("/")[2]))


def find_pull(session: Session, branch: str, mark: str) -> str:
    """The one with this mark, or else an open one from the branch. A fork's branch can have the same name."""
    listed = session.every(_FROM_BRANCH, "repository.pullRequests", _Listed, branch=branch)
    ours = [pull for pull in listed if not pull.is_cross_repository]
    return next((pull.url for pull in ours if pull.body.startswith(mark) or pull.state == "OPEN"), "")


def open_pull(session: Session, mark: str, *, branch: str, base: str, title: str, body: str) -> str:
    """Returns its URL, whether it is new or was there already."""
    with session.writing():
        return find_pull(session, branch, mark) or session.write(
            *(_OPEN, "createPullRequest.pullRequest.url", str),
            repositoryId=session.repo_id,
            headRefName=branch,
            baseRefName=base,
            title=title,
            body=marked(mark, body),
        )
