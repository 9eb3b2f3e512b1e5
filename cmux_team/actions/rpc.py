"""Lets an agent in the sandbox run an action, although `.team/` is read-only for it.

The agent writes the call to a file in its own RPC folder, and the manager runs the call outside the
sandbox. The folder decides who the caller is. Nothing in the request does, so permissions are enforced.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from cmux_team.actions.table import Action, all_actions
from cmux_team.errors import TeamError
from cmux_team.model.agent import AgentEvent, EventType
from cmux_team.model.permissions import Caller
from cmux_team.remedies import Remedy
from cmux_team.store.files import read_record, write_record
from cmux_team.store.inbox import publish_event
from cmux_team.store.team import Team

# The manager takes a call at once, unless it is down. It ends a call that has run for two minutes.
TAKEN_WITHIN = 90.0
ANSWERED_WITHIN = 130.0


class _Call(msgspec.Struct):
    name: str
    args: list[Any]
    options: dict[str, Any]


class _Reply(msgspec.Struct):
    result: Any = None
    error: str = ""


def call_manager(team: Team, caller: Caller, action: Action, args: list[Any], options: dict[str, Any]) -> Any:
    reply = _send(team, caller, _Call(action.name, args, options))
    if reply.error:
        raise TeamError(reply.error)
    return msgspec.convert(reply.result, get_type_hints(action.function)["return"])


def _send(team: Team, caller: Caller, call: _Call) -> _Reply:
    request = Path(caller.rpc_dir, f"{os.urandom(8).hex()}.call")
    reply_path = request.with_suffix(".reply")
    write_record(request, msgspec.to_builtins(call, enc_hook=os.fspath))
    publish_event(team, caller.agent_id, AgentEvent(EventType.WAKE))
    if not _happens_within(TAKEN_WITHIN, lambda: not request.exists()):
        with suppress(FileNotFoundError):  # the manager has taken it just now
            request.unlink()
            raise TeamError(
                f"The manager did not take this command within {TAKEN_WITHIN:g} s, so nothing was done. "
                "Try it again."
            )
    _happens_within(ANSWERED_WITHIN, reply_path.exists)
    if not (reply := read_record(reply_path, _Reply)):
        raise TeamError(
            "The manager took this command and gave no reply.",
            Remedy("Before you try it again, see whether it took effect,", "status"),
        )
    reply_path.unlink()
    return reply


def _happens_within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def serve(team: Team, caller: Caller, request: Path) -> None:
    """Run the call in the file `request` as `caller`, and write the reply next to it."""
    import_module("cmux_team.actions.backlog")  # the table leaves it out, since it is slow to import
    try:
        call = msgspec.json.decode(request.read_bytes(), type=_Call)
        reply = _Reply(_run(team, caller, call))
    except Exception as error:  # noqa: BLE001 - the agent waits for a reply, whatever the error
        reply = _Reply(error=str(error) or repr(error))
    write_record(request.with_suffix(".reply"), reply)
    request.unlink()


def _run(team: Team, caller: Caller, call: _Call) -> object:
    function = all_actions()[call.name].function
    types = get_type_hints(function)
    _team, _caller, *parameters = types
    given = dict(zip(parameters, call.args, strict=False)) | call.options
    arguments = {
        name: msgspec.convert(value, types.get(name, Any), dec_hook=_path) for name, value in given.items()
    }
    return function(team, caller, **arguments)


def _path(_: type, text: str) -> Path:
    """The only type of an argument that msgspec does not know."""
    return Path(text)
