"""The program in an ACP agent's pane: starts the agent, holds the conversation, and tells the manager."""

import asyncio
import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast, get_args

import acp
import anyio
import msgspec
from acp import schema
from anyio import to_thread
from anyio.abc import TaskGroup

from cmux_team import __version__
from cmux_team.adapters.agents.acp import ClientPlan
from cmux_team.adapters.agents.acp_terminal import RED, Terminal
from cmux_team.adapters.agents.hook import post
from cmux_team.adapters.agents.permissions import (
    DECLINED,
    POLL_SECONDS,
    UNANSWERED,
    Answer,
    Request,
    as_asked,
)
from cmux_team.model.agent import MASTER, AgentEvent, ApiError, EventType
from cmux_team.model.text import how_it_ended, one_line, printable, whole_characters, without_terminal_escapes
from cmux_team.store.inbox import inbox_folder, publish_event

CANNOT_START = 126  # as a shell exits for a program that cannot run
MAX_LINE = 64 * 1024 * 1024
MAX_LAST_WORDS = 8000
SHOWN_ERROR_LINES = 8


class Ended(Exception):
    def __init__(self, reason: str, code: int = 1) -> None:
        self.reason, self.code = reason, code


class Permissions:
    """Puts the agent's permission requests to the policy, and if that has no answer, to a person."""

    def __init__(self, plan: ClientPlan, terminal: Terminal, post: Callable[[AgentEvent], None]) -> None:
        self._plan, self._policy, self._terminal, self._post = plan, plan.policy, terminal, post
        self.lock = anyio.Lock()  # A person is asked one thing at a time.

    async def decide(self, call: schema.ToolCallUpdate) -> bool:
        request = self._request(call)
        if not (answer := await to_thread.run_sync(self._policy.decide, request)):
            async with self.lock:
                answer = await self._ask(request)
        if not answer.is_allowed:
            self._decline(request.subject, answer.reason)
        return answer.is_allowed

    def _request(self, call: schema.ToolCallUpdate) -> Request:
        diffs = [item.path for item in call.content or () if item.type == "diff"]
        names = [*(location.path for location in call.locations or ()), *diffs]
        command = self._command(call)
        subject = whole_characters(command or " ".join(dict.fromkeys([call.title or "a tool", *names])))
        paths = [Path(self._plan.cwd, name).resolve() for name in names]
        if call.kind in ("edit", "delete", "move"):  # One that names no file could change any.
            return Request(subject, writes=paths or [Path("/")])
        # OpenCode asks for the folder as "other", and then for the edit.
        return Request(subject, command, reads=paths if call.kind in ("read", "search", "other") else ())

    def _command(self, call: schema.ToolCallUpdate) -> str:
        if call.kind != "execute":
            return ""
        given = call.raw_input.get("command") if isinstance(call.raw_input, dict) else None
        if isinstance(given, str):
            return given
        return (call.title or "") if self._plan.title_is_command else ""

    async def _ask(self, request: Request) -> Answer:
        """The first answer counts: from the pane, a front end, or a new entry in `allow`."""
        request_id, seconds_left = os.urandom(6).hex(), self._policy.seconds_to_answer
        self._post(AgentEvent(EventType.ASKED, as_asked(request.subject), request=request_id))
        try:
            with self._terminal.ask(request.subject) as question:
                while seconds_left > 0:  # It is counted in steps, so that a machine's sleep does not count.
                    if question.answer is not None:
                        return Answer(question.answer, DECLINED)
                    if answer := self._policy.later_answer(request, request_id):
                        return answer
                    await anyio.sleep(POLL_SECONDS)
                    seconds_left -= POLL_SECONDS
            return Answer(False, UNANSWERED)
        finally:
            self._post(AgentEvent(EventType.ANSWERED))

    def _decline(self, subject: str, reason: str) -> None:
        """The protocol's answer has no room for a reason, so that follows as a message."""
        policy = self._policy
        self._terminal.note(f"Declined: {subject}")
        policy.record_declined(subject)
        if not self._terminal.is_interrupted:
            publish_event(policy.team, policy.agent_id, AgentEvent(EventType.MESSAGE, f"{subject}\n{reason}"))


class Client:
    def __init__(self, plan: ClientPlan, group: TaskGroup) -> None:
        self._plan, self._group = plan, group
        self._terminal = Terminal(on_interrupt=self._interrupt)
        self._permissions = Permissions(plan, self._terminal, self._post)
        self._messages: asyncio.Queue[str] = asyncio.Queue()
        self._errors: deque[str] = deque(maxlen=SHOWN_ERROR_LINES)  # its stderr, which is shown if it ends
        self._session = ""  # set once it has started
        self._is_in_turn = self._has_acted = False
        self._last_words = ""
        self._calls: dict[str, schema.ToolCallUpdate] = {}
        self._next_sign_of_life = 0.0

    async def run(self) -> None:
        plan, pipe = self._plan, asyncio.subprocess.PIPE
        self._post(AgentEvent(EventType.OPENED))
        self._terminal.note(f"{plan.policy.agent_id}: {plan.name}, over ACP")
        self._group.start_soon(self._read_terminal)
        try:
            child = await asyncio.create_subprocess_exec(
                *plan.argv, stdin=pipe, stdout=pipe, stderr=pipe, limit=MAX_LINE
            )
        except OSError as error:
            raise Ended(f"{plan.argv[0]}: {error.strerror}.", CANNOT_START) from None
        assert child.stdin
        messages = asyncio.StreamReader(MAX_LINE)
        self._agent = acp.connect_to_agent(cast("acp.Client", self), child.stdin, messages)
        self._group.start_soon(self._read_agent, child, messages)
        with suppress(ConnectionError):
            await self._converse()
        await anyio.sleep_forever()  # `_read_agent` says how it ended

    # The conversation.

    async def _converse(self) -> None:
        plan = self._plan
        try:
            with anyio.fail_after(plan.start_timeout):
                self._session, is_resumed = await self._open_session()
        except TimeoutError:
            raise self._ended(f"did not answer as an ACP agent within {plan.start_timeout:g} s") from None
        except acp.RequestError as error:
            raise self._ended(f"refused to start: {_describe(error)}. Run it once by itself") from None
        opening = "" if is_resumed else plan.opening
        message = plan.followups
        if plan.policy.agent_id == MASTER:
            self._terminal.end_turn()
            message = await self._messages.get()
        while True:
            await self._take_turn("\n\n".join(filter(None, [opening, message])), shown=message or opening)
            opening, message = "", await self._messages.get()

    async def _open_session(self) -> tuple[str, bool]:
        """Its id, and whether it is the earlier conversation."""
        plan, agent = self._plan, self._agent
        about = schema.Implementation(name="cmux-team", version=__version__)
        offer = await agent.initialize(acp.PROTOCOL_VERSION, client_info=about)
        opened: schema.LoadSessionResponse | schema.NewSessionResponse | None = None
        session = plan.session
        if session and offer.agent_capabilities and offer.agent_capabilities.load_session:
            with suppress(acp.RequestError):  # the conversation is gone, so begin another
                opened = await agent.load_session(plan.cwd, session, mcp_servers=[])
        is_resumed = opened is not None
        if not opened:
            opened = await agent.new_session(plan.cwd, mcp_servers=[])
            session = opened.session_id
        if opened.modes and any(mode.id == plan.mode for mode in opened.modes.available_modes):
            await agent.set_session_mode(session, plan.mode)  # a loaded session has forgotten it
        if plan.model:
            options = (option.id for option in opened.config_options or () if option.category == "model")
            await agent.set_config_option(next(options, "model"), session, plan.model)
        return session, is_resumed

    async def _take_turn(self, prompt: str, shown: str) -> None:
        self._post(AgentEvent(EventType.PROMPTED, prompt, session=self._session))
        self._terminal.begin_turn(shown)
        self._is_in_turn, self._has_acted, self._last_words = True, False, ""
        began = time.time()
        try:
            reply = await self._agent.prompt(
                self._session, [schema.TextContentBlock(type="text", text=prompt)]
            )
            ending = self._ending_of(reply.stop_reason)
        except acp.RequestError as error:
            ending = AgentEvent(EventType.FAILED, _describe(error))
        if self._terminal.is_interrupted:
            ending = AgentEvent(EventType.INTERRUPTED, "Interrupted.")
        self._is_in_turn = False
        self._calls.clear()
        if ending.type is not EventType.STOPPED:
            self._terminal.note(ending.text, RED)
        self._terminal.end_turn()
        if self._messages.empty():  # otherwise it goes straight on, and has not finished
            self._post(msgspec.structs.replace(ending, turn=(began, time.time())))

    def _ending_of(self, stop_reason: str) -> AgentEvent:
        """As far as the protocol tells. The manager, which knows what the proxy saw, has the last word."""
        if stop_reason != "end_turn":
            return AgentEvent(EventType.FAILED, f"Its turn ended with `{stop_reason}`.", error=ApiError.OTHER)
        if not self._has_acted:
            return AgentEvent(EventType.FAILED, "Its turn ended with no reply from the model.")
        return AgentEvent(EventType.STOPPED, self._last_words)

    def _interrupt(self) -> None:
        if self._is_in_turn:
            self._group.start_soon(self._agent.cancel, self._session)

    # What the agent calls.

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if not self._is_in_turn:
            return  # a loaded conversation is being played back
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if text:
                self._has_acted, self._last_words = True, (self._last_words + text)[-MAX_LAST_WORDS:]
                self._terminal.show_text(text)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._follow_call(update)
            case schema.AgentPlanUpdate():
                self._terminal.show_plan(update.entries)
        if time.monotonic() > self._next_sign_of_life and not self._permissions.lock.locked():
            self._next_sign_of_life = time.monotonic() + 0.5
            self._post(AgentEvent(EventType.ACTED))

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        is_allowed = await self._permissions.decide(self._follow_call(tool_call))
        # By kind, since ids differ between agents. A lasting answer would outlive our rules, so it is last.
        kinds = ("allow_once", "allow_always") if is_allowed else ("reject_once",)
        chosen = next((option for kind in kinds for option in options if option.kind == kind), None)
        if not chosen or self._terminal.is_interrupted:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def _follow_call(self, update: schema.ToolCall | schema.ToolCallUpdate) -> schema.ToolCallUpdate:
        """An update has only the fields that changed. Returns the whole call."""
        self._has_acted, self._last_words = True, ""
        changes = schema.ToolCallUpdate.model_validate(update.model_dump(exclude_none=True))
        before = self._calls.get(update.tool_call_id, schema.ToolCallUpdate(tool_call_id=update.tool_call_id))
        call = before.model_copy(update={name: value for name, value in changes if value is not None})
        self._calls[update.tool_call_id] = call
        self._terminal.show_tool_call(changes, call.title or "", has_new_title=call.title != before.title)
        return call

    # Reading.

    async def _read_terminal(self) -> None:
        async for text in self._terminal.typed_messages():
            self._messages.put_nowait(text)

    async def _read_agent(self, child: asyncio.subprocess.Process, messages: asyncio.StreamReader) -> None:
        """The SDK drops a line that is not a message, and that line may be the only clue to a fault."""

        async def read(stream: asyncio.StreamReader | None) -> None:
            assert stream
            while line := await self._read_line(stream):
                if stream is child.stdout and line.lstrip().startswith(b"{") and b'"jsonrpc"' in line:
                    messages.feed_data(_for_the_sdk(line))
                elif text := one_line(without_terminal_escapes(line[:2000].decode(errors="replace")), 300):
                    if stream is child.stdout:
                        self._terminal.note(f"Not ACP: {text}")
                    else:
                        self._errors.append(text)
                await anyio.lowlevel.checkpoint()

        async with anyio.create_task_group() as readers:
            readers.start_soon(read, child.stderr)
            await read(child.stdout)
            readers.cancel_scope.deadline = anyio.current_time() + 3  # its own children may hold the pipe
            await child.wait()
        raise self._ended("closed its output" if child.returncode is None else how_it_ended(child.returncode))

    async def _read_line(self, stream: asyncio.StreamReader) -> bytes:
        try:
            return await stream.readline()
        except ValueError:
            raise self._ended(f"printed a line of over {MAX_LINE // 2**20} MB") from None

    def _ended(self, how: str) -> Ended:
        reason = "\n".join([*self._errors, f"{self._plan.name} {how}."])
        return Ended(reason, 1 if self._session else CANNOT_START)

    def _post(self, event: AgentEvent) -> None:
        policy = self._plan.policy
        payload = msgspec.json.encode(msgspec.structs.replace(event, text=whole_characters(event.text)))
        post(str(inbox_folder(policy.team)), policy.agent_id, self._plan.launch, "event", payload)


def _describe(error: acp.RequestError) -> str:
    return one_line(f"{error} {json.dumps(error.data) if error.data else ''}", 600)


def _for_the_sdk(line: bytes) -> bytes:
    """Take out the values that a newer protocol may add, for which the SDK would refuse the whole message."""
    try:
        message = json.loads(line.decode(errors="replace"))
    except ValueError:
        return line
    match message:
        case {"result": {"stopReason": reason} as result} if reason not in get_args(schema.StopReason):
            result["stopReason"] = "end_turn"  # its work still needs an outcome, and passes the gates
        case {"params": {"toolCall": dict(call)} | {"update": dict(call)} as params}:
            for field, values in (("kind", schema.ToolKind), ("status", schema.ToolCallStatus)):
                if "toolCallId" in call and call.get(field) not in get_args(values):
                    call.pop(field, None)
            if isinstance(options := params.get("options"), list):
                kinds = get_args(schema.PermissionOptionKind)
                params["options"] = [it for it in options if isinstance(it, dict) and it.get("kind") in kinds]
    return json.dumps(message).encode() + b"\n"


async def main(plan_file: str) -> int:
    plan = msgspec.json.decode(await anyio.Path(plan_file).read_bytes(), type=ClientPlan)
    try:
        async with anyio.create_task_group() as group:
            await Client(plan, group).run()
    except* Ended as errors:
        ended: Any = errors
        while not isinstance(ended, Ended):
            ended = ended.exceptions[0]
    print(printable(ended.reason), flush=True)  # the manager shows the end of the pane
    return int(ended.code)


if __name__ == "__main__":
    sys.exit(anyio.run(main, sys.argv[1]))
