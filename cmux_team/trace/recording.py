"""Writes one exchange into the store: its row, its cost, its bodies and what is new in them."""

import sqlite3

from cmux_team.trace.bodies import Bodies, blocks_used_by, keep_bodies
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.index import index_passages
from cmux_team.trace.ledger import add_to_ledger
from cmux_team.trace.wire.reply import Reply
from cmux_team.trace.wire.request import blocks_of, passages_of


def record(db: sqlite3.Connection, exchange: Exchange) -> int:
    """Returns the request's id. Call it inside a transaction."""
    conversation = _conversation(db, exchange)
    (last,) = db.execute("SELECT max(id) FROM requests WHERE conversation = ?", (conversation,)).fetchone()
    request_id = _add_row(db, conversation, exchange)
    add_to_ledger(db, exchange)

    body = exchange.request
    blocks = blocks_of(body)
    ids = keep_bodies(db, request_id, Bodies(body, exchange.response), blocks)
    repeated = blocks_used_by(db, last)
    new = (block for block, block_id in zip(blocks, ids, strict=True) if block_id not in repeated)
    index_passages(db, conversation, request_id, passages_of(body, new), in_reply=False)
    index_passages(db, conversation, request_id, Reply.of(exchange.response).passages(), in_reply=True)
    return request_id


def _conversation(db: sqlite3.Connection, exchange: Exchange) -> int:
    key = (exchange.route.agent_id, exchange.session)
    db.execute("INSERT OR IGNORE INTO conversations VALUES (NULL, ?, ?)", key)
    return int(
        db.execute("SELECT id FROM conversations WHERE agent_id = ? AND session = ?", key).fetchone()[0]
    )


def _add_row(db: sqlite3.Connection, conversation: int, exchange: Exchange) -> int:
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
    }
    marks = ", ".join("?" * len(row))
    return (
        db.execute(f"INSERT INTO requests ({', '.join(row)}) VALUES ({marks})", [*row.values()]).lastrowid
        or 0
    )
