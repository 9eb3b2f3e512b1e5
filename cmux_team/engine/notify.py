"""Runs the user's `notify` command, once for each task that ends and each matter that needs a person."""

from collections.abc import Iterator
from contextlib import suppress

import anyio
import msgspec
from anyio import to_thread

from cmux_team.adapters.environment import team_environment
from cmux_team.engine.office import PASSING, Office
from cmux_team.errors import ToolError
from cmux_team.model.times import timestamp
from cmux_team.model.wait import AttentionKind
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.overview import Overview, read_overview
from cmux_team.system import process

TIMEOUT = 20.0
AT_ONCE = 8


class _Told(msgspec.Struct):
    ended_until: str
    matters: set[str] = set()


async def notify_forever(office: Office) -> None:
    path, limiter = office.team.run / "notified.json", anyio.CapacityLimiter(AT_ONCE)
    since = timestamp()
    async with anyio.create_task_group() as group:
        while True:
            if command := office.settings.notify:
                with suppress(*PASSING):
                    told = read_or_none(path, _Told)
                    overview = await to_thread.run_sync(read_overview, office.team, office.store)
                    events, now_told = _news(overview, told or _Told(since))
                    if now_told != told:
                        write_record(path, now_told)  # first: a kill may cost a message, never repeat one
                    for event in events:
                        group.start_soon(_run, office, command, event, limiter)
            else:
                since = timestamp()
                path.unlink(missing_ok=True)
            await anyio.sleep(0.25)
            await office.change()


def _news(overview: Overview, told: _Told) -> tuple[list[dict[str, object]], _Told]:
    entries = overview.store.entries
    ended = [entry for entry in entries.values() if entry.ended_at > told.ended_until]
    matters = {item.key: item for item in overview.attention if item.kind is not AttentionKind.ABORTED}

    def events() -> Iterator[tuple[str, str | None, str, str]]:
        for entry in ended:
            yield f"task_{entry.status}", entry.id, entry.status, entry.journal
        for key, item in matters.items():
            if key not in told.matters:
                yield "attention", item.task_id, item.kind, item.reason

    described = [_describe(overview, *event) for event in events()]
    return described, _Told(max([told.ended_until, *(entry.ended_at for entry in ended)]), set(matters))


def _describe(
    overview: Overview, event: str, task_id: str | None, kind: str, reason: str
) -> dict[str, object]:
    entry = overview.store.entries.get(task_id or "")
    title = entry.task.title if entry else ""
    text = f"{task_id} {title}: {reason or kind}" if entry else reason
    root = str(overview.store.team.root)
    return {
        "event": event,
        "task_id": task_id,
        "title": title,
        "kind": kind,
        "reason": reason,
        "text": text,
        "root": root,
    }


async def _run(
    office: Office, command: str, event: dict[str, object], limiter: anyio.CapacityLimiter
) -> None:
    def call() -> process.Result:
        payload, team = msgspec.json.encode(event).decode() + "\n", office.team
        return process.run(
            ["sh", "-c", command], stdin=payload, cwd=team.root, env=team_environment(team), timeout=TIMEOUT
        )

    try:
        if not (result := await to_thread.run_sync(call, limiter=limiter, abandon_on_cancel=True)).ok:
            raise ToolError(f"it exited with {result.code}: {result.output}")
    except PASSING as error:
        office.log("notify_failed", error=error)
