"""Notices an agent that keeps making the same tool calls and getting the same results."""

import hashlib
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cmux_team.model.agent import Loop
from cmux_team.model.text import last_lines, one_line, printable
from cmux_team.store.files import is_locked
from cmux_team.store.routes import read_routes
from cmux_team.store.runs import AgentFiles
from cmux_team.store.team import Team
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.wire.content import ContentBlock, ContentKind
from cmux_team.trace.wire.request import latest_results

REPEATS = 8
LONGEST_CYCLE = 3  # steps, as in "edit, test, undo the edit"
# What an agent waits for may work in silence, as a build does. So only a long wait counts.
LONGEST_WAIT_SECONDS = 1800
QUOTED_CALL = 200
QUOTED_RESULT = 1500

# A shell command that waits, or an agent program's tool that asks after a command in the background.
_WAITS = re.compile(r"\b(sleep|wait|watch|write_stdin|BashOutput|TaskOutput|read_bash)\b")
_AWAITS_THE_TEAM = re.compile(r"\bcmux-team\s+await-")
# An argument of a shell tool, or the same inside the JavaScript with which Codex calls its tools.
_COMMAND = re.compile(r'^(?:command|cmd): (.+)|\bcmd"?: ?"((?:[^"\\]|\\.)+)"', re.MULTILINE)
# The model's own words about a call, which it may vary.
_COMMENT = re.compile(r"^(description|justification|explanation): .*$", re.MULTILINE)
# What differs between two runs of one command, and shows no progress.
_NOISE = re.compile(
    r"""
    (?<!\d)\d++(\.\d++)?\s?(ns|[µu]s|ms|s|secs?|seconds?|m|mins?|minutes?)(?![a-z])  # a duration
    | (?i:seconds|duration(_ms)?|elapsed)\W{1,5}[\d.e-]+
    | \d\d:\d\d:\d\d([.,]\d+)?
    | \b0x[0-9a-f]+  # an address
    | \b(?i:chunk[ _]id|session[ _]id|pg?id|seed)\W{1,5}\w+
    | (/tmp|/var/folders)/\S+
    """,
    re.VERBOSE,
)


class _Step(NamedTuple):
    digest: bytes
    time: float
    is_wait: bool


@dataclass
class _Streak:
    """The latest steps that each equal the step one cycle earlier."""

    length: int = 0
    since: float = 0


class LoopDetector:
    """Follows one launch of one agent. A step is the results in a request, and the calls in its reply."""

    def __init__(self, launch: str) -> None:
        self.launch = launch
        self._steps: deque[_Step] = deque(maxlen=LONGEST_CYCLE)
        self._streaks: dict[int, _Streak] = {}  # by the number of steps in a cycle

    def add_step(self, results: Sequence[str], reply: Sequence[ContentBlock], time: float) -> Loop | None:
        """The loop that the agent is in after this step, if any."""
        if not results:
            return None  # It begins a conversation, which may be one on the side.
        calls = [_COMMENT.sub("", block.text) for block in reply if block.kind is ContentKind.TOOL_CALL]
        call, result = "\n".join(calls), "\n".join(results)
        has_image = "[image" in result  # Its pixels are not read, so two images cannot be compared.
        if not calls or has_image or _AWAITS_THE_TEAM.search(call):
            self.reset()
            return None
        digest = hashlib.sha256(repr((call, _NOISE.sub("", result))).encode()).digest()
        self._extend_streaks(_Step(digest, time, bool(_WAITS.search(call))))
        for cycle, streak in sorted(self._streaks.items()):
            times = streak.length // cycle + 1
            is_wait = any(step.is_wait for step in list(self._steps)[-cycle:])
            if times >= REPEATS and (not is_wait or time - streak.since >= LONGEST_WAIT_SECONDS):
                quoted_result = printable(last_lines(result, 12, QUOTED_RESULT))
                return Loop(self.launch, _describe(calls[0]), quoted_result, times)
        return None

    def reset(self) -> None:
        self._steps.clear()
        self._streaks.clear()

    def _extend_streaks(self, step: _Step) -> None:
        for cycle, earlier in enumerate(reversed(self._steps), start=1):
            if earlier.digest == step.digest:
                self._streaks.setdefault(cycle, _Streak(since=earlier.time)).length += 1
            else:
                self._streaks.pop(cycle, None)
        self._steps.append(step)


class LoopWatch:
    """A detector for each agent of a task. The Master has a person to watch it."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._detectors: dict[str, LoopDetector] = {}

    def observe(self, exchange: Exchange, reply: Sequence[ContentBlock]) -> Loop | None:
        """Take in an exchange that succeeded. One that failed is sent again, and would count twice."""
        route = exchange.route
        detector = self._detectors.get(route.agent_id)
        if not detector or detector.launch != route.launch:
            running = {each.agent_id for each in read_routes(self._team).values()}
            self._detectors = {agent: each for agent, each in self._detectors.items() if agent in running}
            detector = self._detectors[route.agent_id] = LoopDetector(route.launch)
        if is_locked(AgentFiles(self._team, route.agent_id).await_lock, shared=True):
            detector.reset()  # What it awaits is watched by the manager, however long that takes.
        return detector.add_step(latest_results(exchange.request), reply, exchange.time)


def _describe(call: str) -> str:
    """The command, if it is a call of a shell. Otherwise the tool with its arguments."""
    command = _COMMAND.search(call)
    return one_line(printable(command[1] or command[2] if command else call), QUOTED_CALL)
