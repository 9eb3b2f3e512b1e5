"""Runs the user's `notify` command: once for each task that ends, and once for each attention item."""

import time
from contextlib import suppress

import anyio
import msgspec
from anyio import to_thread

from cmux_team.adapters.environment import team_environment
from cmux_team.errors import RETRYABLE_ERRORS, ToolError
from cmux_team.model.text import how_it_ended
from cmux_team.model.times import timestamp
from cmux_team.model.wait import AttentionKind
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.live import LiveTeam
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.services import page_link
from cmux_team.system import process

TIMEOUT = 20.0
AT_ONCE = 8
RECHECK_SECONDS = 15.0  # a check becomes slow without any file changing
# An item of these kinds goes away during each retry. If it is back this soon, it is not a new one.
RETRY_GAP_SECONDS = 600.0
_RETRIED_KINDS = (AttentionKind.LOGIN, AttentionKind.API_ERROR, AttentionKind.ERROR, AttentionKind.EXECUTOR)

Notification = dict[str, str | None]


class _Sent(msgspec.Struct):
    ended_until: str
    items: set[str] = set()


async def notify_forever(live: LiveTeam) -> None:
    path, limiter = live.team.run / "notified.json", anyio.CapacityLimiter(AT_ONCE)
    since = timestamp()
    retried_seen_at: dict[str, float] = {}
    async with anyio.create_task_group() as group:
        while True:
            changed = live.changes.next_change()
            if command := live.settings.notify:
                with suppress(*RETRYABLE_ERRORS):
                    before = read_or_none(path, _Sent)
                    overview = await to_thread.run_sync(read_overview, live.team, live.tasks)
                    notifications, sent = _find_new(overview, before or _Sent(since), retried_seen_at)
                    if sent != before:  # first, so that a kill may cost a message, but never repeat one
                        await to_thread.run_sync(write_record, path, sent)
                    for notification in notifications:
                        group.start_soon(_run, live, command, notification, limiter)
            else:
                since = timestamp()
                path.unlink(missing_ok=True)
            await anyio.sleep(0.25)
            with anyio.move_on_after(RECHECK_SECONDS):
                await changed.wait()


def _find_new(
    overview: Overview, before: _Sent, retried_seen_at: dict[str, float]
) -> tuple[list[Notification], _Sent]:
    ended = [entry for entry in overview.store.entries.values() if entry.ended_at > before.ended_until]
    items = {item.key: item for item in overview.attention if item.kind is not AttentionKind.ABORTED}
    found = [
        _describe(overview, f"task_{entry.status}", entry.id, entry.status, entry.journal) for entry in ended
    ]
    for key, item in items.items():
        if key not in before.items and time.time() - retried_seen_at.get(key, 0) > RETRY_GAP_SECONDS:
            found.append(_describe(overview, "attention", item.task_id, item.kind, item.reason))
        if item.kind in _RETRIED_KINDS:
            retried_seen_at[key] = time.time()
    return found, _Sent(max([before.ended_until, *(entry.ended_at for entry in ended)]), set(items))


def _describe(overview: Overview, event: str, task_id: str | None, kind: str, reason: str) -> Notification:
    entry = overview.store.entries.get(task_id or "")
    title = entry.task.title if entry else ""
    return {
        "event": event,
        "task_id": task_id,
        "title": title,
        "kind": kind,
        "reason": reason,
        "text": f"{task_id} {title}: {reason or kind}" if entry else reason,
        "url": page_link(overview.store.team, task_id),
        "root": str(overview.store.team.root),
    }


async def _run(
    live: LiveTeam, command: str, notification: Notification, limiter: anyio.CapacityLimiter
) -> None:
    def call() -> None:
        payload, env = msgspec.json.encode(notification).decode() + "\n", team_environment(live.team)
        result = process.run(
            ["sh", "-c", command], stdin=payload, cwd=live.team.root, env=env, timeout=TIMEOUT
        )
        if not result.ok:
            raise ToolError(f"it {how_it_ended(result.code)}: {result.output}")

    try:
        await to_thread.run_sync(call, limiter=limiter, abandon_on_cancel=True)
    except RETRYABLE_ERRORS as error:
        live.log("notify_failed", error=error)
