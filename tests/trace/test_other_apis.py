"""Chat Completions and Gemini's API, through the proxy to their scripted servers."""

import json
import sys
from contextlib import closing

import pytest

from cmux_team.store.files import write_record
from cmux_team.store.routes import Route, open_route
from cmux_team.store.usage import read_usage
from cmux_team.trace.lookup import find_requests, read_transcript
from cmux_team.trace.prices import cost_of
from cmux_team.trace.wire.content import Api, Usage
from cmux_team.trace.wire.reply import ParsedReply
from cmux_team.trace.wire.request import content_of, requested_model, segments_of
from tests.support import chat_api, gemini_api
from tests.support.messages_api import Refusal
from tests.support.tracing import compact, running_proxy, send, until

PROMPT = "[CMUX-TEAM-AGENT]\nRole: tester\nTask: List the files\n"
CHAT = "/v1/chat/completions"
GEMINI = "/v1beta/models/gemini-2.5-pro"


@pytest.fixture
def chat():
    with closing(chat_api.ChatApi()) as api:
        yield api


@pytest.fixture
def gemini():
    with closing(gemini_api.GeminiApi()) as api:
        yield api


def route_to(team, api, task="001"):
    return open_route(team, Route(f"{task}-tester", task, "tester", api.url))


def chat_body(*later, model="gpt-5", **options):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": PROMPT}, *later]
    tools = [{"type": "function", "function": {"name": "bash"}}]
    return compact({"model": model, "messages": messages, "tools": tools, **options})


def gemini_request(*later):
    return {
        "contents": [{"role": "user", "parts": [{"text": PROMPT}]}, *later],
        "systemInstruction": {"role": "user", "parts": [{"text": "Be brief"}]},
        "tools": [{"functionDeclarations": [{"name": "run_shell_command"}]}],
    }


def assert_traced(team, requests, model, call):
    for request in requests:
        assert (request.model, request.error, request.estimated) == (model, None, False)
        assert (request.input_tokens, request.cache_read_tokens, request.output_tokens) == (800, 200, 10)
        assert request.cost_usd == cost_of(Usage(800, 10, 200), [model], Api.OPENAI, "", {}).usd > 0
    assert {request.summary for request in requests} == {call, "One file."}
    expected = {"be brief": "system", "list the": "user", "ls -la": "tool call", "a.txt": "tool result"}
    for text, kind in expected.items():
        assert [hit.found_in for hit in find_requests(team, search=text)] == [kind]
    transcript = read_transcript(team, requests[0].id)
    assert [block.kind for block in transcript.new + transcript.reply] == ["tool result", "assistant"]


def test_chat_completions_are_traced_streamed_or_not(team, proxy, chat, recorded):
    url, call = route_to(team, chat), chat_api.bash("ls -la")
    answered = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "a.txt"},
    ]
    for options in ({}, {"stream": True, "stream_options": {"include_usage": True}}):
        chat.scripts["tester"] = [[call, chat_api.tool("read", path="b")], "One file."]
        send(url, chat_body(**options), path=CHAT)
        send(url, chat_body(*answered, **options), path=CHAT)
    assert_traced(team, recorded(4), "gpt-5", "bash and 1 more (command: ls -la)")


def test_gemini_is_traced_streamed_or_not(team, proxy, gemini, recorded):
    url, call = route_to(team, gemini), gemini_api.shell("ls -la")
    result = {"functionResponse": {"name": "run_shell_command", "response": {"output": "a.txt"}}}
    answered = [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]
    for method in ("generateContent", "streamGenerateContent?alt=sse", "streamGenerateContent"):
        gemini.scripts["tester"] = [call, "One file."]
        send(url, compact(gemini_request()), path=f"{GEMINI}:{method}")
        send(url, compact(gemini_request(*answered)), path=f"{GEMINI}:{method}")
    assert_traced(team, recorded(6), "gemini-2.5-pro", "run_shell_command (command: ls -la)")


def test_gemini_with_a_google_login_is_read_through_its_wrapper():
    body = compact({"model": "gemini-2.5-pro", "project": "p", "request": gemini_request()})
    assert requested_model(body) == "gemini-2.5-pro"
    assert [block.text for block in content_of(body, segments_of(body))] == ["Be brief", PROMPT]
    parts = [{"text": "Hm", "thought": True}, {"text": "Do"}, {"text": "ne."}]
    reply = ParsedReply.of(b"data: " + compact({"response": gemini_api.chunk("m", parts, is_last=True)}))
    assert [block[:2] for block in reply.content()] == [("thinking", "Hm"), ("assistant", "Done.")]
    assert (reply.usage(), reply.is_complete) == ([Usage(800, 10, 200)], True)


def test_a_cap_binds_a_stream_with_no_usage_and_the_client_is_told_in_its_apis_shape(team, chat, gemini):
    write_record(
        team.settings_file, {"budget": {"day_usd": 1}, "prices": {"local": {"input": 0, "output": 5000}}}
    )
    chat.scripts["tester"] = ["x" * 900]
    short_hold = (
        "import runpy, cmux_team.trace.server as server; server.MAX_HOLD_SECONDS = 0.3;"
        "runpy.run_module('cmux_team.trace.proxy', run_name='__main__')"
    )
    with running_proxy(team, [sys.executable, "-c", short_hold, str(team.root)]):
        url, body = route_to(team, chat), chat_body(model="local", stream=True)
        assert b"usage" not in send(url, body, path=CHAT).body
        refused = send(url, body, path=CHAT)
        error = json.loads(refused.body)["error"]
        assert (refused.status, refused.headers["Retry-After"], error["code"]) == (
            429,
            "5",
            "rate_limit_exceeded",
        )
        assert '"budget.day_usd"' in error["message"]

        url, body = route_to(team, gemini, "002"), compact(gemini_request())
        error = json.loads(send(url, body, path=f"{GEMINI}:generateContent").body)["error"]
        assert (error["status"], error["details"][0]["retryDelay"]) == ("RESOURCE_EXHAUSTED", "5s")
        assert send(url, body, path=f"{GEMINI}:countTokens").status == 200

        until(lambda: len(read_usage(team).held) == 2)
        assert (read_usage(team).today().dollars(), read_usage(team).limits) == ("~$1.50", [])
        assert (len(chat.turns), gemini.turns) == (1, [])


def test_each_apis_rate_limit_is_read_and_passed_on(team, proxy, chat, gemini, recorded):
    chat.scripts["tester"] = [Refusal(429, "rate_limit_exceeded", (("retry-after", "600"),))]
    gemini.scripts["tester"] = [Refusal(429, "RESOURCE_EXHAUSTED", (("retry-after", "600"),))]
    assert send(route_to(team, chat), chat_body(), path=CHAT).status == 429
    url = route_to(team, gemini, "002")
    assert send(url, compact(gemini_request()), path=f"{GEMINI}:generateContent").status == 429
    until(lambda: [limit.model for limit in read_usage(team).limits] == ["gpt-5", "gemini-2.5-pro"])
    assert recorded(2)[0].error == "RESOURCE_EXHAUSTED: scripted refusal"


@pytest.mark.slow(forked=True)
def test_a_gemini_key_that_a_refusal_quotes_is_not_recorded(url, upstream, recorded):
    refusal = compact({"error": {"message": "dummy-in-url and dummy-in-header are suspended"}})
    upstream.script = lambda handler: handler.reply([refusal], 403)
    send(
        url, path=f"{GEMINI}:generateContent?key=dummy-in-url", headers={"X-Goog-Api-Key": "dummy-in-header"}
    )
    assert recorded()[0].error == "error: [redacted] and [redacted] are suspended"
