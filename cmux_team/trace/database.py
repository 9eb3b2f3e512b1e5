"""The trace store's file, its tables and their migrations."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.store.files import locked
from cmux_team.store.history import migrate, schema_version
from cmux_team.store.team import Team

MIN_SQLITE = (3, 34, 0)  # the first with the trigram tokenizer

# Only ever add to the end: a store at version N has had the first N applied.
# The table `blocks` holds segments, and `passages` holds content blocks. See bodies.py.
MIGRATIONS = (
    """
    CREATE TABLE conversations (
        id INTEGER PRIMARY KEY, agent_id TEXT, session TEXT, UNIQUE (agent_id, session)
    );
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT, conversation INTEGER NOT NULL, time REAL NOT NULL,
        task_id TEXT, agent_id TEXT, role TEXT, model TEXT, method TEXT, path TEXT,
        status INTEGER, error TEXT, first_byte_ms INTEGER, duration_ms INTEGER,
        input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER,
        cost_usd REAL
    );
    CREATE INDEX requests_by_task ON requests (task_id);
    CREATE INDEX requests_by_conversation ON requests (conversation);

    CREATE TABLE bodies (request INTEGER PRIMARY KEY, outline BLOB NOT NULL, response BLOB NOT NULL);
    CREATE TABLE blocks (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);

    CREATE TABLE passages (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, kind TEXT, content BLOB);
    CREATE TABLE appearances (
        request INTEGER, passage INTEGER, conversation INTEGER, call_id TEXT,
        PRIMARY KEY (request, passage), UNIQUE (conversation, passage)
    ) WITHOUT ROWID;
    CREATE INDEX appearances_by_call ON appearances (conversation, call_id) WHERE call_id IS NOT NULL;
    CREATE VIRTUAL TABLE trigrams USING fts5 (
        text, content='', detail=none, columnsize=0, tokenize='trigram case_sensitive 1'
    );

    CREATE TABLE ledger (
        task_id TEXT, day TEXT, role TEXT, model TEXT, requests INTEGER, unpriced INTEGER, usd REAL,
        input_tokens INTEGER, output_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER,
        PRIMARY KEY (task_id, day, role, model)
    ) WITHOUT ROWID
    """,
    """
    ALTER TABLE requests ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE requests ADD COLUMN summary TEXT;
    ALTER TABLE ledger ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0
    """,
)
WAL_LIMIT = 8 * 1024 * 1024


def sqlite_problem() -> str | None:
    """Why Python's SQLite cannot hold traces, and the remedy. None if it can."""
    if sqlite3.sqlite_version_info >= MIN_SQLITE:
        return None
    return (
        f"Traces need SQLite {'.'.join(map(str, MIN_SQLITE))} or later, but this Python has "
        f"{sqlite3.sqlite_version}. Install cmux-team with another Python, such as one from uv."
    )


def database_file(team: Team) -> Path:
    return team.traces / "requests.db"  # traces.db is the TypeScript cmux-team's


def connect(team: Team, lock_timeout: float = 5) -> sqlite3.Connection:
    """Open the store, and create or migrate it if needed. `lock_timeout` is in seconds."""
    path = database_file(team)
    if not path.exists():
        team.traces.mkdir(parents=True, exist_ok=True)
        team.traces.chmod(0o700)
        os.close(os.open(path, os.O_CREAT, 0o600))  # SQLite gives its side files the same mode
    db = _open(path, lock_timeout)
    try:
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}")
        _migrate(db, team)
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def opened(team: Team, lock_timeout: float = 5) -> Iterator[sqlite3.Connection]:
    """The store for one operation, with errors that a person can act on. A missing store is empty."""
    path = database_file(team)
    try:
        db = connect(team, lock_timeout) if path.exists() else _empty()
        with closing(db):
            yield db
    except sqlite3.OperationalError as error:
        raise TeamError(f"{path} cannot be used now ({error}). Fix that, and try again.") from None
    except sqlite3.DatabaseError as error:
        raise TeamError(f"{path} is damaged ({error}). Stop the team, then restore or delete it.") from None


def truncate_wal(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _open(path: Path | str, lock_timeout: float) -> sqlite3.Connection:
    if problem := sqlite_problem():
        raise TeamError(problem)
    return sqlite3.connect(path, timeout=lock_timeout, isolation_level=None)


def _empty() -> sqlite3.Connection:
    db = _open(":memory:", 0)
    db.executescript(";".join(MIGRATIONS))
    return db


def _migrate(db: sqlite3.Connection, team: Team) -> None:
    if schema_version(db) == len(MIGRATIONS):
        return
    with locked(team.run / "traces.lock"):  # if two change the journal mode at once, SQLite fails one
        db.execute("PRAGMA auto_vacuum = FULL")  # so that deleting shrinks the file
        db.execute("PRAGMA journal_mode = WAL")
        migrate(db, MIGRATIONS, database_file(team))
