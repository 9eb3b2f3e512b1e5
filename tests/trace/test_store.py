import os
import shutil
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from cmux_team.errors import TeamError
from cmux_team.store.files import write_record
from cmux_team.store.history import transaction
from cmux_team.store.routes import Route
from cmux_team.trace.database import connect, database_file
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.ledger import task_spend, totals
from cmux_team.trace.lookup import fetch_request, find_requests, render_request, unknown_filter
from cmux_team.trace.pruning import prune
from cmux_team.trace.recording import record
from tests.support.tracing import compact, conversation, message_events, running_proxy, sse, until


def keep(team, body, reply=(), task="001", days_ago=0):
    route = Route(f"{task}-tester", task, "tester", "")
    with closing(connect(team)) as db, transaction(db):
        return record(db, Exchange(route, time.time() - days_ago * 86400, body, b"".join(reply)))


def hits(team, text, **filters):
    return [(hit.id, hit.found_in) for hit in find_requests(team, search=text, **filters)]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff\x00 no JSON",
        b"[" * 5000,
        b'{"messages":[1,1,"",[],null],"system":1,"tools":[],"input":"x","model":7}',
        b'{"messages":[{"role":"user","content":"\xff"}]}',
        b'{"messages":' + b"[" * 400 + b"]" * 400 + b"}",
        conversation(*map(str, range(1200))),
    ],
    ids=range(7),
)
def test_any_body_comes_back_byte_for_byte(team, body):
    assert fetch_request(team, keep(team, body))[1].request == body


@pytest.mark.parametrize(
    "text", ["認証", "認", "認証を確", "foo-bar.baz()", "FOO", 'a "b', "%_", "AND *", "C:\\x", "終端"]
)
def test_a_search_is_literal_in_any_language(team, text):
    keep(team, conversation('認証を確認 foo-bar.baz() a "b" 5%_ AND * C:\\x \0 終端'))
    keep(team, conversation("証 baz() bar.b"))
    assert hits(team, text) == [(1, "user")]
    assert text.lower() in find_requests(team, search=text)[0].excerpt.lower()


def test_a_hit_is_where_the_text_entered_each_conversation(team):
    marked = [{"type": "text", "text": "Mend the parser", "cache_control": {"type": "ephemeral"}}]
    keep(team, conversation(marked), message_events("It is men", "ded now"))
    keep(team, conversation("Mend the parser", "It is mended now", "Thanks"))
    keep(team, conversation("Mend the parser"), task="002")
    assert hits(team, "the parser") == [(3, "user"), (1, "user")]
    assert hits(team, "the parser", task_id="001") == [(1, "user")]
    assert hits(team, "is mended") == [(1, "assistant")]
    assert hits(team, "the mend") == []


def test_tool_calls_and_results_are_found_once(team):
    call = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {}}
    deltas = ({"partial_json": text} for text in ('{"command":"echo \\"h', 'i\\""}'))
    reply = sse(
        {"type": "message_start", "message": {}},
        {"type": "content_block_start", "index": 0, "content_block": call},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
    )
    keep(team, conversation("Go"), reply)
    tidied = call | {"input": {"command": 'echo "hi"', "timeout": 5}}
    keep(team, conversation("Go", [tidied], [{"type": "tool_result", "content": "said hello"}]))
    assert (hits(team, 'echo "hi"'), hits(team, "said")) == ([(1, "tool call")], [(2, "tool result")])


def test_the_responses_api_reads_as_a_conversation_new_turns_first(team):
    items = [
        {"role": "user", "content": "An old question"},
        {"type": "function_call", "name": "shell", "arguments": '{"cmd":"ls"}', "call_id": "c"},
        {"type": "function_call_output", "call_id": "c", "output": "x" * 9000},
    ]
    reply = sse(*({"type": "response.output_text.delta", "delta": text} for text in ("Cut o", "ff")))
    keep(team, compact({"input": items}), reply)
    short, full = render_request(team, 1), render_request(team, 1, full=True)
    assert "[assistant]\nCut off" in short
    assert "An old question" not in short
    assert len(short) < 3000
    assert full.index("x" * 9000) < full.index("An old question") < full.index("shell\ncmd: ls")


def test_pruning_frees_the_space_and_keeps_the_spend(team):
    for number in range(10):
        keep(team, conversation(f"Stale {number} " + os.urandom(50_000).hex()), days_ago=40)
    keep(team, conversation("Carried on"), days_ago=40)
    recent = keep(team, conversation("Carried on", "Yes", "More"))
    before = database_file(team).stat().st_size
    assert prune(team, 30) == 11
    assert sum(path.stat().st_size for path in team.traces.iterdir()) < before / 8
    assert (hits(team, "stale"), hits(team, "carried on")) == ([], [(recent, "user")])
    assert fetch_request(team, recent)[1].request == conversation("Carried on", "Yes", "More")
    assert task_spend(team, "001").requests == 12


def test_the_proxy_prunes_when_keep_days_changes(team):
    keep(team, conversation("Old"), days_ago=5)
    with running_proxy(team):
        write_record(team.settings_file, {"trace": {"keep_days": 2}})
        until(lambda: not find_requests(team))


def test_no_store_reads_as_empty_and_a_damaged_one_is_named(team):
    assert hits(team, "anything") == []
    team.traces.mkdir(parents=True)
    database_file(team).write_text("not a database" * 100)
    with pytest.raises(TeamError, match=r"requests\.db is damaged"):
        find_requests(team)


def test_a_store_of_version_1_opens_whole_and_takes_new_requests(team):
    shutil.copytree(Path(__file__).parents[1] / "store/format-1/traces", team.traces)
    with closing(sqlite3.connect(database_file(team))) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        rows = db.execute(
            "SELECT id, model, output_tokens, cost_usd FROM requests ORDER BY id DESC"
        ).fetchall()
        db.execute(
            "INSERT INTO ledger VALUES ('009', '2026-01-01', 'tester', 'mystery', 1, 1, 0, 5, 5, 0, 0)"
        )
        (usd,) = db.execute("SELECT sum(usd) FROM ledger").fetchone()
    found = find_requests(team, limit=1000)
    assert [(it.id, it.model, it.output_tokens, it.cost_usd) for it in found] == rows
    assert sum(total.usd for total in totals(team, "day")) == pytest.approx(usd)
    assert task_spend(team, "009").tokens == 10
    assert found[0].summary
    assert found[0].summary in render_request(team, found[0].id)
    assert hits(team, found[0].summary)
    assert keep(team, conversation("New")) == found[0].id + 1


def test_an_old_sqlite_is_named_with_the_version_that_is_needed(team, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(TeamError, match=r"need SQLite 3\.34\.0 or later"):
        find_requests(team)


def test_a_request_is_summarised_by_the_first_words_of_its_reply(team):
    keep(team, conversation("Go"), message_events("All\n\x1b[31mdone. ", "More " * 100))
    (request,) = find_requests(team)
    assert request.summary.startswith("All ")
    assert request.summary.isprintable()
    assert len(request.summary) <= 100


def test_an_unknown_task_or_role_is_named(team):
    keep(team, conversation("Go"))
    assert unknown_filter(team, "001", "tester-2") is unknown_filter(team, role="reviewer") is None
    assert unknown_filter(team, "002").startswith("There is no task 002.")
    assert unknown_filter(team, "001", "reviwer").startswith("There is no role 'reviwer'. Did you mean")
    for words in (["trace", "2"], ["cost", "--task", "2"]):
        done = subprocess.run(["cmux-team", *words], capture_output=True, text=True)
        assert (done.returncode, "There is no task 002." in done.stderr) == (1, True)


def test_a_new_store_is_opened_by_several_at_once(team):
    barrier = threading.Barrier(4)

    def open_store(_):
        barrier.wait()
        with closing(connect(team)) as db:
            return db.execute("PRAGMA journal_mode").fetchone()[0]

    with ThreadPoolExecutor(barrier.parties) as pool:
        for _ in range(50):
            assert set(pool.map(open_store, range(barrier.parties))) == {"wal"}
            shutil.rmtree(team.traces)
