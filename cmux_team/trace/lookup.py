"""Lists, searches and fetches recorded requests, and shows one as a conversation."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.spend import format_usd
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.model.times import clock_time, epoch
from cmux_team.remedies import Remedy
from cmux_team.store.task_store import TaskStore, no_such_task
from cmux_team.store.team import Team
from cmux_team.trace.bodies import Bodies, excerpt, match_expression, read_bodies, read_response, text_of
from cmux_team.trace.database import opened
from cmux_team.trace.wire.content import ContentBlock, ContentKind
from cmux_team.trace.wire.reply import ParsedReply, summarise
from cmux_team.trace.wire.request import content_of, segments_of

MAX_QUERY = 10_000

MAX_CHARACTERS = 2000
MAX_SYSTEM_CHARACTERS = 200
MAX_CALL_CHARACTERS = 80
_BY_MODEL = (ContentKind.ASSISTANT, ContentKind.THINKING, ContentKind.TOOL_CALL)


class RecordedRequest(msgspec.Struct, frozen=True, omit_defaults=True):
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

    @property
    def failure(self) -> str:
        """Why it failed, or nothing if it did not."""
        if 200 <= self.status < 300:
            return self.error or ""
        status = f"status {self.status}" if self.status else "no reply"
        return f"{status}: {self.error}" if self.error else status


_FIELDS = RecordedRequest.__struct_fields__[:-2]
_COLUMNS = ", ".join(_FIELDS)


def find_requests(
    team: Team,
    *,
    task_id: str | None = None,
    role: str | None = None,
    search: str | None = None,
    limit: int = 20,
) -> list[RecordedRequest]:
    """List requests, newest first. `role` is a role's name or id. `search` is literal text, in any case."""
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
        return str(no_such_task(task_id))
    if role:
        from cmux_team.skills.discovery import role_folders  # slow to import

        roles = sorted({*traced_roles, *role_folders(team)})
        without_number = re.sub(r"-\d+$", "", role)
        if role not in roles and without_number not in roles:
            return f"There is no role {role!r}.{did_you_mean(role, roles)} The roles are {', '.join(roles)}."
    return None


def fetch_request(team: Team, request_id: int) -> tuple[RecordedRequest, Bodies]:
    with opened(team) as db:
        db.execute("BEGIN")  # read one state of the store, even while old requests are being removed
        if bodies := read_bodies(db, request_id):
            return _read_request(db, request_id), bodies
    raise TeamError(f"There is no request {request_id}.", Remedy("List those that are kept", "trace"))


def _search(db: sqlite3.Connection, text: str, where: str, values: dict[str, Any]) -> list[RecordedRequest]:
    # The join order and the unary plus make SQLite walk from the newest request, so that we can stop early.
    query = f"""
        SELECT requests.id, kind, content
        FROM requests CROSS JOIN appearances ON request = requests.id
        CROSS JOIN passages ON passages.id = +passage
        WHERE {where} AND +passage IN (SELECT rowid FROM trigrams WHERE trigrams MATCH :match)
        ORDER BY requests.id DESC
    """
    hits: dict[int, RecordedRequest] = {}
    for request_id, kind, content in db.execute(query, values | {"match": match_expression(text)}):
        found = None if request_id in hits else excerpt(text_of(content), text)
        if found is not None:
            request = _read_request(db, request_id)
            hits[request_id] = msgspec.structs.replace(request, found_in=kind, excerpt=found)
            if len(hits) == values["limit"]:
                break
    return list(hits.values())


def _read_request(db: sqlite3.Connection, request_id: int) -> RecordedRequest:
    row = db.execute(f"SELECT {_COLUMNS} FROM requests WHERE id = ?", (request_id,)).fetchone()
    return _request(db, row)


def _request(db: sqlite3.Connection, row: tuple[Any, ...]) -> RecordedRequest:
    fields = dict(zip(_FIELDS, row, strict=True))
    started = datetime.fromtimestamp(fields["time"], UTC)
    fields["time"] = started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields["estimated"] = bool(fields["estimated"])
    if fields["summary"] is None:  # version 1 of the store kept none
        reply = ParsedReply.of(read_response(db, fields["id"]))
        fields["summary"] = summarise(reply.content())
    return RecordedRequest(**fields)


class TranscriptBlock(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: ContentKind
    text: str
    call: str = ""  # of a tool's result: how its call begins

    @property
    def label(self) -> str:
        return f"{self.kind} of {self.call}" if self.call else self.kind


class Transcript(msgspec.Struct, frozen=True):
    """One request as a conversation. `new` is what the request adds after the model last spoke."""

    request: RecordedRequest
    earlier: list[TranscriptBlock]
    new: list[TranscriptBlock]
    reply: list[TranscriptBlock]


class Part(NamedTuple):
    kind: Literal["header", "heading", "label", "text"]
    text: str


def read_transcript(team: Team, request_id: int) -> Transcript:
    request, bodies = fetch_request(team, request_id)
    sent = _readable(content_of(bodies.request, segments_of(bodies.request)))
    reply = _readable(ParsedReply.of(bodies.response).content())
    first_new = _first_new(sent)
    return Transcript(request, sent[:first_new], sent[first_new:], reply)


def render_request(team: Team, request_id: int, *, full: bool = False) -> str:
    """The new turns and the reply, shortened. With `full`, all of them whole, and then the earlier ones."""
    return "".join(part.text for part in request_parts(team, request_id, full=full))


def request_parts(
    team: Team, request_id: int, *, full: bool = False, option: str = "--full"
) -> Iterator[Part]:
    """The same text in pieces, for a front end that colours them. `option` says how to see what is cut."""
    transcript = read_transcript(team, request_id)

    def section(title: str, blocks: list[TranscriptBlock]) -> Iterator[Part]:
        if blocks:
            yield Part("heading", f"\n\n== {title} ==")
        for block in blocks:
            yield Part("label", f"\n\n[{block.label}]\n")
            yield Part("text", block.text if full else _shortened(block, option))

    yield Part("header", _header(transcript.request))
    yield from section("New in this request", transcript.new)
    yield from section("Reply", transcript.reply)
    if not (transcript.new or transcript.reply):
        yield Part("text", "\n\nNo conversation in it. --request and --response print the bodies.")
    if full:
        yield from section("Earlier", transcript.earlier)
    elif count := len(transcript.earlier):
        yield Part("text", f"\n\nEarlier turns and instructions: {count}. {option} shows them.")


def describe_cost(request: RecordedRequest) -> str:
    if request.cost_usd is None:
        return "unpriced"
    return format_usd(request.cost_usd, is_estimate=request.estimated)


def _header(request: RecordedRequest) -> str:
    lines = [
        f"Request {request.id}  {clock_time(epoch(request.time))}  {request.agent_id}  {request.model}",
        f"{request.method} {request.path}  {request.status or 'no reply'}  {request.duration_ms / 1000:.1f}s",
        f"Tokens: {request.input_tokens:,} in, {request.output_tokens:,} out, "
        f"{request.cache_read_tokens:,} cache read, {request.cache_write_tokens:,} cache write  "
        + describe_cost(request),
    ]
    return "\n".join([*lines, f"Failed: {request.error or request.failure}"] if request.failure else lines)


def _first_new(sent: list[TranscriptBlock]) -> int:
    """The position after the model's last block. In a first request, the one after the system prompt."""
    after_model = [at + 1 for at, block in enumerate(sent) if block.kind in _BY_MODEL]
    if after_model:
        return after_model[-1]
    return next((at for at, block in enumerate(sent) if block.kind is not ContentKind.SYSTEM), 0)


def _shortened(block: TranscriptBlock, option: str) -> str:
    text = block.text
    limit = MAX_SYSTEM_CHARACTERS if block.kind is ContentKind.SYSTEM else MAX_CHARACTERS
    if len(text) <= limit + 100:
        return text
    start, end = text[: limit // 2], text[-limit // 2 :]
    return f"{start}\n[… {len(text) - limit:,} characters; {option} shows them …]\n{end}"


def _readable(blocks: Iterable[ContentBlock]) -> list[TranscriptBlock]:
    """The blocks that have text, without the lone surrogates that cannot be printed."""
    readable, calls = [], {}
    for block in blocks:
        text = block.text.strip("\n").encode(errors="replace").decode()
        if block.call_id:
            calls[block.call_id] = one_line(text, MAX_CALL_CHARACTERS)
        if text.strip() or block.result_of:  # that a tool returned nothing is worth knowing
            readable.append(TranscriptBlock(block.kind, text, calls.get(block.result_of, block.result_of)))
    return readable
