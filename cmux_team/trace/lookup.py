"""Lists, searches and fetches recorded requests."""

import re
import sqlite3
from datetime import UTC, datetime
from typing import Any

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.store.task_store import TaskStore
from cmux_team.store.team import Team
from cmux_team.trace.bodies import Bodies, excerpt, match_expression, read_bodies, read_response, text_of
from cmux_team.trace.database import opened
from cmux_team.trace.wire.reply import ParsedReply, summarise

MAX_QUERY = 10_000


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """One recorded request. `summary` is what the reply did: the tool that it called, or its first words.

    `cost_usd` is None only in a request from version 1 of the store, for a model that had no price.
    Only a search gives `found_in` and `excerpt`.
    """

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
    estimated: bool
    summary: str
    found_in: str | None = None
    excerpt: str | None = None


_FIELDS = Request.__struct_fields__[:-2]
_COLUMNS = ", ".join(_FIELDS)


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
        return [_request(db, row) for row in db.execute(query, values)]


def unknown_filter(team: Team, task_id: str | None = None, role: str | None = None) -> str | None:
    """A message that names a task or role which the team neither has nor has ever traced. Else None."""
    with opened(team) as db:
        traced_task = db.execute("SELECT 1 FROM ledger WHERE task_id = ?", (task_id,)).fetchone()
        traced_roles = [name for (name,) in db.execute("SELECT DISTINCT role FROM ledger")]
    if task_id and not traced_task and task_id not in TaskStore(team).entries:
        return f"There is no task {task_id}. `cmux-team tasks` lists them."
    if role:
        from cmux_team.skills.roles import role_folders  # slow to import

        roles = sorted({*traced_roles, *role_folders(team)})
        without_number = re.sub(r"-\d+$", "", role)
        if role not in roles and without_number not in roles:
            return f"There is no role {role!r}.{did_you_mean(role, roles)} The roles are {', '.join(roles)}."
    return None


def fetch_request(team: Team, request_id: int) -> tuple[Request, Bodies]:
    with opened(team) as db:
        db.execute("BEGIN")  # read one state of the store, even while old requests are being removed
        if bodies := read_bodies(db, request_id):
            return _read_request(db, request_id), bodies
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
        found = None if request_id in hits else excerpt(text_of(content), text)
        if found is not None:
            request = _read_request(db, request_id)
            hits[request_id] = msgspec.structs.replace(request, found_in=kind, excerpt=found)
            if len(hits) == values["limit"]:
                break
    return list(hits.values())


def _read_request(db: sqlite3.Connection, request_id: int) -> Request:
    row = db.execute(f"SELECT {_COLUMNS} FROM requests WHERE id = ?", (request_id,)).fetchone()
    return _request(db, row)


def _request(db: sqlite3.Connection, row: tuple[Any, ...]) -> Request:
    fields = dict(zip(_FIELDS, row, strict=True))
    started = datetime.fromtimestamp(fields["time"], UTC)
    fields["time"] = started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields["estimated"] = bool(fields["estimated"])
    if fields["summary"] is None:  # version 1 of the store kept none
        reply = ParsedReply.of(read_response(db, fields["id"]))
        fields["summary"] = summarise(reply.content())
    return Request(**fields)
