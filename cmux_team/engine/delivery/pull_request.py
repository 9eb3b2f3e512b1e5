"""`delivery: "pr"`: the checked branch becomes one pull request, and the task waits for it."""

from cmux_team.engine import judging
from cmux_team.engine.ports import PullRequest
from cmux_team.engine.running_task import RunningTask
from cmux_team.errors import RETRYABLE_ERRORS, ToolError, Unavailable
from cmux_team.model.candidate import Objection, ReworkReason, ReworkRequired
from cmux_team.model.pull_request import PullStatus
from cmux_team.model.run import Phase
from cmux_team.model.task import Deliverable, RunResult, Status
from cmux_team.model.text import fenced
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.github import read_seen_feedback, save_seen_feedback

QUOTED_FEEDBACK = 60_000


async def publish(task: RunningTask) -> None:
    """Returns when the task has ended, or has a new candidate for the gates."""
    forge = task.ports.open_forge()
    await task.enter(Phase.PUBLISHING)
    while task.run.phase is Phase.PUBLISHING:
        await forge.wait_for_poll(task.run)
        try:
            wait = await _poll(task, await forge.pull_request(task.run))
        except RETRYABLE_ERRORS as error:
            reason = f"{error}\nThe pull request is tried again by itself."
            wait = Wait(reason, AttentionKind.GITHUB, shared=isinstance(error, Unavailable))
        if wait:
            await task.wait(wait)


async def _poll(task: RunningTask, request: PullRequest) -> Wait | None:
    """Do the one thing that the pull request calls for now. None if that has ended this phase."""
    run = task.run
    await _record_url(task, run.pull_request or await request.find())
    pull = await request.read(run.pull_request) if run.pull_request else None
    if pull and pull.is_merged:
        await task.finish(await _merged_result(task, request, pull))
    elif pull and pull.is_closed:
        await task.finish(RunResult(Status.ABORTED, f"{pull.url} was closed without being merged."))
    elif not pull or pull.head != task.candidate.head:
        return await _push(task, request)
    elif not (pull.needs_base and await _merge_remote_base(task, request)):
        await _send_feedback_to_lead(task, request, pull)
        return _wait_for_merge(pull)
    return None


def _wait_for_merge(pull: PullStatus) -> Wait:
    if pull.is_red:
        remedy = "Run it again on GitHub, comment there with what to change, or merge it as it is."
        return Wait(
            f"CI is red on {pull.url}, with nothing new for its lead to fix. {remedy}", AttentionKind.CI
        )
    return Wait(pull.obstacle, AttentionKind.GITHUB) if pull.obstacle else Wait(f"{pull.url} to be merged")


async def _record_url(task: RunningTask, url: str) -> None:
    if url != task.run.pull_request:
        task.run.pull_request = url
        task.note(f"Pull request: {url}")
        await task.save()


async def _push(task: RunningTask, request: PullRequest) -> Wait | None:
    run = task.run
    if not judging.may_land(task, task.events):  # a gate was turned on while the task waited
        await task.enter(Phase.COMMITTING)
        return None
    if theirs := await request.push(task.candidate):
        await _follow_remote_base(task, request)
        await _merge_remote(task, theirs, f"{request.remote_name}/{run.branch}")
        return None
    await _record_url(task, run.pull_request or await request.open(task.lead_report))
    return Wait(f"{run.pull_request} to be merged")  # what GitHub has said so far is about an older commit


async def _follow_remote_base(task: RunningTask, request: PullRequest) -> str | None:
    """The remote base's commit. The local base is fast-forwarded to it where that harms nobody."""
    run = task.run
    if tip := await request.fetch(run.base):
        async with task.queue.lock:
            if not await request.fast_forward_base(tip):
                task.note(
                    f"{run.base} could not be fast-forwarded to {request.remote_name}'s. Run `git pull`."
                )
    return tip


async def _merge_remote_base(task: RunningTask, request: PullRequest) -> bool:
    """Merge the remote base into the work. Return False if the work has it already."""
    tip = await _follow_remote_base(task, request)
    if not tip or await request.contains(task.candidate.head, tip):
        return False
    await _merge_remote(task, tip, f"{request.remote_name}/{task.run.base}")
    return True


async def _merge_remote(task: RunningTask, commit: str, name: str) -> None:
    """Merge a remote commit into the work. A conflict goes to the lead."""
    await task.workspace.merge(commit, name)
    await task.enter(Phase.COMMITTING)


async def _send_feedback_to_lead(task: RunningTask, request: PullRequest, pull: PullStatus) -> None:
    run, team = task.run, task.live.team
    # Feedback with a higher number was meant for a rework that a kill kept from being recorded.
    seen = {
        key: number for key, number in read_seen_feedback(team, run.id).items() if number <= run.rework_count
    }
    if feedback := await request.new_comments(seen):
        reason, cause = ReworkReason.COMMENTS, f"there are comments on {pull.url}"
    elif feedback := await request.failed_checks(seen):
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
    """The feedback that fits in one message. The rest is sent the next time."""
    taken: dict[str, str] = {}
    for key, text in feedback.items():
        if taken and sum(map(len, [text, *taken.values()])) > QUOTED_FEEDBACK:
            break
        taken[key] = text
    return taken


async def _merged_result(task: RunningTask, request: PullRequest, pull: PullStatus) -> RunResult:
    """The result of a merged pull request. Its commit is fetched in any case, since dependants merge it."""
    run = task.run
    if not pull.merge_commit:
        raise ToolError(f"GitHub has not said yet which commit {pull.url} became.")
    await _follow_remote_base(task, request)
    if pull.base != run.base:
        await request.fetch(pull.base)
    journal = f"Merged into {pull.base} through {pull.url}."
    if branch := await request.keep_unmerged(task.candidate.head, pull.head):
        journal += f" Later work was not part of that, and is kept on branch {branch}."
    return RunResult(
        Status.CLOSED, journal, Deliverable("pr", run.branch, pull.merge_commit, pr_url=pull.url)
    )
