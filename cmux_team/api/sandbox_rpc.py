"""Lets an agent in the sandbox change the team, although `.team/` is read-only for it.

The agent writes the call to a file in its own RPC folder, and the manager runs the call outside the
sandbox. The folder decides who the caller is. Nothing in the request does, so permissions are enforced.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.agent import Event, EventType
from cmux_team.model.permissions import Caller
from cmux_team.store.files import read_record, write_record
from cmux_team.store.inbox import publish_event
from cmux_team.store.team import Team

P = ParamSpec("P")
T = TypeVar("T")

# The manager takes a call at once, unless it is down. It ends a call that has run for two minutes.
TAKEN_WITHIN = 90.0
ANSWERED_WITHIN = 130.0

_MODULES = ("agents", "control", "editing", "import_backlog")
_OPERATIONS: dict[str, Callable[..., object]] = {}


class _Call(msgspec.Struct):
    name: str
    args: list[Any]
    options: dict[str, Any]


class _Reply(msgspec.Struct):
    result: Any = None
    error: str = ""


def rpc(operation: Callable[Concatenate[Team, Caller, P], T]) -> Callable[Concatenate[Team, Caller, P], T]:
    """Marks an operation that may be called from the sandbox. For other callers it runs directly."""
    _OPERATIONS[operation.__name__] = operation

    @wraps(operation)
    def call(team: Team, caller: Caller, /, *args: P.args, **options: P.kwargs) -> T:
        if not caller.rpc_dir:
            return operation(team, caller, *args, **options)
        reply = _send(team, caller, _Call(operation.__name__, list(args), options))
        if reply.error:
            raise TeamError(reply.error)
        result: T = msgspec.convert(reply.result, get_type_hints(operation)["return"])
        return result

    return call


def _send(team: Team, caller: Caller, call: _Call) -> _Reply:
    request = Path(caller.rpc_dir, f"{os.urandom(8).hex()}.call")
    reply_path = request.with_suffix(".reply")
    write_record(request, msgspec.to_builtins(call, enc_hook=os.fspath))
    publish_event(team, caller.agent_id, Event(EventType.WAKE))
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
            "The manager took this command and gave no reply. "
            "See with `cmux-team status` whether it took effect, before you try it again."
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
    for module in _MODULES:  # importing a module registers its operations
        import_module(f"cmux_team.api.{module}")
    try:
        call = msgspec.json.decode(request.read_bytes(), type=_Call)
        reply = _Reply(_run(team, caller, call))
    except Exception as error:  # noqa: BLE001 - the agent waits for a reply, whatever the error
        reply = _Reply(error=str(error) or repr(error))
    write_record(request.with_suffix(".reply"), reply)
    request.unlink()


def _run(team: Team, caller: Caller, call: _Call) -> object:
    operation = _OPERATIONS[call.name]
    types = get_type_hints(operation)
    _team, _caller, *parameters = types
    given = dict(zip(parameters, call.args, strict=False)) | call.options
    arguments = {
        name: msgspec.convert(value, types.get(name, Any), dec_hook=_path) for name, value in given.items()
    }
    return operation(team, caller, **arguments)


def _path(_: type, text: str) -> Path:
    """The only type of an argument that msgspec does not know."""
    return Path(text)
