"""The team's history: one SQLite file in the git folder, where `git clean` does not reach.

`events` is only ever appended to. `tasks` and `runs` hold the current state, so that nothing has to
replay the events. One transaction writes all three.
"""

import errno
import operator
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.model.events import E, Event, with_subclasses
from cmux_team.model.task import TaskEntry
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.run import Run

# Only ever add to the end: a history at version N has had the first N applied.
MIGRATIONS = (
    """
    CREATE TABLE events (
        number INTEGER PRIMARY KEY, time REAL NOT NULL, task_id TEXT NOT NULL, kind TEXT NOT NULL,
        event TEXT NOT NULL
    );
    CREATE INDEX events_by_task ON events (task_id, kind);

    CREATE TABLE tasks (id TEXT PRIMARY KEY, version INTEGER NOT NULL, entry TEXT NOT NULL);
    CREATE INDEX tasks_by_version ON tasks (version);

    CREATE TABLE runs (
        task_id TEXT NOT NULL, number INTEGER NOT NULL, ended_at REAL NOT NULL, run TEXT NOT NULL,
        PRIMARY KEY (task_id, number)
    );
    CREATE INDEX runs_by_end ON runs (ended_at)
    """,
)
BUSY_TIMEOUT = 60.0  # seconds

_POSITION = "SELECT ifnull((SELECT max(number) FROM events), 0), ifnull((SELECT max(version) FROM tasks), 0)"
_WRITER = threading.Lock()  # SQLite's own lock is polled, which is slow when many threads want it


class Position(NamedTuple):
    """How far the history has come. Each number only grows."""

    event: int = 0  # the number of the last event
    version: int = 0  # of the task that changed last


class History:
    """Reads and appends to the history. Each call opens the file anew, so any thread may make it."""

    def __init__(self, team: Team, path: Path | None = None) -> None:
        """`path` is for a history that is still being built."""
        self._team, self._path = team, path or team.history_file
        self._is_being_built = path is not None

    def position(self) -> Position:
        return Position(*self._query(_POSITION)[0])

    # Events.

    def events(
        self,
        task_id: str | None = None,
        *,
        kinds: Iterable[type[Event]] = (),
        after: int = 0,
        since: float = 0,
    ) -> list[Event]:
        """Read events, oldest first. A `task_id` of "" gives the team's own, and None gives all."""
        conditions, values = ["number > ?", "time >= ?"], list[object]((after, since))
        if task_id is not None:
            conditions.append("task_id = ?")
            values.append(task_id)
        if names := [each.kind() for kind in kinds for each in with_subclasses(kind)]:
            conditions.append(f"kind IN ({_marks(names)})")
            values += names
        rows = self._query(
            f"SELECT event FROM events WHERE {' AND '.join(conditions)} ORDER BY number", values
        )
        return [_decoder(Event).decode(text) for (text,) in rows]

    def latest(self, kind: type[E], task_ids: Collection[str]) -> dict[str, E]:
        """For each of these tasks that has one: its last event of this kind."""
        names = [each.kind() for each in with_subclasses(kind)]
        rows = self._query(
            "SELECT task_id, event, max(number) FROM events "
            "WHERE task_id IN (SELECT value FROM json_each(?)) "
            f"AND kind IN ({_marks(names)}) GROUP BY task_id",
            [_encode(list(task_ids)), *names],
        )
        return {task_id: _decoder(kind).decode(text) for task_id, text, _ in rows}

    # Tasks.

    def entries(self) -> dict[str, TaskEntry]:
        return msgspec.json.decode(self.entries_as_json(), type=dict[str, TaskEntry])

    def entries_as_json(self) -> bytes:
        """Every task's entry as one JSON object, with one task on each line."""
        [(lines,)] = self._query(
            """SELECT CAST(group_concat('"' || id || '": ' || entry, ',' || char(10)) AS BLOB) FROM tasks"""
        )
        return b"{\n%s\n}\n" % (lines or b"")

    # Runs.

    def open_runs(self) -> "list[Run]":
        """The run of each task that is assigned, by the task's id."""
        return self._runs("ended_at = 0 ORDER BY CAST(task_id AS INTEGER)")

    def open_run(self, task_id: str) -> "Run | None":
        return next(iter(self._runs("ended_at = 0 AND task_id = ?", task_id)), None)

    def last_ended_run(self, task_id: str) -> "Run | None":
        return next(iter(self._runs("ended_at > 0 AND task_id = ? ORDER BY number DESC", task_id)), None)

    def ended_runs(self, count: int) -> "list[Run]":
        """The runs that ended last, the latest first."""
        return self._runs("ended_at > 0 ORDER BY ended_at DESC LIMIT ?", count)

    # Writing.

    def append(self, *events: Event) -> int:
        """Append events, and return the number of the last."""
        return self.commit(events=events).event

    def commit(
        self, *, events: Sequence[Event] = (), entries: Sequence[TaskEntry] = (), runs: "Sequence[Run]" = ()
    ) -> Position:
        """Write all of these or none. Each entry gets a new `version`. To change a task, use `edit_tasks`."""
        with self._connected() as db, _WRITER, transaction(db):
            [(last, version)] = db.execute(_POSITION)
            for number, given in enumerate(events, last + 1):
                event = replace(given, number=number, time=given.time or time.time())
                row = (number, event.time, event.task_id, event.kind(), _encode(event))
                db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row)
            for entry in entries:
                entry.version = version + 1
                db.execute(
                    "INSERT INTO tasks VALUES (?, ?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET version = excluded.version, entry = excluded.entry",
                    (entry.id, entry.version, _encode(entry)),
                )
            for run in runs:
                db.execute(
                    "INSERT INTO runs VALUES (?, ?, ?, ?) ON CONFLICT (task_id, number) "
                    "DO UPDATE SET ended_at = excluded.ended_at, run = excluded.run WHERE ended_at = 0",
                    (run.id, run.number, run.ended_at, _encode(run)),
                )
        return Position(last + len(events), version + bool(entries))

    def _runs(self, condition: str, *values: object) -> "list[Run]":
        from cmux_team.model.run import Run  # `create-task` reads no run, and has to start quickly

        rows = self._query(f"SELECT run FROM runs WHERE {condition}", values)
        return [msgspec.json.decode(text, type=Run) for (text,) in rows]

    def _query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self._connected() as db:
            return db.execute(sql, values).fetchall()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Open the file.

        It keeps a rollback journal, as a write-ahead log cannot be read in a read-only sandbox.
        """
        path = self._path
        if not self._is_being_built:
            self._team.ensure_history()
        try:
            with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT, isolation_level=None)) as db:
                migrate(db, MIGRATIONS, path)
                yield db
        except sqlite3.OperationalError as error:
            code = errno.ENOSPC if error.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
            raise OSError(code, str(error), str(path)) from None
        except sqlite3.DatabaseError as error:
            raise TeamError(
                f"{path} is damaged ({error}). Stop the team, and restore that file. "
                "If you delete it instead, the tasks are read again from .team/."
            ) from None


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def migrate(db: sqlite3.Connection, migrations: Sequence[str], path: Path) -> None:
    """Apply the migrations that this database has not had."""
    if (version := schema_version(db)) > len(migrations):
        raise TeamError(f"{path} was written by a newer cmux-team. Upgrade cmux-team.")
    if version < len(migrations):
        with transaction(db):
            for migration in migrations[schema_version(db) :]:
                for statement in migration.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(migrations)}")


def schema_version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


@cache
def _decoder(kind: type[E]) -> "msgspec.json.Decoder[E]":
    return msgspec.json.Decoder(reduce(operator.or_, with_subclasses(kind)))


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))
