"""What a pull request has to tell its lead: failed checks, and the words of people with write access."""

import re
from collections.abc import Collection

from cmux_team.adapters.github.comments import all_comments, from_writers
from cmux_team.adapters.github.pulls import REMARKS, REVIEWS, Pull, Remark, Review
from cmux_team.adapters.github.session import PAGE_INFO, Session, Shape, on_node
from cmux_team.errors import ToolError
from cmux_team.model.text import last_lines
from cmux_team.system.gh import RateLimited

QUOTED_LOGS = 5
# A check that was cancelled, or waits for someone's consent, says nothing about the work.
FAILED = {"FAILURE", "TIMED_OUT", "STARTUP_FAILURE", "ERROR"}

_CHECKS = on_node(
    "Checks",
    "StatusCheckRollup",
    f"contexts(first: 100, after: $after) {{ {PAGE_INFO} nodes {{ "
    "... on CheckRun { id name conclusion detailsUrl title summary } "
    "... on StatusContext { id context state targetUrl description } } }",
)
_MORE_REVIEWS = on_node("MoreReviews", "PullRequest", f"reviews(first: 100, after: $after) {REVIEWS}")
_MORE_REMARKS = on_node("MoreRemarks", "PullRequestReview", f"comments(first: 100, after: $after) {REMARKS}")


class _Check(Shape):
    """A check run or, with the fields from `context` on, a commit status."""

    id: str
    name: str = ""
    conclusion: str | None = None
    details_url: str | None = None
    title: str | None = None
    summary: str | None = None
    context: str = ""
    state: str = ""
    target_url: str | None = None
    description: str | None = None


def failed_checks(session: Session, pull: Pull, heard: Collection[str]) -> dict[str, str]:
    """The evidence for each that has not been heard of, by its id."""
    if not (pull.is_red and pull.status_check_rollup):
        return {}
    checks = session.every(_CHECKS, "node.contexts", _Check, id=pull.status_check_rollup.id)
    failed = [
        check for check in checks if (check.conclusion or check.state) in FAILED and check.id not in heard
    ]
    return {check.id: _evidence(session, check, place < QUOTED_LOGS) for place, check in enumerate(failed)}


def new_comments(session: Session, pull: Pull, heard: Collection[str]) -> dict[str, str]:
    """By id. An approval asks for nothing, and a pending review has not been sent."""
    comments = all_comments(session, "PullRequest", pull.id, pull.comments)
    said = {each.id: str(each) for each in from_writers(session, (c for c in comments if c.id not in heard))}
    for review in session.every(_MORE_REVIEWS, "node.reviews", Review, pull.reviews, id=pull.id):
        is_asking = review.state in ("CHANGES_REQUESTED", "COMMENTED") and not review.is_minimized
        if is_asking and review.id not in heard and session.may_write(review.author):
            said[review.id] = _review_text(session, review)
    return said


def _review_text(session: Session, review: Review) -> str:
    assert review.author
    remarks = session.every(_MORE_REMARKS, "node.comments", Remark, review.comments, id=review.id)
    verb = "requested changes" if review.state == "CHANGES_REQUESTED" else "wrote"
    places = (
        f"{remark.path}:{remark.line or remark.original_line or 1}: {remark.body}"
        for remark in remarks
        if not remark.is_minimized
    )
    return "\n".join(filter(None, [f"{review.author.login} {verb}:", review.body.strip(), *places]))


def _evidence(session: Session, check: _Check, with_log: bool) -> str:
    headline = f"{check.name or check.context}: {(check.conclusion or check.state).lower()}"
    url = check.details_url or check.target_url
    job = re.search(r"/actions/runs/\d+/job/(\d+)", url or "")
    log = _log_tail(session, job[1]) if job and with_log else ""
    return "\n".join(
        filter(None, [headline, url, check.title, (check.summary or "")[:2000], check.description, log])
    )


def _log_tail(session: Session, job: str) -> str:
    """Up to its last error: what follows that is the runner tidying up."""
    try:
        log = session.get(f"actions/jobs/{job}/logs")
    except RateLimited:
        raise
    except ToolError as error:
        return f"(Its log could not be read. {error})"
    before, error_mark, after = log.rpartition("##[error]")
    told = before + error_mark + after.partition("\n")[0] if error_mark else log
    return re.sub(r"(?m)^\ufeff?\d{4}-\S+Z ?|\x1b\[[\d;]*m", "", last_lines(told, 80))
