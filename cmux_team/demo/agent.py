"""The demo's agent: it asks the model, uses the tools that the reply names, and stops when there are none.

It runs as a bare script, so it imports nothing of ours.
"""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

MODEL = "claude-sonnet-4-5"  # a name with a list price, so that the dashboard has a cost to show
DIM, GREEN, BLUE, RESET = "\x1b[90m", "\x1b[32m", "\x1b[34m", "\x1b[0m"

Block = dict[str, Any]


def ask(messages: list[Block]) -> list[Block]:
    url = urlsplit(os.environ["ANTHROPIC_BASE_URL"])
    body = json.dumps({"model": MODEL, "messages": messages})
    connection = HTTPConnection(url.netloc)
    connection.request("POST", f"{url.path}/v1/messages", body, {"Content-Type": "application/json"})
    return list(json.load(connection.getresponse())["content"])


def write(path: str, text: str) -> str:
    print(f"  {DIM}write{RESET} {path}")
    print(*(f"    {GREEN}+ {line}{RESET}" for line in text.splitlines()[:12]), sep="\n")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return "Written."


def run(command: str) -> str:
    print(*(f"  {DIM}${RESET} {line}" for line in command.splitlines()), sep="\n", flush=True)
    done = subprocess.run(["sh", "-ec", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(*(f"    {DIM}{line}{RESET}" for line in done.stdout.splitlines()[-8:]), sep="\n")
    if done.returncode:
        sys.exit(done.returncode)  # a scripted agent cannot recover from an error
    return done.stdout


def main(prompt: str) -> None:
    print(f"{DIM}A scripted {os.environ['CMUX_TEAM_ROLE']}: no real model is asked.{RESET}", flush=True)
    messages: list[Block] = [{"role": "user", "content": prompt}]
    while messages[-1]["content"]:
        reply, results = ask(messages), []
        for block in reply:
            if block["type"] == "text":
                print(f"\n{BLUE}●{RESET} {block['text']}")
            else:
                result = write(**block["input"]) if block["name"] == "write" else run(**block["input"])
                results.append({"type": "tool_result", "tool_use_id": block["id"], "content": result})
        sys.stdout.flush()
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": results}]


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text(encoding="utf-8"))
