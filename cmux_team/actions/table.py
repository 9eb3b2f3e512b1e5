"""The table of actions, from which the CLI, the dashboard, the web page, MCP and the sandbox's RPC work.

An entry is a function under `@action`. Its signature gives the parameters and the result.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cache, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import Status, TaskEntry, TaskType, parse_ids
from cmux_team.remedies import Hint, Wording, describe
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.agent import Agent
    from cmux_team.model.attention import Attention
    from cmux_team.model.run import Run
    from cmux_team.store.overview import Overview

P = ParamSpec("P")
T = TypeVar("T")

# The modules whose entries are offered as keys and buttons. They are quick to import.
_MODULES = ("agents", "control", "review", "tasks")
# Front ends offer these actions first, in this order.
_ORDER = (
    *("approve", "reject", "answer", "allow", "decline", "acknowledge", "ready", "submit", "mark_read"),
    *("follow_up", "revert", "attach", "message", "abort", "restart", "delete", "edit", "take", "dismiss"),
)


class Target(Enum):
    """What an action is done to. Its id is the function's first argument after the team and the caller."""

    TEAM = auto()  # there is no such argument
    TASK = auto()
    TASKS = auto()  # a list of ids
    QUESTION = auto()  # an open blocker
    AGENT = auto()
    REQUEST = auto()  # an agent's `open_request` for a permission


class Subject(NamedTuple):
    """What a person is looking at: a task, its agent and its open question. Any of them may be absent."""

    overview: "Overview"
    entry: TaskEntry | None = None
    agent: "Agent | None" = None
    question_id: str = ""

    @property
    def status(self) -> Status | None:
        return self.entry.status if self.entry else None

    @property
    def run(self) -> "Run | None":
        return self.overview.runs.get(self.entry.id) if self.entry else None

    def id_of(self, target: Target) -> str:
        if target is Target.QUESTION:
            return self.question_id
        if target in (Target.AGENT, Target.REQUEST) and self.agent:
            return self.agent.id if target is Target.AGENT else self.agent.open_request
        return self.entry.id if self.entry and target in (Target.TASK, Target.TASKS) else ""


class Done(Struct):
    """The result of an action that a person is offered."""

    message: str
    hints: list[Hint] = []
    tasks: list[TaskEntry] = []  # those that it made or changed
    show: str = ""  # the id of a task that the person will want to see next

    @property
    def entry(self) -> TaskEntry:
        return self.tasks[0]

    def describe(self, wording: Wording) -> str:
        """One paragraph, for a front end with little room."""
        lines = self.message.splitlines()
        hints = [text for hint in self.hints if (text := describe(*hint, wording))]
        return " ".join([*_first_few(lines), *_first_few(hints)])


def _first_few(sentences: list[str]) -> list[str]:
    return (
        sentences if len(sentences) <= 4 else [*sentences[:2], f"({len(sentences) - 3} more.)", sentences[-1]]
    )


class Offer(NamedTuple):
    """When and how an action is offered to a person."""

    label: str  # on its button
    summary: str  # its line in a list of keys or commands
    on: Target
    when: Callable[[Subject], bool] = lambda _: True  # the function still refuses what it cannot do
    key: str = ""  # in the dashboard; without one, it is only in the command palette
    asks: Mapping[str, str] = {}  # a prompt for each parameter that the person types
    confirm: str = ""  # what it will do, which the person reads before it runs
    warnings: Callable[["Overview", str], list[str]] = lambda *_: []  # more to read first, for one target


class Action(NamedTuple):
    name: str
    function: Callable[..., Any]  # it checks `who`, and from the sandbox it calls through the manager
    offer: Offer | None
    is_tool: bool

    def target_in(self, subject: Subject) -> str | None:
        """The id that it would act on, which is "" for the team. None if it is not offered there."""
        if not (offer := self.offer):
            return None
        target = subject.id_of(offer.on)
        return target if (target or offer.on is Target.TEAM) and offer.when(subject) else None

    def run(self, team: Team, caller: Caller, targets: Sequence[str], **answers: str) -> Done:
        """Runs an offered action on ids as a person gave them. `answers` are for the parameters in `asks`."""
        assert self.offer
        on = self.offer.on
        ids = list(targets) if on in (Target.AGENT, Target.REQUEST) else parse_ids(",".join(targets))
        if on is not Target.TEAM and not (len(ids) == 1 or (ids and on is Target.TASKS)):
            raise TeamError(f"Choose {'some tasks' if on is Target.TASKS else f'one {on.name.lower()}'}.")
        arguments: list[Any] = [] if on is Target.TEAM else [ids if on is Target.TASKS else ids[0]]
        done: Done = self.function(team, caller, *arguments, **answers)
        return done

    def requires(self, parameter: str) -> bool:
        from inspect import Parameter, signature

        return signature(self.function).parameters[parameter].default is Parameter.empty


ACTIONS: dict[str, Action] = {}


def action(
    name: str, who: Permission | None, offer: Offer | None = None, *, is_tool: bool = False
) -> Callable[[Callable[Concatenate[Team, Caller, P], T]], Callable[Concatenate[Team, Caller, P], T]]:
    """Enters a function in the table. With no `who`, anyone may call it, and it checks the caller itself.

    With an `offer`, it has a command, a key and a button. `is_tool` gives it to models too, over MCP.
    """

    def enter(
        function: Callable[Concatenate[Team, Caller, P], T],
    ) -> Callable[Concatenate[Team, Caller, P], T]:
        @wraps(function)
        def checked(team: Team, caller: Caller, /, *args: P.args, **options: P.kwargs) -> T:
            if who:
                caller.require(who)
            if caller.rpc_dir:
                from cmux_team.actions.rpc import call_manager

                result: T = call_manager(team, caller, ACTIONS[name], list(args), options)
                return result
            return function(team, caller, *args, **options)

        ACTIONS[name] = Action(name, checked, offer, is_tool)
        return checked

    return enter


@cache
def all_actions() -> Mapping[str, Action]:
    for module in _MODULES:
        import_module(f"cmux_team.actions.{module}")
    return ACTIONS


def offers() -> list[tuple[Action, Offer]]:
    """Every action that a person can be offered, in the order in which front ends list them."""
    actions = all_actions()
    return [
        (each, each.offer) for name in dict.fromkeys([*_ORDER, *actions]) if (each := actions[name]).offer
    ]


class Offered(NamedTuple):
    """An action that applies now, and the id that it would act on."""

    action: Action
    offer: Offer
    target: str


def subject_of(overview: "Overview", task_id: str, agent_id: str = "", question_id: str = "") -> Subject:
    """By default, the agent is the task's lead, and the question is the first that holds the task."""
    entry = overview.store.entries.get(task_id)
    if entry and not question_id:
        is_question = entry.task.type is TaskType.BLOCKER and entry.status is Status.DRAFT
        question_id = entry.id if is_question else overview.blockers.get(task_id, "")
    return Subject(overview, entry, overview.agent_for(task_id, agent_id), question_id)


def offered(overview: "Overview", task_id: str, agent_id: str = "", question_id: str = "") -> list[Offered]:
    """What a person can do now with a task, its agent and its question."""
    subject = subject_of(overview, task_id, agent_id, question_id)
    return [Offered(each, offer, target) for each, offer in offers() if (target := each.target_in(subject))]


def offered_for_item(overview: "Overview", item: "Attention") -> list[Offered]:
    return offered(overview, item.task_id or "", item.agent_id, item.blocker_id)


def offered_for_team(overview: "Overview") -> list[Offered]:
    return [Offered(each, offer, "") for each, offer in offers() if each.target_in(Subject(overview)) == ""]
