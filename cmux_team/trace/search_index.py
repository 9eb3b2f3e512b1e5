"""The search index: each distinct passage once, and the request where it entered each conversation.

Trigrams find text in any language, but none shorter than three characters, such as 認証. So a passage is
indexed a second time with a gap after each character, which makes every pair of them a trigram. The index
holds no positions, which keeps it small; it offers candidates, and the text itself decides.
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
    passages: Iterable[ContentBlock],
    *,
    in_reply: bool,
) -> None:
    for passage in passages:
        if passage.text.strip() and (in_reply or not _was_called(db, conversation, passage)):
            db.execute(
                "INSERT OR IGNORE INTO appearances VALUES (?, ?, ?, ?)",
                (request_id, _keep(db, passage), conversation, passage.call_id),
            )


def delete_unused_content(db: sqlite3.Connection) -> None:
    unused = "FROM passages WHERE id NOT IN (SELECT passage FROM appearances)"
    db.executemany(
        "INSERT INTO trigrams (trigrams, rowid, text) VALUES ('delete', ?, ?)",
        (
            (passage_id, _indexed(text_of(content)))
            for passage_id, content in db.execute(f"SELECT id, content {unused}")
        ),
    )
    db.execute(f"DELETE {unused}")
    db.execute("INSERT INTO trigrams (trigrams) VALUES ('optimize')")  # until then, a deletion only adds


def match_expression(query: str) -> str:
    """What the index is asked, so as to offer every passage that holds `query`."""
    text = _fold(query)
    if len(text) < 3:
        terms = [_GAP.join(text) if len(text) == 2 else _GAP + text + _GAP]
    else:
        terms = list(dict.fromkeys(text[at : at + 3] for at in range(len(text) - 2)))
    spread = terms[:: len(terms) // _MAX_TERMS + 1]
    return " ".join('"' + term.replace('"', '""') + '"' for term in spread)


def excerpt(text: str, query: str) -> str | None:
    """The line of text around `query`, or None if it is not there."""
    folded = _fold(text)
    at = folded.find(_fold(query))
    if at < 0:
        return None
    if len(folded) != len(text):
        text = folded  # ß became ss, so `at` fits only this
    start, end = max(0, at - _BEFORE), at + len(query) + _AFTER
    return "…" * (start > 0) + one_line(text[start:end]) + "…" * (end < len(text))


def text_of(content: bytes) -> str:
    return zstandard.decompress(content).decode()


def _was_called(db: sqlite3.Connection, conversation: int, passage: ContentBlock) -> bool:
    """Claude Code tidies a tool's input before it repeats the call, so the text alone cannot tell."""
    query = "SELECT 1 FROM appearances WHERE conversation = ? AND call_id = ?"
    return bool(passage.call_id and db.execute(query, (conversation, passage.call_id)).fetchone())


def _keep(db: sqlite3.Connection, passage: ContentBlock) -> int:
    content = passage.text.strip().encode(errors="replace")
    key = digest(passage.kind.encode() + content)
    if row := db.execute("SELECT id FROM passages WHERE digest = ?", (key,)).fetchone():
        return int(row[0])
    values = (key, passage.kind.value, zstandard.compress(content))
    passage_id = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", values).lastrowid or 0
    db.execute("INSERT INTO trigrams (rowid, text) VALUES (?, ?)", (passage_id, _indexed(content.decode())))
    return passage_id


def _indexed(text: str) -> str:
    folded = _fold(text)
    return folded + folded.replace("", _GAP)


def _fold(text: str) -> str:
    return text.casefold().replace("\0", " ")  # SQLite stops reading at a NUL
