"""The search index: each distinct content block once, and the request that first had it in a conversation.

Trigrams find text in any language, but nothing shorter than three characters, such as 認証. So a block is
indexed a second time with a gap after each character, which turns every pair of characters into a trigram.
The index stores no positions, to stay small. It can return too much, so each hit is checked in the text.
"""

import sqlite3
from collections.abc import Iterable

import zstandard

from cmux_team.model.text import one_line
from cmux_team.trace.bodies import digest
from cmux_team.trace.wire.content import ContentBlock

_GAP = "\x01"
_MAX_TERMS = 64
_BEFORE, _AFTER = 30, 60


def index_content(
    db: sqlite3.Connection,
    conversation: int,
    request_id: int,
    blocks: Iterable[ContentBlock],
    *,
    in_reply: bool,
) -> None:
    for block in blocks:
        if not block.text.strip():
            continue
        if in_reply or not _is_repeated_call(db, conversation, block):
            row = (request_id, _store(db, block), conversation, block.call_id)
            db.execute("INSERT OR IGNORE INTO appearances VALUES (?, ?, ?, ?)", row)


def delete_unused_content(db: sqlite3.Connection) -> None:
    unused = "FROM passages WHERE id NOT IN (SELECT passage FROM appearances)"
    rows = db.execute(f"SELECT id, content {unused}")
    entries = ((block_id, _indexed(text_of(content))) for block_id, content in rows)
    db.executemany("INSERT INTO trigrams (trigrams, rowid, text) VALUES ('delete', ?, ?)", entries)
    db.execute(f"DELETE {unused}")
    db.execute("INSERT INTO trigrams (trigrams) VALUES ('optimize')")  # only this frees the space


def match_expression(query: str) -> str:
    """The FTS5 query that matches at least every block that contains `query`."""
    text = _fold(query)
    if len(text) < 3:
        terms = [_GAP.join(text) if len(text) == 2 else _GAP + text + _GAP]
    else:
        terms = list(dict.fromkeys(text[at : at + 3] for at in range(len(text) - 2)))
    sample = terms[:: len(terms) // _MAX_TERMS + 1]
    return " ".join('"' + term.replace('"', '""') + '"' for term in sample)


def excerpt(text: str, query: str) -> str | None:
    """The line of text around `query`, or None if it is not there."""
    folded = _fold(text)
    at = folded.find(_fold(query))
    if at < 0:
        return None
    if len(folded) != len(text):
        text = folded  # ß became ss, so `at` is a position in the folded text only
    start, end = max(0, at - _BEFORE), at + len(query) + _AFTER
    return "…" * (start > 0) + one_line(text[start:end]) + "…" * (end < len(text))


def text_of(content: bytes) -> str:
    return zstandard.decompress(content).decode()


def _is_repeated_call(db: sqlite3.Connection, conversation: int, block: ContentBlock) -> bool:
    """Goes by the call's id, since Claude Code changes a tool's input before it repeats the call."""
    query = "SELECT 1 FROM appearances WHERE conversation = ? AND call_id = ?"
    return bool(block.call_id and db.execute(query, (conversation, block.call_id)).fetchone())


def _store(db: sqlite3.Connection, block: ContentBlock) -> int:
    content = block.text.strip().encode(errors="replace")
    key = digest(block.kind.encode() + content)
    if row := db.execute("SELECT id FROM passages WHERE digest = ?", (key,)).fetchone():
        return int(row[0])
    values = (key, block.kind.value, zstandard.compress(content))
    block_id = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", values).lastrowid or 0
    db.execute("INSERT INTO trigrams (rowid, text) VALUES (?, ?)", (block_id, _indexed(content.decode())))
    return block_id


def _indexed(text: str) -> str:
    folded = _fold(text)
    return folded + folded.replace("", _GAP)


def _fold(text: str) -> str:
    return text.casefold().replace("\0", " ")  # SQLite stops reading at a NUL
