"""A request reads as it was sent, in each API."""

import json
from datetime import date, datetime, time

import pytest

from cmux_team.trace.ledger import spend_since, totals
from cmux_team.trace.lookup import find_requests, read_transcript, render_request
from tests.support.tracing import compact, record_request

ARGUMENTS = {"data": "needle", "signature": "f(x)", "part": {"type": "note", "text": "a", "more": None}}
CALL = {"name": "put", "arguments": json.dumps(ARGUMENTS)}
REQUESTS = {
    "messages": {
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "put", "input": ARGUMENTS}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "  stored"}]},
        ]
    },
    "chat": {
        "messages": [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": CALL}]},
            {"role": "tool", "tool_call_id": "c", "content": "  stored"},
        ]
    },
    "responses": {
        "input": [
            {"type": "function_call", "call_id": "c", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "  stored"},
        ]
    },
    "gemini": {
        "contents": [
            {"role": "model", "parts": [{"functionCall": {"name": "put", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "put", "response": "  stored"}}]},
        ]
    },
}


@pytest.mark.parametrize("api", REQUESTS)
def test_every_argument_is_shown_and_found_and_a_result_names_its_call(team, api):
    request = record_request(team, "001", request=compact(REQUESTS[api]))
    transcript = read_transcript(team, request)
    [call], [result] = transcript.earlier, transcript.new
    assert call.text == "put\ndata: needle\nsignature: f(x)\npart: type: note\ntext: a\nmore: null"
    assert result.text == "  stored"
    assert "[tool result of put" in render_request(team, request)
    assert [hit.found_in for hit in find_requests(team, search="needle")] == ["tool call"]


def test_a_bad_status_is_a_failure_even_with_no_message(team):
    assert "Failed: status 502" in render_request(team, record_request(team, "001", status=502))


def test_a_period_counts_each_request_once_across_midnight(team):
    midnight = datetime.combine(date.today(), time.min).timestamp()
    for offset, task, usd in ((-900, "001", 8), (-300, "001", 1), (-1, "002", 2), (300, "002", 4)):
        record_request(team, task, midnight + offset, cost_usd=usd, duration_ms=5000)
    assert [(total.key, total.usd) for total in totals(team, "task", since=midnight - 600)] == [
        ("001", 1),
        ("002", 6),
    ]
    assert spend_since(team, midnight - 600).usd == 7
