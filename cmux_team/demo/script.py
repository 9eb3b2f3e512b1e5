"""The shape of `script.toml`: the demo's project, its tasks, and what each agent does."""

from pathlib import Path

import msgspec
from msgspec import Struct


class Step(Struct, forbid_unknown_fields=True):
    """One reply of the model. A step `again` is for a follow-up: a failed check, an answer, a message."""

    role: str
    say: str
    write: dict[str, str] = {}
    run: str = ""
    again: bool = False


class DemoTask(Struct, forbid_unknown_fields=True):
    """One task. One that `needs_approval` waits for the user, so the demo ends without it."""

    title: str
    body: str
    steps: list[Step]
    role: str = ""
    depends_on: tuple[str, ...] = ()
    needs_approval: bool = False


class Script(Struct, forbid_unknown_fields=True):
    answer: str  # to the question that one agent asks, unless the user is quicker
    project: dict[str, str]
    tasks: list[DemoTask]


def read_script() -> Script:
    return msgspec.toml.decode(Path(__file__).with_name("script.toml").read_bytes(), type=Script)
