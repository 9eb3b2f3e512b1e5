"""Stores request and reply bodies compactly, and indexes each distinct block of them once for search.

Each request repeats most of the one before. So each distinct segment is stored once, and a request is
stored as an outline that refers to its segments.

Trigrams find text in any language, but nothing shorter than three characters, such as 認証. So a block is
indexed a second time with a gap after each character, which turns every pair of characters into a trigram.
The index stores no positions, to stay small. It can return too much, so each hit is checked in the text.
"""

import sqlite3
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import zstandard

from cmux_team.model.text import one_line
from cmux_team.trace.wire.content import ContentBlock
from cmux_team.trace.wire.request import Segment

# The body in order: the id of a segment, or the bytes between two segments.
Outline = list[int | bytes]
_BATCH = 500  # how many values one query is given

_GAP = "\x01"
_MAX_TERMS = 64
_BEFORE, _AFTER = 30, 60


class Bodies(NamedTuple):
    request: bytes
    response: bytes


def digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=16).digest()


def store_bodies(
    db: sqlite3.Connection, request_id: int, bodies: Bodies, segments: list[Segment]
) -> list[int]:
    """Store the bodies, and return the id of each segment."""
    body = bodies.request
    ids = _store_segments(db, [body[start:end] for _, start, end in segments])
    in_body_order = sorted(zip(segments, ids, strict=True), key=lambda pair: pair[0].start)
    outline: Outline = []
    position = 0
    for segment, segment_id in in_body_order:
        if segment.start >= position:  # a short value may have been found inside another segment
            outline += [body[position : segment.start], segment_id]
            position = segment.end
    outline.append(body[position:])
    packed = zstandard.compress(msgspec.msgpack.encode(outline))
    db.execute(
        "INSERT INTO bodies VALUES (?, ?, ?)", (request_id, packed, zstandard.compress(bodies.response))
    )
    return ids


def read_response(db: sqlite3.Connection, request_id: int) -> bytes:
    row = db.execute("SELECT response FROM bodies WHERE request = ?", (request_id,)).fetchone()
    return zstandard.decompress(row[0]) if row else b""


def read_bodies(db: sqlite3.Connection, request_id: int) -> Bodies | None:
    row = db.execute("SELECT outline, response FROM bodies WHERE request = ?", (request_id,)).fetchone()
    if not row:
        return None
    pieces = (piece if isinstance(piece, bytes) else _read_segment(db, piece) for piece in _outline(row[0]))
    return Bodies(b"".join(pieces), zstandard.decompress(row[1]))


def segments_used_by(db: sqlite3.Connection, request_id: int | None) -> set[int]:
    row = db.execute("SELECT outline FROM bodies WHERE request = ?", (request_id,)).fetchone()
    return {piece for piece in _outline(row[0]) if isinstance(piece, int)} if row else set()


def delete_unused_segments(db: sqlite3.Connection) -> None:
    unused = {segment_id for (segment_id,) in db.execute("SELECT id FROM blocks")}
    for (packed,) in db.execute("SELECT outline FROM bodies"):
        unused.difference_update(_outline(packed))
    db.executemany("DELETE FROM blocks WHERE id = ?", ((segment_id,) for segment_id in sorted(unused)))


def _store_segments(db: sqlite3.Connection, contents: list[bytes]) -> list[int]:
    digests = [digest(content) for content in contents]
    ids: dict[bytes, int] = {}
    for first in range(0, len(digests), _BATCH):
        batch = digests[first : first + _BATCH]
        marks = ",".join("?" * len(batch))
        ids.update(db.execute(f"SELECT digest, id FROM blocks WHERE digest IN ({marks})", batch))
    for key, content in zip(digests, contents, strict=True):
        if key not in ids:
            added = db.execute("INSERT INTO blocks VALUES (NULL, ?, ?)", (key, zstandard.compress(content)))
            ids[key] = added.lastrowid or 0
    return [ids[key] for key in digests]


def _read_segment(db: sqlite3.Connection, segment_id: int) -> bytes:
    (content,) = db.execute("SELECT content FROM blocks WHERE id = ?", (segment_id,)).fetchone()
    return zstandard.decompress(content)


def _outline(packed: bytes) -> Outline:
    return msgspec.msgpack.decode(zstandard.decompress(packed), type=Outline)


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
    """Whether this tool call was seen before. It goes by the id, since Claude Code may alter the input."""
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
