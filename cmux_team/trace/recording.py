"""Writes exchanges to the trace store, in a thread of its own."""

import sqlite3
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace

from cmux_team.errors import TeamError
from cmux_team.store.history import transaction
from cmux_team.store.log import log
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
from cmux_team.trace.bodies import Bodies, index_content, segments_used_by, store_bodies
from cmux_team.trace.database import connect, database_file, truncate_wal
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.ledger import add_to_ledger
from cmux_team.trace.pruning import prune
from cmux_team.trace.wire.reply import ParsedReply, summarise
from cmux_team.trace.wire.request import content_of, segments_of

# While the store cannot be written, exchanges wait in memory. Past the first limit they lose their bodies.
MAX_WAITING_BYTES = 48 * 1024 * 1024
MAX_WAITING = 50_000
RETRY_SECONDS = 1
PRUNE_SECONDS = 6 * 3600
_STORE_ERRORS = (sqlite3.Error, OSError, TeamError)


def record(db: sqlite3.Connection, exchange: Exchange) -> int:
    """Store one exchange, and return its id. Call it inside a transaction."""
    conversation = _conversation(db, exchange)
    query = "SELECT max(id) FROM requests WHERE conversation = ?"
    (previous_request,) = db.execute(query, (conversation,)).fetchone()
    reply = ParsedReply.of(exchange.response).content()
    request_id = _add_row(db, conversation, exchange, summarise(reply))
    add_to_ledger(db, exchange)

    body = exchange.request
    segments = segments_of(body)
    ids = store_bodies(db, request_id, Bodies(body, exchange.response), segments)
    repeated = segments_used_by(db, previous_request)
    new = [segment for segment, segment_id in zip(segments, ids, strict=True) if segment_id not in repeated]
    index_content(db, conversation, request_id, content_of(body, new), in_reply=False)
    index_content(db, conversation, request_id, reply, in_reply=True)
    return request_id


def _conversation(db: sqlite3.Connection, exchange: Exchange) -> int:
    key = (exchange.route.agent_id, exchange.session)
    db.execute("INSERT OR IGNORE INTO conversations VALUES (NULL, ?, ?)", key)
    query = "SELECT id FROM conversations WHERE agent_id = ? AND session = ?"
    return int(db.execute(query, key).fetchone()[0])


def _add_row(db: sqlite3.Connection, conversation: int, exchange: Exchange, summary: str) -> int:
    row = {
        "conversation": conversation,
        "time": exchange.time,
        "task_id": exchange.route.task_id,
        "agent_id": exchange.route.agent_id,
        "role": exchange.route.role,
        "model": exchange.model,
        "method": exchange.method,
        "path": exchange.path,
        "status": exchange.status,
        "error": exchange.error or None,
        "first_byte_ms": exchange.first_byte_ms,
        "duration_ms": exchange.duration_ms,
        "input_tokens": exchange.usage.input,
        "output_tokens": exchange.usage.output,
        "cache_read_tokens": exchange.usage.cache_read,
        "cache_write_tokens": exchange.usage.cache_write,
        "cost_usd": exchange.cost_usd,
        "estimated": exchange.is_estimate,
        "summary": summary,
    }
    marks = ", ".join("?" * len(row))
    cursor = db.execute(f"INSERT INTO requests ({', '.join(row)}) VALUES ({marks})", list(row.values()))
    return cursor.lastrowid or 0


class Recorder:
    """The writing thread. No request waits for the store, or fails because of it."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._db: sqlite3.Connection | None = None
        self._waiting: deque[Exchange] = deque()
        self._bytes_added = self._bytes_written = 0  # each is changed by one thread only
        self._problem = ""
        self._pruned_at = 0.0
        self._pruned_keep_days: float | None = None
        self._wake = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, exchange: Exchange) -> None:
        if self._bytes_added - self._bytes_written > MAX_WAITING_BYTES:
            exchange = _without_bodies(exchange)
        if len(self._waiting) < MAX_WAITING:
            self._bytes_added += _size(exchange)
            self._waiting.append(exchange)
        if not self._problem:
            self._wake.set()

    def close(self) -> None:
        """Write the waiting exchanges if possible, and end the thread."""
        self._is_closing = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_closing:
            self._flush()
            self._prune_if_due()
            self._wake.wait(RETRY_SECONDS)
            self._wake.clear()
        self._flush()
        if self._waiting:
            log(self._team, "traces_lost", requests=len(self._waiting), reason=self._problem)
        if self._db:
            with suppress(sqlite3.Error):
                truncate_wal(self._db)
        self._disconnect()

    def _flush(self) -> None:
        try:
            while self._waiting:
                self._write(self._waiting[0])
                self._bytes_written += _size(self._waiting.popleft())
                self._problem = ""
        except _STORE_ERRORS as error:
            self._disconnect()
            if str(error) != self._problem:
                log(self._team, "traces_waiting", reason=error)
            self._problem = str(error)

    def _write(self, exchange: Exchange) -> None:
        if not database_file(self._team).exists():
            self._disconnect()  # someone deleted it, to start afresh
        self._db = self._db or connect(self._team, RETRY_SECONDS)
        for version in (exchange, _without_bodies(exchange)):
            try:
                with transaction(self._db):
                    record(self._db, version)
                return
            except (ValueError, RecursionError, MemoryError, sqlite3.DataError) as error:
                # This exchange is at fault, not the store, so waiting would block all those behind it.
                log(
                    self._team, "trace_unreadable", agent=exchange.route.agent_id, reason=type(error).__name__
                )

    def _prune_if_due(self) -> None:
        try:
            keep_days = live_settings(self._team).settings.trace.keep_days
            interval = min(PRUNE_SECONDS, max(60, keep_days * 86400 / 4))
            if keep_days != self._pruned_keep_days or time.time() > self._pruned_at + interval:
                self._pruned_keep_days, self._pruned_at = keep_days, time.time()
                if removed := prune(self._team, keep_days):
                    log(self._team, "traces_pruned", requests=removed)
        except _STORE_ERRORS as error:
            log(self._team, "traces_not_pruned", reason=error)

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None


def _size(exchange: Exchange) -> int:
    return len(exchange.request) + len(exchange.response)


def _without_bodies(exchange: Exchange) -> Exchange:
    return replace(exchange, request=b"", response=b"")
