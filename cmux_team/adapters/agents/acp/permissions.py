"""Answers an ACP agent's permission requests: by the rules, by a person, or by declining in the end."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import anyio
from acp.schema import ToolCallUpdate
from anyio import to_thread

from cmux_team.adapters.agents.acp.plan import ClientPlan
from cmux_team.adapters.agents.acp.terminal import Terminal
from cmux_team.adapters.agents.hook import MASTER_MAY_NOT_EDIT
from cmux_team.adapters.agents.permission_prompts import DECLINED, POLL_SECONDS, UNANSWERED, UNSEEN
from cmux_team.model.agent import MASTER, Event, EventType
from cmux_team.model.text import one_line, whole_characters
from cmux_team.store.inbox import publish_event

_CHANGES_FILES = ("edit", "delete", "move")


class Permissions:
    def __init__(self, plan: ClientPlan, terminal: Terminal, post: Callable[[Event], None]) -> None:
        self._plan, self._rules, self._terminal, self._post = plan, plan.rules, terminal, post
        self.lock = anyio.Lock()  # a person is asked one thing at a time

    async def decide(self, call: ToolCallUpdate) -> bool:
        command = self._command(call)
        subject = whole_characters(
            command or " ".join(dict.fromkeys([call.title or "a tool", *_paths(call)]))
        )
        is_edit = call.kind in _CHANGES_FILES
        if is_edit and self._rules.agent_id == MASTER and not self._stays_inside(call):
            return self._decline(subject, MASTER_MAY_NOT_EDIT)
        if self._plan.allows_everything or self._rules.allows(command) or self._stays_inside(call):
            return True
        if await to_thread.run_sync(self._rules.is_unseen):
            return self._decline(subject, UNSEEN)
        async with self.lock:
            answer = await self._ask(subject, command)
        return answer or self._decline(subject, UNANSWERED if answer is None else DECLINED)

    def _command(self, call: ToolCallUpdate) -> str:
        if call.kind != "execute":
            return ""
        given = call.raw_input.get("command") if isinstance(call.raw_input, dict) else None
        if isinstance(given, str):
            return given
        return (call.title or "") if self._plan.title_is_command else ""

    def _stays_inside(self, call: ToolCallUpdate) -> bool:
        """Whether it only touches files, and all of them are where the agent may do that."""
        if call.kind in _CHANGES_FILES:
            folders = self._plan.writable
        elif call.kind in ("read", "search", "other"):  # OpenCode asks once for the folder, then for the edit
            folders = self._plan.readable
        else:
            return False
        paths = [Path(self._plan.cwd, path).resolve() for path in _paths(call)]
        return bool(paths) and all(map(partial(_is_in_any, folders), paths))

    async def _ask(self, subject: str, command: str) -> bool | None:
        """The first answer counts: from the pane, a front end, or a new entry in `allow`."""
        rules, request = self._rules, os.urandom(6).hex()
        seconds_left = float("inf") if rules.agent_id == MASTER else rules.timeout
        self._post(Event(EventType.ASKED, one_line(subject, 300), request=request))
        try:
            with self._terminal.ask(subject) as question:
                while seconds_left > 0:  # counted in steps, so that a machine's sleep does not count
                    answers = (question.answer, rules.answer_to(request), rules.allows(command) or None)
                    if (answer := next((each for each in answers if each is not None), None)) is not None:
                        return answer
                    await anyio.sleep(POLL_SECONDS)
                    seconds_left -= POLL_SECONDS
            return None
        finally:
            self._post(Event(EventType.ANSWERED))

    def _decline(self, subject: str, reason: str) -> bool:
        """The protocol's answer has no room for a reason, so that follows as a message."""
        rules = self._rules
        self._terminal.note(f"Declined: {subject}")
        if rules.agent_id != MASTER:
            rules.record_declined(subject)
        if self._terminal.is_interrupted:
            return False
        publish_event(rules.team, rules.agent_id, Event(EventType.MESSAGE, f"{subject}\n{reason}"))
        return False


def _paths(call: ToolCallUpdate) -> list[str]:
    diffs = [item.path for item in call.content or () if item.type == "diff"]
    return [*(location.path for location in call.locations or ()), *diffs]


def _is_in_any(folders: Iterable[str], path: Path) -> bool:
    """A worktree's `.git` file says which repository git works on, so it is never the agent's to edit."""
    return ".git" not in path.parts and any(map(path.is_relative_to, folders))
