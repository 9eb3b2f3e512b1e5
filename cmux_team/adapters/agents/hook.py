"""What an agent's hooks run: it writes the payload to the manager's inbox.

It runs after every tool call, so it is a plain script that imports nothing of ours.
"""

import os
import sys
import time

MASTER_MAY_NOT_EDIT = "The Master never edits the checkout. File a task with `cmux-team create-task`."


def post(inbox: str, agent: str, launch: str, form: str, payload: bytes) -> None:
    temporary = f"{inbox}/.{agent}-{os.getpid()}"
    with open(temporary, "wb") as file:
        file.write(payload)
    os.rename(temporary, f"{inbox}/{time.time_ns()}-{os.getpid()}.{agent}.{launch}.{form}")


def answer(event: str, **decision: object) -> None:
    import json

    print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **decision}}))


def is_inside(payload: bytes, folders: tuple[str, ...]) -> bool:
    import json

    tool = json.loads(payload)["tool_input"]
    path = os.path.realpath(tool.get("file_path") or tool["notebook_path"])
    return any(path.startswith(os.path.realpath(folder) + os.sep) for folder in folders)


def main(inbox: str, agent: str, launch: str, mode: str = "", *folders: str) -> None:
    payload = sys.stdin.buffer.read()
    if mode != "only-in":
        post(inbox, agent, launch, "hook", payload)
    elif not is_inside(payload, folders):
        answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=MASTER_MAY_NOT_EDIT)


if __name__ == "__main__":
    main(*sys.argv[1:])
