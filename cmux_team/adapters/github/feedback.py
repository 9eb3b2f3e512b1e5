"""A pull request's feedback for the lead: failed CI checks, and comments by people with write access."""

import re
from collections.abc import Collection

from cmux_team.adapters.github.comments import all_comments, from_writers
from cmux_team.adapters.github.pulls import REVIEW_COMMENTS, REVIEWS, Pull, PullReview, ReviewComment
from cmux_team.adapters.github.session import PAGE_INFO, GraphQLModel, Nodes, Session, node_query
from cmux_team.errors import ToolError
from cmux_team.model.text import last_lines, without_terminal_escapes
from cmux_team.system.gh import RateLimited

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
        """GitHub Actions reports a job that timed out as cancelled. Only an annotation says why."""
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
