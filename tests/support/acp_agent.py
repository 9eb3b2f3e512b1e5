"""A scripted ACP agent, for what no real one does on request.

It obeys the lines of a prompt that begin with `$ `.
`run COMMAND` asks for permission and runs it. `say TEXT` replies. `plan`, `garbage`, `hang` and `die` do so.
It needs nothing but Python, so that it also runs in a pod.
"""

import json
import subprocess
import sys
import uuid

OPTIONS = [{"optionId": f"#{kind}", "name": "?", "kind": kind} for kind in ("reject_once", "allow_once")]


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


def take_turn(prompt):
    steps = [line[2:].strip().partition(" ") for line in prompt.splitlines() if line.startswith("$ ")]
    for verb, _, rest in steps or [("say", "", "Nothing more to do.")]:
        if verb == "run":
            run(rest)
        elif verb == "say":
            say(rest)
        elif verb == "plan":
            update("plan", entries=[{"content": rest, "priority": "high", "status": "in_progress"}])
        elif verb == "garbage":
            print("\x1b[2J<html>Bad gateway</html>", flush=True)
        elif verb == "die":
            sys.exit("Out of memory")
        elif verb == "hang":
            next(line for line in sys.stdin if "session/cancel" in line)
            return "cancelled"
    return "end_turn"


for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": 1})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": "one"})
    elif request["method"] == "session/prompt":
        send(id=request["id"], result={"stopReason": take_turn(request["params"]["prompt"][0]["text"])})
