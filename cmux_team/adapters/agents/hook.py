"""What an agent's hooks run: it drops the payload into the manager's inbox.

It runs after every tool call, so it is a bare script that imports nothing of ours.
"""

import os
import sys
import time

DECLINED = (
    "Nobody answered this permission prompt in time, so it is declined. "
    "Find another way, or raise a blocker with `cmux-team create-task --type blocker`."
)
NOT_YOURS = "The Master never edits the checkout. File a task with `cmux-team create-task`."


def post(inbox: str, agent: str, launch: str, form: str, payload: bytes) -> None:
    temporary = f"{inbox}/.{agent}-{os.getpid()}"
    with open(temporary, "wb") as file:
        file.write(payload)
    os.rename(temporary, f"{inbox}/{time.time_ns()}-{os.getpid()}.{agent}.{launch}.{form}")


def answer(event: str, **decision: object) -> None:
    import json

    print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **decision}}))


def outwait(seconds: float) -> None:
    """Counts short naps, so that time asleep does not count. The first answer wins, a person's or ours."""
    naps = int(seconds) + 1
    for _ in range(naps):
        time.sleep(seconds / naps)


def is_inside(payload: bytes, folders: tuple[str, ...]) -> bool:
    import json

    tool = json.loads(payload)["tool_input"]
    path = os.path.realpath(tool.get("file_path") or tool["notebook_path"])
    return any(path.startswith(os.path.realpath(folder) + os.sep) for folder in folders)


def main(inbox: str, agent: str, launch: str, duty: str = "", *args: str) -> None:
    payload = sys.stdin.buffer.read()
    if duty == "only-in":
        if not is_inside(payload, args):
            answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=NOT_YOURS)
        return
    post(inbox, agent, launch, "hook", payload)
    if duty == "decline-after":
        outwait(float(args[0]))
        answer("PermissionRequest", decision={"behavior": "deny", "message": DECLINED})
        post(inbox, agent, launch, "event", b'{"signal": "answered"}')


if __name__ == "__main__":
    main(*sys.argv[1:])
