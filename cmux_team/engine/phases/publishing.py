"""`delivery: "pr"`: the checked branch becomes one pull request, and the task waits for it."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from anyio import to_thread

from cmux_team.adapters.github.feedback import failed_checks, new_comments
from cmux_team.adapters.github.idempotency import fenced, mark, without_closing_words
from cmux_team.adapters.github.polling import PollBackoff, last_push
from cmux_team.adapters.github.pulls import Pull, find_pull, open_pull, read_pull
from cmux_team.adapters.github.session import Session
from cmux_team.engine.job import Job
from cmux_team.engine.office import PASSING
from cmux_team.engine.phases.checks import verify
from cmux_team.engine.repository.committing import merge
from cmux_team.engine.repository.pushing import follow, keep_unmerged, push
from cmux_team.engine.setback import Setback
from cmux_team.errors import ToolError
from cmux_team.model.run import Phase
from cmux_team.model.task import Deliverable, RunResult, Status
from cmux_team.model.text import one_line
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import read_seen_feedback, save_seen_feedback
from cmux_team.store.runs import AgentFiles
from cmux_team.store.summaries import read_output
from cmux_team.system.gh import Unavailable

T = TypeVar("T")

MAX_PULL_TITLE = 256
QUOTED_FEEDBACK = 60_000


async def publish(job: Job) -> Phase:
    office, pace = job.office, PollBackoff(job.team)
    if await job.has_changed():
        return Phase.COMMITTING
    await verify(job)
    while True:
        await office.until(lambda: pace.is_due(None if job.run.pull_request else last_push(job.team)))
        pace.calls = sum(run.phase is Phase.PUBLISHING for run in office.runs.values())
        try:
            outcome = await _look(job, await _call(Session, job.team, office.settings))
        except PASSING as error:
            reason = f"{error}\nThe pull request is tried again by itself."
            outcome = Wait(reason, AttentionKind.GITHUB, shared=isinstance(error, Unavailable))
        if isinstance(outcome, Phase):
            return outcome
        job.wait_for(outcome)


async def _look(job: Job, session: Session) -> Phase | Wait:
    """Do the one thing that the pull request calls for now."""
    run, head = job.run, job.snapshot.head
    _remember(job, run.pull_request or await _call(find_pull, session, run.branch, _mark(job)))
    pull = await _call(read_pull, session, run.pull_request) if run.pull_request else None
    if pull and pull.state == "MERGED":
        return await _close(job, session, pull)
    if pull and pull.state == "CLOSED":
        return job.finish(RunResult(Status.ABORTED, f"{pull.url} was closed without being merged."))
    if not pull or pull.head_ref_oid != head:
        if theirs := await _call(push, session.remote, job.worktree, head, job.snapshot.base):
            await _follow_base(job, session)
            return await _take_in(job, theirs, f"{session.remote.name}/{run.branch}")
        _remember(job, run.pull_request or await _call(_open, job, session))
        return Wait(f"{run.pull_request} to be merged")  # what GitHub has said so far is of an older commit
    if pull.mergeable == "CONFLICTING":
        tip = await _follow_base(job, session)
        if tip and not await to_thread.run_sync(job.worktree.git.contains, head, tip):
            return await _take_in(job, tip, f"{session.remote.name}/{run.base}")
    await _pass_on_feedback(job, session, pull)
    if pull.is_red:
        remedy = "Run it again on GitHub, comment there with what to change, or merge it as it is."
        return Wait(
            f"CI is red on {pull.url}, with nothing new for its lead to mend. {remedy}", AttentionKind.CI
        )
    return Wait(f"{pull.url} to be merged")


async def _call(function: Callable[..., T], *args: object) -> T:
    """An abort does not wait for the network."""
    return await to_thread.run_sync(partial(function, *args), abandon_on_cancel=True)


def _mark(job: Job) -> str:
    """Of this run, so that a restarted task is not ended again by the pull request that was closed."""
    return mark("pull-request", job.run.id, job.run.history[0][1])


def _remember(job: Job, url: str) -> None:
    if url != job.run.pull_request:
        job.run.pull_request = url
        job.note(f"Pull request: {url}")
        job.save()


def _open(job: Job, session: Session) -> str:
    run = job.run
    body = render_message(
        job.team,
        "github",
        "pull-request",
        text=without_closing_words(read_output(AgentFiles(job.team, run.lead_id).output).strip()),
        task=run.id,
        closes=f"Closes {run.task.issue}" if run.task.issue else "",
        notes="\n".join(f"- {note}" for note in run.notes),
    )
    title = one_line(run.task.title, MAX_PULL_TITLE)
    return open_pull(session, _mark(job), branch=run.branch, base=run.base, title=title, body=body)


async def _follow_base(job: Job, session: Session) -> str | None:
    """The remote base's commit. The local base is brought up to it where that harms nobody."""
    base = job.run.base
    if tip := await _call(session.remote.fetch, base):
        async with job.office.locks[f"queue {base}"]:
            await to_thread.run_sync(session.remote.track, base, tip)
            if not await to_thread.run_sync(follow, job.worktree, tip):
                job.note(f"{base} could not be fast-forwarded to {session.remote.name}'s. Run `git pull`.")
    return tip


async def _take_in(job: Job, commit: str, name: str) -> Phase:
    """A conflict goes to the lead from here. A clean merge needs only the check."""
    await to_thread.run_sync(merge, job.worktree, commit, name, job.office.settings.check_timeout)
    await job.catch_up()
    return Phase.CHECKING


async def _pass_on_feedback(job: Job, session: Session, pull: Pull) -> None:
    run = job.run
    # What was meant for a setback that a kill kept from being recorded has not been heard.
    heard = {
        key: number for key, number in read_seen_feedback(job.team, run.id).items() if number <= run.setbacks
    }
    if news := await _call(new_comments, session, pull, heard):
        edition, cause = "comments", f"there are comments on {pull.url}"
    elif news := await _call(failed_checks, session, pull, heard):
        edition, cause = "ci", f"CI failed on {pull.url}"
    else:
        return
    news = _as_much_as_fits(news)
    save_seen_feedback(job.team, run.id, heard | dict.fromkeys(news, run.setbacks + 1))
    raise Setback(edition, cause, fenced("\n\n".join(news.values())), costs_attempt=edition == "ci")


def _as_much_as_fits(news: dict[str, str]) -> dict[str, str]:
    """The rest stays unheard, for the next time round."""
    taken: dict[str, str] = {}
    for key, text in news.items():
        if taken and sum(map(len, [text, *taken.values()])) > QUOTED_FEEDBACK:
            break
        taken[key] = text
    return taken


async def _close(job: Job, session: Session, pull: Pull) -> Phase:
    """A dependant's worktree merges the commit, so it has to be here even if the base cannot follow."""
    run = job.run
    if not pull.merge_commit:
        raise ToolError(f"GitHub has not said yet which commit {pull.url} became.")
    await _follow_base(job, session)
    if pull.base_ref_name != run.base:
        await _call(session.remote.fetch, pull.base_ref_name)
    journal = f"Merged into {pull.base_ref_name} through {pull.url}."
    if rest := await to_thread.run_sync(keep_unmerged, job.worktree, job.snapshot.head, pull.head_ref_oid):
        journal += f" Later work was not part of that, and is kept on branch {rest}."
    work = Deliverable("pr", run.branch, pull.merge_commit.oid, pr_url=pull.url)
    return job.finish(RunResult(Status.CLOSED, journal, work))
