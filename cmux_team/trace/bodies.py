"""Stores request and reply bodies compactly.

Each request repeats most of the one before. So each distinct segment is stored once, and a request is
stored as an outline that refers to its segments.
"""

import sqlite3
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import zstandard

from cmux_team.trace.wire.request import Segment

# The body in order: the id of a segment, or the bytes between two segments.
Outline = list[int | bytes]
_BATCH = 500  # how many values one query is given


class Bodies(NamedTuple):
    request: bytes
    response: bytes


def digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=16).digest()


def store_bodies(
    db: sqlite3.Connection, request_id: int, bodies: Bodies, segments: list[Segment]
) -> list[int]:
    """Returns the id of each segment."""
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
