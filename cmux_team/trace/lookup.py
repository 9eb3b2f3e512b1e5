"""Lists, searches and fetches recorded requests."""

import sqlite3
from datetime import UTC, datetime
from typing import Any

import msgspec

from cmux_team.errors import TeamError
from cmux_team.store.team import Team
from cmux_team.trace.bodies import Bodies, read_bodies
from cmux_team.trace.database import opened
from cmux_team.trace.search_index import excerpt, match_expression, text_of

MAX_QUERY = 10_000


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """`cost_usd` is None for an unpriced model. Only a search gives `found_in` and `excerpt`."""

    id: int
    time: str
    task_id: str | None
    agent_id: str
    role: str
    model: str
    method: str
    path: str
    status: int
    error: str | None
    first_byte_ms: int | None
    duration_ms: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None
    found_in: str | None = None
    excerpt: str | None = None


_COLUMNS = ", ".join(f"requests.{name}" for name in Request.__struct_fields__[:-2])


def find_requests(
    team: Team,
    *,
    task_id: str | None = None,
    role: str | None = None,
    search: str | None = None,
    limit: int = 20,
) -> list[Request]:
    """Newest first. `role` is a role's name or a role id; `search` is literal text, in any letter case."""
    if search is not None and not 0 < len(search) <= MAX_QUERY:
        raise TeamError(f"The text to search for must have 1 to {MAX_QUERY:,} characters.")
    conditions = ["true"]
    if task_id:
        conditions.append("task_id = :task")
    if role:
        conditions.append("(role = :role OR agent_id = task_id || '-' || :role)")
    where = " AND ".join(conditions)
    values = {"task": task_id, "role": role, "limit": limit}
    with opened(team) as db:
        db.execute("BEGIN")
        if search:
            return _search(db, search, where, values)
        query = f"SELECT {_COLUMNS} FROM requests WHERE {where} ORDER BY id DESC LIMIT :limit"
        return [_request(row) for row in db.execute(query, values)]


def fetch_request(team: Team, request_id: int) -> tuple[Request, Bodies]:
    with opened(team) as db:
        db.execute("BEGIN")  # one snapshot, in case pruning is under way
        if bodies := read_bodies(db, request_id):
            return _request(_row(db, request_id)), bodies
    raise TeamError(f"There is no request {request_id}. `cmux-team trace` lists those that are kept.")


def _search(db: sqlite3.Connection, text: str, where: str, values: dict[str, Any]) -> list[Request]:
    # The join order and the unary plus make SQLite walk from the newest request, so that we can stop early.
    query = f"""
        SELECT requests.id, kind, content
        FROM requests CROSS JOIN appearances ON request = requests.id
        CROSS JOIN passages ON passages.id = +passage
        WHERE {where} AND +passage IN (SELECT rowid FROM trigrams WHERE trigrams MATCH :match)
        ORDER BY requests.id DESC
    """
    hits: dict[int, Request] = {}
    for request_id, kind, content in db.execute(query, values | {"match": match_expression(text)}):
        if request_id not in hits and (found := excerpt(text_of(content), text)) is not None:
            hits[request_id] = _request((*_row(db, request_id), kind, found))
            if len(hits) == values["limit"]:
                break
    return list(hits.values())


def _row(db: sqlite3.Connection, request_id: int) -> tuple[Any, ...]:
    return tuple(db.execute(f"SELECT {_COLUMNS} FROM requests WHERE id = ?", (request_id,)).fetchone())


def _request(row: tuple[Any, ...]) -> Request:
    time = datetime.fromtimestamp(row[1], UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return Request(row[0], time, *row[2:])
