"""Repeats `github sync` for as long as `github` is set."""

from anyio import to_thread

from cmux_team.adapters.github.polling import PollBackoff, last_push
from cmux_team.adapters.github.reporting import report_token
from cmux_team.adapters.github.session import Session
from cmux_team.adapters.github.sync import SyncStep, sync, sync_issues, sync_reports
from cmux_team.errors import RETRYABLE_ERRORS
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.live import LiveTeam

SHOWN_PROBLEMS = 3


async def sync_forever(live: LiveTeam) -> None:
    while True:
        await live.changes.wait_for(lambda: live.settings.github)
        await _sync_while_set(live)
        live.set_alert("github", None)


async def _sync_while_set(live: LiveTeam) -> None:
    """Each step has its own back-off, so that the end of a task does not have a long Project listed again."""
    backoffs = {step: PollBackoff(live.team) for step in (sync_issues, sync_reports)}
    problems: dict[SyncStep, list[str]] = {}
    while github := live.settings.github:
        change_tokens = (github, (github, report_token(live.tasks), last_push(live.team)))
        for (step, backoff), token in zip(backoffs.items(), change_tokens, strict=True):
            if backoff.is_due(token):
                problems[step], backoff.calls = await to_thread.run_sync(_run, live, step)
        shown = list(dict.fromkeys(problem for each in problems.values() for problem in each))
        reason = "\n".join([*shown[:SHOWN_PROBLEMS], "Local work goes on, and GitHub catches up later."])
        live.set_alert("github", Wait(reason, AttentionKind.GITHUB) if shown else None)
        await live.changes.sleep(0.5)


def _run(live: LiveTeam, step: SyncStep) -> tuple[list[str], int]:
    """What went wrong, and how many calls it took. Not even a bug here may end the manager."""
    try:
        session = Session(live.team, live.settings)
        return sync(session, step).problems, session.calls
    except RETRYABLE_ERRORS as error:
        return [str(error)], 0
    except Exception as error:  # noqa: BLE001
        return [f"A bug in cmux-team stopped the sync with GitHub: {error!r}"], 0
