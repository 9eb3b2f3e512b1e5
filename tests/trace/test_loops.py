"""What the proxy takes for a loop, and what it does not."""

from itertools import count

import pytest

from cmux_team.store.files import locked
from cmux_team.store.routes import Route, open_route
from cmux_team.store.runs import AgentFiles
from cmux_team.store.usage import read_usage
from cmux_team.trace.loops import LONGEST_WAIT_SECONDS, REPEATS, LoopDetector
from cmux_team.trace.wire.content import tool_call
from tests.support import chat_api, gemini_api, messages_api, responses_api
from tests.support.tracing import compact, send, until

AGENT, BODY = "001-implementer", {"model": "scripted"}


def first_loop(step, seconds_between=1):
    """After how many steps a loop is found, if within 100. `step` gives a command and the last result."""
    detector = LoopDetector("launch")
    for number in range(1, 101):
        command, result = step(number)
        call = tool_call("Bash", {"command": command, "description": f"Try {number}"}, f"id-{number}")
        if detector.add_step([result], [call], number * seconds_between):
            return number
    return None


@pytest.mark.parametrize(
    "result",
    [
        "make: *** No rule to make target",
        "",
        "1 failed, 3 passed in 0.{}s",
        "Time: {} ms",
        "real 0m{}.01s",
        "Start at 03:12:{:02}",
        "<Shop object at 0x7f{}a>",
        "No such file: /tmp/pytest-{}/data",
        "Randomized with seed {}",
        "Output: no\nProcess Group PGID: 4{}",
        '{{"chunk_id":"a{0}f","wall_time_seconds":{0}e-06,"exit_code":1,"output":"no"}}',
    ],
)
def test_the_eighth_same_result_is_a_loop_whatever_its_times_and_ids(result):
    assert first_loop(lambda number: ("make test", result.format(number))) == REPEATS


@pytest.mark.parametrize("cycle", [2, 3])
def test_going_round_a_few_calls_is_a_loop(cycle):
    found = first_loop(lambda number: (f"step {number % cycle}", "no"))
    assert found == REPEATS * cycle


@pytest.mark.parametrize(
    "step",
    [
        lambda number: ("tail -1 build.log", f"compiled {number} of 500"),
        lambda number: ("du -h download", f"{number}M download"),
        lambda number: (f"touch file-{number}", ""),
        lambda number: ("make test", "no") if number % 2 else (f"edit {number}", "done"),
        lambda number: ("next page", "[image]"),
        lambda number: ("cmux-team await-agent 001-tester --timeout 60", "still running"),
    ],
)
def test_progress_is_no_loop(step):
    assert first_loop(step, seconds_between=600) is None


@pytest.mark.parametrize("commands", [["sleep 60; cat build.log"], ["sleep 60", "cat build.log"]])
def test_waiting_for_something_silent_is_a_loop_only_after_half_an_hour(commands):
    found = first_loop(lambda number: (commands[number % len(commands)], "building"), seconds_between=60)
    assert found == LONGEST_WAIT_SECONDS // 60 + 1


# One step in each wire format: the path, the request with the last result, and the reply with the next call.


def in_messages(result):
    call = messages_api.bash("make")
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": result}]
    messages = [{"role": "assistant", "content": [call]}, {"role": "user", "content": results}]
    return "/v1/messages", {"messages": messages}, messages_api.events(BODY, messages_api.bash("make"))


def in_responses(result):
    call = responses_api.shell("make")
    items = [call, {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": result}]
    return "/v1/responses", {"input": items}, responses_api.events(BODY, responses_api.shell("make"))


def in_responses_that_the_server_keeps(result):
    path, request, reply = in_responses(result)
    return path, {"input": request["input"][1:], "previous_response_id": "resp_1"}, reply


def as_codex_sends_it(result):
    path, request, reply = in_responses(result)
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"name": "exec"}]}
    return path, {"input": [tools, *request["input"]], "tools": None}, reply


def in_chat_completions(result):
    call = chat_api.bash("make")
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
    return "/v1/chat/completions", {"messages": messages}, chat_api.chunks(BODY, [chat_api.bash("make")])


def in_gemini(result):
    call, response = gemini_api.shell("make"), {"name": "run_shell_command", "response": {"output": result}}
    contents = [
        {"role": "model", "parts": [call]},
        {"role": "user", "parts": [{"functionResponse": response}]},
    ]
    reply = [gemini_api.chunk("scripted", [call], is_last=True)]
    return "/v1beta/models/scripted:streamGenerateContent?alt=sse", {"contents": contents}, reply


@pytest.fixture
def take_steps(team, upstream, proxy):
    """Takes steps through the real proxy, and returns the loop that it then publishes."""
    requests = count(1)

    def take(times, wire=in_messages, result="no rule", status=200, launch="first"):
        url = open_route(team, Route(AGENT, "001", "implementer", upstream.url, launch=launch))
        for _ in range(times):
            path, request, events = wire(result)
            stream = [b"data: %s\n\n" % compact(event) for event in events]
            upstream.script = lambda handler, stream=stream: handler.reply(stream, status)
            send(url, compact(BODY | {"tools": [{"name": "shell"}]} | request), path=path)
            sent = next(requests)
        until(lambda: read_usage(team).task("001").requests == sent)
        return read_usage(team).loops.get(AGENT)

    return take


@pytest.mark.slow(forked=True)
def test_a_loop_is_found_in_every_wire_format(take_steps):
    for wire in (
        in_messages,
        in_responses,
        in_responses_that_the_server_keeps,
        as_codex_sends_it,
        in_chat_completions,
        in_gemini,
    ):
        assert take_steps(REPEATS - 1, wire, launch=wire.__name__) is None
        loop = take_steps(1, wire, launch=wire.__name__)
        assert (loop.launch, loop.times) == (wire.__name__, REPEATS)
        assert "make" in loop.call
        assert "no rule" in loop.result
    assert take_steps(1, wire, "it works", launch=wire.__name__) is None


@pytest.mark.slow(forked=True)
def test_retries_and_steps_beside_an_await_command_do_not_count(team, take_steps):
    assert take_steps(REPEATS, status=529) is None
    (files := AgentFiles(team, AGENT)).folder.mkdir(parents=True)
    with locked(files.await_lock):
        assert take_steps(REPEATS) is None
    assert take_steps(REPEATS)
