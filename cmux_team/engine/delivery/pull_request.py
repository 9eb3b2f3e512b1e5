"""`delivery: "pr"`: the checked branch becomes one pull request, and the task waits for it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from anyio import to_thread

from cmux_team.adapters.github.feedback import failed_checks, new_comments
from cmux_team.adapters.github.idempotency import fenced, marker_for, without_closing_words
from cmux_team.adapters.github.polling import PollBackoff, last_push
from cmux_team.adapters.github.pulls import Pull, find_pull, open_pull, read_pull
from cmux_team.adapters.github.session import Session
from cmux_team.adapters.workspace.pushing import fast_forward_base, keep_unmerged, push
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine import judging
from cmux_team.engine.running_task import RunningTask
from cmux_team.errors import RETRYABLE_ERRORS, ToolError
from cmux_team.model.candidate import Objection, ReworkReason, ReworkRequired
from cmux_team.model.run import Phase
from cmux_team.model.task import Deliverable, RunResult, Status
from cmux_team.model.text import one_line
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import read_seen_feedback, save_seen_feedback
from cmux_team.system.gh import Unavailable

T = TypeVar("T")

MAX_PULL_TITLE = 256
QUOTED_FEEDBACK = 60_000


async def publish(task: RunningTask) -> None:
    """Returns when the task has ended, or has a new candidate for the gates."""
    live, backoff = task.live, PollBackoff(task.live.team)
    await task.enter(Phase.PUBLISHING)
    while task.run.phase is Phase.PUBLISHING:
        await live.changes.wait_for(
            lambda: backoff.is_due(None if task.run.pull_request else last_push(live.team))
        )
        backoff.calls = live.index.assigned_count  # they all share GitHub's rate limit
        try:
            wait = await _poll(task, await _call(Session, live.team, live.settings))
        except RETRYABLE_ERRORS as error:
            reason = f"{error}\nThe pull request is tried again by itself."
            wait = Wait(reason, AttentionKind.GITHUB, shared=isinstance(error, Unavailable))
        if wait:
            await task.wait(wait)


async def _poll(task: RunningTask, session: Session) -> Wait | None:
    """Do the one thing that the pull request calls for now. None if that has ended this phase."""
    run = task.run
    await _record_url(task, run.pull_request or await _call(find_pull, session, run.branch, _marker(task)))
    pull = await _call(read_pull, session, run.pull_request) if run.pull_request else None
    if pull and pull.state == "MERGED":
        await task.finish(await _merged_result(task, session, pull))
    elif pull and pull.state == "CLOSED":
        await task.finish(RunResult(Status.ABORTED, f"{pull.url} was closed without being merged."))
    elif not pull or pull.head_ref_oid != task.candidate.head:
        return await _push(task, session)
    elif not (
        (pull.mergeable == "CONFLICTING" or pull.is_behind) and await _merge_remote_base(task, session)
    ):
        await _send_feedback_to_lead(task, session, pull)
        return _wait_for_merge(pull)
    return None


def _wait_for_merge(pull: Pull) -> Wait:
    if pull.is_red:
        remedy = "Run it again on GitHub, comment there with what to change, or merge it as it is."
        return Wait(
            f"CI is red on {pull.url}, with nothing new for its lead to fix. {remedy}", AttentionKind.CI
        )
    return Wait(pull.obstacle, AttentionKind.GITHUB) if pull.obstacle else Wait(f"{pull.url} to be merged")


async def _call(function: Callable[..., T], *args: object) -> T:
    """An abort does not wait for the network."""
    return await to_thread.run_sync(partial(function, *args), abandon_on_cancel=True)


def _marker(task: RunningTask) -> str:
    """Of this run, so that a restarted task is not ended again by the pull request that was closed."""
    return marker_for("pull-request", task.run.id, task.run.history[0][1])


async def _record_url(task: RunningTask, url: str) -> None:
    if url != task.run.pull_request:
        task.run.pull_request = url
        task.note(f"Pull request: {url}")
        await task.save()


async def _push(task: RunningTask, session: Session) -> Wait | None:
    run = task.run
    if not judging.may_land(task, task.events):  # a gate was turned on while the task waited
        await task.enter(Phase.COMMITTING)
        return None
    if theirs := await _call(push, session.remote, run, task.candidate, task.live.settings):
        await _follow_remote_base(task, session)
        await _merge_remote(task, theirs, f"{session.remote.name}/{run.branch}")
        return None
    await _record_url(task, run.pull_request or await _call(_open, task, session))
    return Wait(f"{run.pull_request} to be merged")  # what GitHub has said so far is about an older commit


def _open(task: RunningTask, session: Session) -> str:
    run = task.run
    body = render_message(
        task.live.team,
        "github",
        "pull-request",
        text=without_closing_words(task.lead_report.strip()),
        task=run.id,
        closes=f"Closes {run.task.issue}" if run.task.issue else "",
        notes="\n".join(f"- {note}" for note in run.notes),
    )
    title, body = one_line(run.task.title, MAX_PULL_TITLE), hide_secrets(task.live.settings, body)
    return open_pull(session, _marker(task), branch=run.branch, base=run.base, title=title, body=body)


async def _follow_remote_base(task: RunningTask, session: Session) -> str | None:
    """The remote base's commit. The local base is fast-forwarded to it where that harms nobody."""
    run, remote = task.run, session.remote
    if tip := await _call(remote.fetch, run.base):
        async with task.queue.lock:
            await to_thread.run_sync(remote.track, run.base, tip)
            if not await to_thread.run_sync(fast_forward_base, remote.git, run, tip):
                task.note(f"{run.base} could not be fast-forwarded to {remote.name}'s. Run `git pull`.")
    return tip


async def _merge_remote_base(task: RunningTask, session: Session) -> bool:
    """False if the work has it already."""
    tip = await _follow_remote_base(task, session)
    if not tip or await to_thread.run_sync(session.remote.git.contains, task.candidate.head, tip):
        return False
    await _merge_remote(task, tip, f"{session.remote.name}/{task.run.base}")
    return True


async def _merge_remote(task: RunningTask, commit: str, name: str) -> None:
    """A conflict goes to the lead from here."""
    await task.workspace.merge(commit, name)
    await task.enter(Phase.COMMITTING)


async def _send_feedback_to_lead(task: RunningTask, session: Session, pull: Pull) -> None:
    run, team = task.run, task.live.team
    # Feedback with a higher number was meant for a rework that a kill kept from being recorded.
    seen = {
        key: number for key, number in read_seen_feedback(team, run.id).items() if number <= run.rework_count
    }
    if feedback := await _call(new_comments, session, pull, seen):
        reason, cause = ReworkReason.COMMENTS, f"there are comments on {pull.url}"
    elif feedback := await _call(failed_checks, session, pull, seen):
        reason, cause = ReworkReason.CI, f"CI failed on {pull.url}"
    else:
        return
    feedback = _as_much_as_fits(feedback)
    await task.live.write(
        save_seen_feedback, team, run.id, seen | dict.fromkeys(feedback, run.rework_count + 1)
    )
    evidence = fenced("\n\n".join(feedback.values()))
    raise ReworkRequired(Objection(reason, cause, evidence, costs_attempt=reason is ReworkReason.CI))


def _as_much_as_fits(feedback: dict[str, str]) -> dict[str, str]:
    """The rest is sent the next time."""
    taken: dict[str, str] = {}
    for key, text in feedback.items():
        if taken and sum(map(len, [text, *taken.values()])) > QUOTED_FEEDBACK:
            break
        taken[key] = text
    return taken


async def _merged_result(task: RunningTask, session: Session, pull: Pull) -> RunResult:
    """A dependant's worktree merges the commit, so it has to be fetched even if the base cannot follow."""
    run, remote = task.run, session.remote
    if not pull.merge_commit:
        raise ToolError(f"GitHub has not said yet which commit {pull.url} became.")
    await _follow_remote_base(task, session)
    if pull.base_ref_name != run.base:
        await _call(remote.fetch, pull.base_ref_name)
    journal = f"Merged into {pull.base_ref_name} through {pull.url}."
    if branch := await to_thread.run_sync(keep_unmerged, remote, run, task.candidate.head, pull.head_ref_oid):
        journal += f" Later work was not part of that, and is kept on branch {branch}."
    return RunResult(
        Status.CLOSED, journal, Deliverable("pr", run.branch, pull.merge_commit.oid, pr_url=pull.url)
    )
