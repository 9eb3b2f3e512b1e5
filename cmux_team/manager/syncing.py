"""Repeats `github sync` for as long as `github` is set."""

from anyio import to_thread

from cmux_team.github.pace import Pace, last_push
from cmux_team.github.reporting import finished, open_questions
from cmux_team.github.session import Session
from cmux_team.github.sync import sync
from cmux_team.manager.office import PASSING, Office
from cmux_team.model.run import Wait

SHOWN_PROBLEMS = 3


async def sync_forever(office: Office) -> None:
    while True:
        await office.until(lambda: office.settings.github)
        await _sync_while_set(office)
        office.report("github", None)


async def _sync_while_set(office: Office) -> None:
    pace = Pace(office.team)
    while wanted := office.settings.github:
        to_tell = [blocker.id for blocker, _ in open_questions(office.board)], len(finished(office.board))
        if pace.is_due((wanted, to_tell, last_push(office.team))):
            problems = await to_thread.run_sync(_sync, office)
            reason = "\n".join(
                [*problems[:SHOWN_PROBLEMS], "Local work goes on, and GitHub catches up later."]
            )
            office.report("github", Wait(reason, "github") if problems else None)
        await office.sleep(0.5)


def _sync(office: Office) -> list[str]:
    """Returns what went wrong. Not even a bug here may end the manager."""
    try:
        return sync(Session(office.team, office.settings)).problems
    except PASSING as error:
        return [str(error)]
    except Exception as error:  # noqa: BLE001
        return [f"A bug in cmux-team stopped the sync with GitHub: {error!r}"]
