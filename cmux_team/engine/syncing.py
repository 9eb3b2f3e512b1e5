"""Repeats `github sync` for as long as `github` is set."""

from anyio import to_thread

from cmux_team.adapters.github.polling import PollBackoff, last_push
from cmux_team.adapters.github.reporting import report_token
from cmux_team.adapters.github.session import Session
from cmux_team.adapters.github.sync import Part, report, sync, take_issues
from cmux_team.engine.office import PASSING, Office
from cmux_team.model.wait import AttentionKind, Wait

SHOWN_PROBLEMS = 3


async def sync_forever(office: Office) -> None:
    while True:
        await office.until(lambda: office.settings.github)
        await _sync_while_set(office)
        office.report("github", None)


async def _sync_while_set(office: Office) -> None:
    """Each part has its own pace, so that a task's end does not have a long Project listed again."""
    paces = {part: PollBackoff(office.team) for part in (take_issues, report)}
    problems: dict[Part, list[str]] = {}
    while wanted := office.settings.github:
        cues = (wanted, (wanted, report_token(office.store), last_push(office.team)))
        for (part, pace), cue in zip(paces.items(), cues, strict=True):
            if pace.is_due(cue):
                problems[part], pace.calls = await to_thread.run_sync(_run, office, part)
        shown = list(dict.fromkeys(problem for each in problems.values() for problem in each))
        reason = "\n".join([*shown[:SHOWN_PROBLEMS], "Local work goes on, and GitHub catches up later."])
        office.report("github", Wait(reason, AttentionKind.GITHUB) if shown else None)
        await office.sleep(0.5)


def _run(office: Office, part: Part) -> tuple[list[str], int]:
    """What went wrong, and how many calls it took. Not even a bug here may end the manager."""
    try:
        session = Session(office.team, office.settings)
        return sync(session, part).problems, session.calls
    except PASSING as error:
        return [str(error)], 0
    except Exception as error:  # noqa: BLE001
        return [f"A bug in cmux-team stopped the sync with GitHub: {error!r}"], 0
