"""What an agent's hooks run: it writes the payload to the manager's inbox.

It runs after every tool call, so it is a plain script that imports nothing of ours.
"""

import os
import sys
import time


def post(inbox: str, agent: str, launch: str, form: str, payload: bytes) -> None:
    temporary = f"{inbox}/.{agent}-{os.getpid()}"
    with open(temporary, "wb") as file:
        file.write(payload)
    os.rename(temporary, f"{inbox}/{time.time_ns()}-{os.getpid()}.{agent}.{launch}.{form}")


def answer(event: str, **decision: object) -> None:
    import json

    print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **decision}}))


if __name__ == "__main__":
    post(sys.argv[1], sys.argv[2], sys.argv[3], "hook", sys.stdin.buffer.read())
