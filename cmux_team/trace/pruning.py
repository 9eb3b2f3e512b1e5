"""Removes the requests that are older than `keep_days`, and gives their space back."""

import sqlite3
import time

from cmux_team.store.history import transaction
from cmux_team.store.team import Team
from cmux_team.trace.bodies import delete_unused_content, delete_unused_segments, index_content, read_bodies
from cmux_team.trace.database import opened, truncate_wal
from cmux_team.trace.wire.request import content_of, segments_of

_EXPIRED = "SELECT id FROM requests WHERE time < ?"


def has_expired(team: Team, keep_days: float) -> bool:
    with opened(team) as db:
        return bool(db.execute(_EXPIRED, (time.time() - keep_days * 86400,)).fetchone())


def prune(team: Team, keep_days: float) -> int:
    """Remove old requests, and return how many. It is safe to call while the proxy runs."""
    cutoff = (time.time() - keep_days * 86400,)
    if not has_expired(team, keep_days):
        return 0
    with opened(team) as db:
        with transaction(db):
            shortened = db.execute(
                "SELECT DISTINCT conversation FROM requests WHERE time < ?", cutoff
            ).fetchall()
            db.execute(f"DELETE FROM appearances WHERE request IN ({_EXPIRED})", cutoff)
            db.execute(f"DELETE FROM bodies WHERE request IN ({_EXPIRED})", cutoff)
            removed = db.execute("DELETE FROM requests WHERE time < ?", cutoff).rowcount
            db.execute("DELETE FROM conversations WHERE id NOT IN (SELECT conversation FROM requests)")
            for (conversation,) in shortened:
                _index_history(db, conversation)
            delete_unused_segments(db)
            delete_unused_content(db)
        truncate_wal(db)
        return removed


def _index_history(db: sqlite3.Connection, conversation: int) -> None:
    """Index what a conversation's remaining requests repeat from the removed ones."""
    remaining = db.execute("SELECT id FROM requests WHERE conversation = ? ORDER BY id", (conversation,))
    # The first few may be side requests, such as the one that names a session, which carry no history.
    for (request_id,) in remaining.fetchall()[:5]:
        if bodies := read_bodies(db, request_id):
            blocks = content_of(bodies.request, segments_of(bodies.request))
            index_content(db, conversation, request_id, blocks, in_reply=False)
