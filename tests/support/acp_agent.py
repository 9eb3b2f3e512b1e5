"""A scripted ACP agent, for what no real one does on request.

It obeys the lines of a prompt that begin with `$ `.
`run COMMAND` asks for permission and runs it. `say TEXT` replies. `plan`, `garbage`, `hang` and `die` do so.
`chunks JSON` says each text of a list, `ask` calls its model, and `stop REASON` ends the turn.
It needs nothing but Python, so that it also runs in a pod.
"""

import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from urllib.request import urlopen

KINDS = ("reject_once", "of_a_newer_protocol", "allow_once")
OPTIONS = [{"optionId": f"#{kind}", "name": "?", "kind": kind} for kind in KINDS]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "one", "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def run(command):
    call = {
        "toolCallId": uuid.uuid4().hex,
        "title": "A step",
        "kind": "execute",
        "rawInput": {"command": command},
    }
    update("tool_call", **call)
    asked = {"sessionId": "one", "toolCall": {"toolCallId": call["toolCallId"]}, "options": OPTIONS}
    send(id="ask", method="session/request_permission", params=asked)
    reply = next(message for message in map(json.loads, sys.stdin) if message.get("id") == "ask")
    assert "result" in reply, reply
    if reply["result"]["outcome"].get("optionId") == "#allow_once":
        done = subprocess.run(command, shell=True, text=True, capture_output=True, stdin=subprocess.DEVNULL)
        output = [{"type": "content", "content": {"type": "text", "text": done.stdout + done.stderr}}]
        update("tool_call_update", toolCallId=call["toolCallId"], status="completed", content=output)


def ask_model():
    body = {"model": "scripted", "messages": [], "tools": [{"function": {"name": "bash"}}]}
    with suppress(OSError):
        urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()).read()


def say_in_chunks(texts):
    for text in json.loads(texts):
        say(text)


STEPS = {
    "run": run,
    "say": say,
    "chunks": say_in_chunks,
    "ask": lambda _: ask_model(),
    "plan": lambda text: update(
        "plan", entries=[{"content": text, "priority": "high", "status": "in_progress"}]
    ),
    "garbage": lambda _: print("\x1b[2J<html>Bad gateway</html>", flush=True),
    "die": lambda _: sys.exit("Out of memory"),
}


def take_turn(prompt):
    steps = [line[2:].strip().partition(" ") for line in prompt.splitlines() if line.startswith("$ ")]
    for verb, _, rest in steps or [("say", "", "Nothing more to do.")]:
        if verb == "stop":
            return rest
        if verb == "hang":
            next(line for line in sys.stdin if "session/cancel" in line)
            return "cancelled"
        if verb in STEPS:
            STEPS[verb](rest)
    return "end_turn"


for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": 1})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": "one"})
    elif request["method"] == "session/prompt":
        send(id=request["id"], result={"stopReason": take_turn(request["params"]["prompt"][0]["text"])})
