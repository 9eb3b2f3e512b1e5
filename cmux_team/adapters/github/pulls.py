"""A task's pull request: opens and reads it, says what holds it up, and collects its feedback."""

import re
from collections.abc import Collection

from cmux_team.adapters.github.comments import COMMENTS, Comment, all_comments, from_writers, with_marker
from cmux_team.adapters.github.session import (
    PAGE_INFO,
    Actor,
    Connection,
    GraphQLModel,
    Nodes,
    Session,
    mutation,
    node_query,
    repository_query,
)
from cmux_team.errors import ToolError
from cmux_team.model.text import last_lines, one_line, without_terminal_escapes
from cmux_team.system.gh import RateLimited

REVIEW_COMMENTS = f"{{ {PAGE_INFO} nodes {{ body path line originalLine isMinimized }} }}"
_REVIEW = f"id state body author {{ login }} isMinimized comments(first: 100) {REVIEW_COMMENTS}"
REVIEWS = f"{{ {PAGE_INFO} nodes {{ {_REVIEW} }} }}"
_PULL = repository_query(
    "Pull",
    "$number: Int!",
    f"""pullRequest(number: $number) {{
        id url state isDraft headRefOid baseRefName mergeCommit {{ oid }}
        mergeable mergeStateStatus reviewDecision isInMergeQueue
        statusCheckRollup {{ id state }}
        {COMMENTS}
        reviews(first: 100) {REVIEWS}
        lastRemoval: timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) {{ nodes {{
            ... on RemovedFromMergeQueueEvent {{
                id reason beforeCommit {{ statusCheckRollup {{ id state }} }}
            }}
        }} }}
        lastRemovalOrPush: timelineItems(
            last: 1,
            itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT, PULL_REQUEST_COMMIT, HEAD_REF_FORCE_PUSHED_EVENT]
        ) {{ nodes {{ ... on Node {{ id }} }} }}
    }}""",
)
_PULLS_FROM_BRANCH = repository_query(
    "PullsFrom",
    "$branch: String!, $after: String",
    "pullRequests(headRefName: $branch, first: 100, after: $after) "
    f"{{ {PAGE_INFO} nodes {{ url state body isCrossRepository }} }}",
)
_CREATE_PULL = mutation("createPullRequest", "pullRequest { url }")

MAX_LOGS = 5
MAX_LOG_LINES = 80
MAX_SUMMARY = 2000
# A check that a person cancelled, or that waits for approval, says nothing about the work.
FAILED_RESULTS = {"FAILURE", "TIMED_OUT", "STARTUP_FAILURE", "ERROR"}

_CHECKS = node_query(
    "Checks",
    "StatusCheckRollup",
    f"""contexts(first: 100, after: $after) {{ {PAGE_INFO} nodes {{
        ... on CheckRun {{
            id name conclusion detailsUrl title summary annotations(first: 100) {{ nodes {{ message }} }}
        }}
        ... on StatusContext {{ id context state targetUrl description }}
    }} }}""",
)
_MORE_REVIEWS = node_query("MoreReviews", "PullRequest", f"reviews(first: 100, after: $after) {REVIEWS}")
_MORE_REVIEW_COMMENTS = node_query(
    "MoreReviewComments", "PullRequestReview", f"comments(first: 100, after: $after) {REVIEW_COMMENTS}"
)
_ACTIONS_JOB_URL = re.compile(r"/actions/runs/\d+/job/(\d+)")
_LOG_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\S+Z ?", re.MULTILINE)


class ReviewComment(GraphQLModel):
    """A review's comment on a line of code."""

    body: str
    path: str
    line: int | None
    original_line: int | None
    is_minimized: bool


class PullReview(GraphQLModel):
    id: str
    state: str
    body: str
    author: Actor | None
    is_minimized: bool
    comments: Connection[ReviewComment]


class CheckRollup(GraphQLModel):
    """The combined state of all CI checks on one commit."""

    id: str
    state: str

    @property
    def is_red(self) -> bool:
        return self.state in ("FAILURE", "ERROR")


class _MergeCommit(GraphQLModel):
    oid: str


class _QueueCommit(GraphQLModel):
    status_check_rollup: CheckRollup | None


class _TimelineEvent(GraphQLModel):
    id: str


class _QueueRemoval(_TimelineEvent):
    reason: str | None  # free text in the schema, such as "failed_checks", "manual" or "merged"
    before_commit: _QueueCommit | None  # the temporary merge that the queue tested


class Pull(GraphQLModel):
    id: str
    url: str
    state: str
    is_draft: bool
    head_ref_oid: str
    base_ref_name: str
    merge_commit: _MergeCommit | None
    mergeable: str
    merge_state_status: str
    review_decision: str | None
    is_in_merge_queue: bool
    status_check_rollup: CheckRollup | None
    comments: Connection[Comment]
    reviews: Connection[PullReview] | None
    last_removal: Nodes[_QueueRemoval]
    last_removal_or_push: Nodes[_TimelineEvent]
    forbidden: str = ""  # set by `read_pull`, if the token could read only a part

    @property
    def is_red(self) -> bool:
        """Whether CI has failed on the head commit."""
        return self.status_check_rollup is not None and self.status_check_rollup.is_red

    @property
    def is_behind(self) -> bool:
        """Whether GitHub requires the base to be merged in. A push would take it out of the merge queue."""
        return self.merge_state_status == "BEHIND" and not self.is_in_merge_queue

    @property
    def obstacle(self) -> str:
        """Why a person must act before it can be merged, and what to do. Empty if there is no such reason."""
        if self.state != "OPEN" or self.is_in_merge_queue:
            return ""
        if self.forbidden:
            return f"Only a part of {self.url} can be read. {self.forbidden}"
        is_ci_running = self.status_check_rollup is not None and self.status_check_rollup.state == "PENDING"
        if is_ci_running or self.is_red:  # GitHub says BLOCKED for these too
            return ""
        if removal := self._queue_removal:
            reason = one_line(removal.reason or "no reason given", 200).replace("_", " ").lower()
            return f"{self.url} was removed from GitHub's merge queue ({reason}). Add it to the queue again."
        return self._blocked_reason() if self.merge_state_status == "BLOCKED" else ""

    @property
    def red_rollups(self) -> list[CheckRollup]:
        """The failed CI runs of the current work: on the head commit, and in GitHub's merge queue."""
        rollups = [self.status_check_rollup]
        removal = self._queue_removal
        if removal and removal.before_commit:
            is_after_last_push = removal.id in [event.id for event in self.last_removal_or_push.items]
            is_manual = (removal.reason or "").lower() == "manual"
            if is_after_last_push and not is_manual:
                rollups.append(removal.before_commit.status_check_rollup)
        return [rollup for rollup in rollups if rollup and rollup.is_red]

    @property
    def _queue_removal(self) -> _QueueRemoval | None:
        """The event that left it outside GitHub's merge queue. A successful merge makes such an event too."""
        if self.is_in_merge_queue or not self.last_removal.items:
            return None
        removal = self.last_removal.items[-1]
        return None if (removal.reason or "").lower() == "merged" else removal

    def _blocked_reason(self) -> str:
        if self.is_draft:
            return f"{self.url} is a draft. Mark it as ready for review."
        if self.review_decision == "REVIEW_REQUIRED":
            return f"{self.url} needs an approving review. Review it, or ask someone who can."
        if self.review_decision == "CHANGES_REQUESTED":
            return f"A reviewer has requested changes on {self.url}. Ask them to review it again."
        return (
            f"A rule of {self.base_ref_name} blocks {self.url}, such as a required check that has not run "
            "or an unresolved conversation. Open it on GitHub to see which."
        )


class _ListedPull(GraphQLModel):
    url: str
    state: str
    body: str
    is_cross_repository: bool


def read_pull(session: Session, url: str) -> Pull:
    number = int(url.rpartition("/")[2])
    earlier = len(session.forbidden)
    pull = session.query(_PULL, "repository.pullRequest", Pull, number=number)
    pull.forbidden = "\n".join(session.forbidden[earlier:])
    return pull


def find_pull(session: Session, branch: str, marker: str) -> str:
    """The URL of the branch's pull request that has this marker or is open. Empty if there is none."""
    for pull in session.paginate(_PULLS_FROM_BRANCH, "repository.pullRequests", _ListedPull, branch=branch):
        if pull.is_cross_repository:  # a fork's branch can have the same name
            continue
        if pull.body.startswith(marker) or pull.state == "OPEN":
            return pull.url
    return ""


def open_pull(session: Session, marker: str, *, branch: str, base: str, title: str, body: str) -> str:
    """Open the pull request unless it exists, and return its URL."""
    with session.writing():
        if url := find_pull(session, branch, marker):
            return url
        return session.mutate(
            _CREATE_PULL,
            "createPullRequest.pullRequest.url",
            str,
            repositoryId=session.repo_id,
            headRefName=branch,
            baseRefName=base,
            title=title,
            body=with_marker(marker, body),
        )


class _Annotation(GraphQLModel):
    message: str


class _CiCheck(GraphQLModel):
    """A check run or, with the fields from `context` on, a commit status."""

    id: str
    name: str = ""
    conclusion: str | None = None
    details_url: str | None = None
    title: str | None = None
    summary: str | None = None
    annotations: Nodes[_Annotation] | None = None
    context: str = ""
    state: str = ""
    target_url: str | None = None
    description: str | None = None

    @property
    def result(self) -> str:
        """How the check ended.

        GitHub Actions calls a time-out "cancelled", and only an annotation says why.
        """
        if self.conclusion == "CANCELLED" and self.annotations:
            messages = [annotation.message for annotation in self.annotations.items]
            if any("exceeded the maximum execution time" in message for message in messages):
                return "TIMED_OUT"
        return self.conclusion or self.state


def failed_checks(session: Session, pull: Pull, seen: Collection[str]) -> dict[str, str]:
    """A report on each failed check that is not in `seen`, by id. This includes GitHub's merge queue."""
    earlier = len(session.forbidden)
    reports: dict[str, str] = {}
    for rollup in pull.red_rollups:
        for check in session.paginate(_CHECKS, "node.contexts", _CiCheck, id=rollup.id):
            if check.result not in FAILED_RESULTS or check.id in seen:
                continue
            report = _describe_check(session, check, with_log=len(reports) < MAX_LOGS)
            if rollup != pull.status_check_rollup:
                report = f"In GitHub's merge queue, merged with the latest {pull.base_ref_name}:\n{report}"
            reports[check.id] = report
    if not reports and session.forbidden[earlier:]:
        raise ToolError(f"CI failed on {pull.url}, but not every check can be read. {session.forbidden[-1]}")
    return reports


def new_comments(session: Session, pull: Pull, seen: Collection[str]) -> dict[str, str]:
    """The text of each comment and review that is not in `seen`, by id."""
    comments = all_comments(session, "PullRequest", pull.id, pull.comments)
    unseen = [comment for comment in comments if comment.id not in seen]
    texts = {comment.id: str(comment) for comment in from_writers(session, unseen)}
    for review in session.paginate(_MORE_REVIEWS, "node.reviews", PullReview, pull.reviews, id=pull.id):
        # An approval asks for nothing, and a pending review has not been sent.
        needs_action = review.state in ("CHANGES_REQUESTED", "COMMENTED") and not review.is_minimized
        if needs_action and review.id not in seen and session.has_write_access(review.author):
            texts[review.id] = _describe_review(session, review)
    return texts


def _describe_review(session: Session, review: PullReview) -> str:
    assert review.author
    verb = "requested changes" if review.state == "CHANGES_REQUESTED" else "wrote"
    lines = [f"{review.author.login} {verb}:", review.body.strip()]
    for comment in session.paginate(
        _MORE_REVIEW_COMMENTS, "node.comments", ReviewComment, review.comments, id=review.id
    ):
        if not comment.is_minimized:
            line_number = comment.line or comment.original_line or 1
            lines.append(f"{comment.path}:{line_number}: {comment.body}")
    return "\n".join(filter(None, lines))


def _describe_check(session: Session, check: _CiCheck, *, with_log: bool) -> str:
    url = check.details_url or check.target_url or ""
    result = check.result.lower().replace("_", " ")
    summary = (check.summary or "")[:MAX_SUMMARY]
    lines = [f"{check.name or check.context}: {result}", url, check.title, summary, check.description]
    job = _ACTIONS_JOB_URL.search(url)
    if job and with_log:
        lines.append(_log_tail(session, job[1]))
    return "\n".join(filter(None, lines))


def _log_tail(session: Session, job_id: str) -> str:
    """The lines up to the last error, as plain text. After that error the runner only cleans up."""
    try:
        log = session.job_log(job_id)
    except RateLimited:
        raise
    except ToolError as error:
        return f"(Its log could not be read. {error})"
    before, error_tag, after = log.rpartition("##[error]")
    if error_tag:
        log = before + error_tag + after.partition("\n")[0]
    log = without_terminal_escapes(log)
    return last_lines(_LOG_TIMESTAMP.sub("", log), MAX_LOG_LINES)
