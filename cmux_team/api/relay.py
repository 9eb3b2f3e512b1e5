"""Lets a confined agent change the team, though `.team/` is read-only to it.

It leaves the call in its box. The manager has this module run it outside, as that agent: whose box
it is cannot be forged, so the table of who may do what really binds.
"""

import os
import time
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec

from cmux_team.api.caller import identify
from cmux_team.errors import TeamError
from cmux_team.model.agent import Event, EventType
from cmux_team.store.files import read_record, write_record
from cmux_team.store.inbox import publish_event
from cmux_team.store.runs import RPC_DIR_VARIABLE
from cmux_team.store.team import Team

P = ParamSpec("P")
T = TypeVar("T")

_MODULES = ("agents", "control", "editing")
_OPERATIONS: dict[str, Callable[..., object]] = {}


class _Call(msgspec.Struct):
    name: str
    args: list[Any]
    options: dict[str, Any]


class _Reply(msgspec.Struct):
    result: Any = None
    error: str = ""


def relayed(operation: Callable[Concatenate[Team, P], T]) -> Callable[Concatenate[Team, P], T]:
    _OPERATIONS[operation.__name__] = operation

    @wraps(operation)
    def call(team: Team, /, *args: P.args, **options: P.kwargs) -> T:
        if RPC_DIR_VARIABLE not in os.environ or not (agent_id := identify(team).agent_id):
            return operation(team, *args, **options)
        request = Path(os.environ[RPC_DIR_VARIABLE], f"{os.urandom(8).hex()}.call")
        write_record(request, _Call(operation.__name__, list(args), options))
        publish_event(team, agent_id, Event(EventType.WAKE))
        while not (reply := read_record(request.with_suffix(".reply"), _Reply)):
            time.sleep(0.02)
        request.with_suffix(".reply").unlink()
        if reply.error:
            raise TeamError(reply.error)
        result: T = msgspec.convert(reply.result, get_type_hints(operation)["return"])
        return result

    return call


def answer(team: Team, request: Path) -> None:
    for module in _MODULES:
        import_module(f"cmux_team.api.{module}")
    try:
        call = msgspec.json.decode(request.read_bytes(), type=_Call)
        operation = _OPERATIONS[call.name]
        _, *parameters = (hints := get_type_hints(operation)).keys()
        given = dict(zip(parameters, call.args, strict=False)) | call.options
        reply = _Reply(
            operation(team, **{key: msgspec.convert(v, hints.get(key, Any)) for key, v in given.items()})
        )
    except Exception as error:  # noqa: BLE001 - whatever went wrong, its caller is waiting to hear
        reply = _Reply(error=str(error) or repr(error))
    write_record(request.with_suffix(".reply"), reply)
    request.unlink()
